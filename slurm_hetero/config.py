"""Reads a daemon's TOML file into its model."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from slurm_hetero.model.base import Config, HeteroError
from slurm_hetero.model.text import decoded_text

MAX_BYTES = 1 << 20
_MOST_FAULTS = 20
C = TypeVar("C", bound=Config)


class ConfigError(HeteroError):
    pass


def load_config(path: Path, model: type[C]) -> C:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path}: larger than 1 MiB, the limit for a config. Check the path")
        return model.model_validate(tomllib.loads(decoded_text(content)))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Give the path of a readable TOML file") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: not UTF-8 text. Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from error
    except ValidationError as error:
        faults = (_describe(model, each["loc"], each["type"], each["msg"]) for each in error.errors()[:_MOST_FAULTS])
        raise ConfigError("\n".join(f"{path}: {fault}" for fault in faults)) from error


def _describe(model: type[BaseModel], place: tuple[int | str, ...], kind: str, message: str) -> str:
    parts = (f" (entry {part + 1})" if isinstance(part, int) else f".{part}" for part in place if part != "[key]")
    key = "".join(parts).removeprefix(".")
    if kind != "extra_forbidden":
        return f"{key}: {message.removeprefix('Value error, ')}".removeprefix(": ")
    for part in place[:-1]:
        if field := model.model_fields.get(str(part)):
            model = _model_in(field.annotation) or model
    if close := difflib.get_close_matches(str(place[-1]).lower(), model.model_fields, n=1):
        return f"{key}: unknown key. Did you mean {close[0]}?"
    return f"{key}: unknown key. Valid keys: {', '.join(model.model_fields)}"


def _model_in(annotation: Any) -> type[BaseModel] | None:
    candidates = (annotation, *get_args(annotation))
    return next((each for each in candidates if isinstance(each, type) and issubclass(each, BaseModel)), None)
