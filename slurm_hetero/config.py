"""Reads a daemon's TOML file into its model."""

import difflib
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from slurm_hetero.model.base import Config, HeteroError
from slurm_hetero.model.text import decoded_text

MAX_BYTES = 1 << 20
_MOST_FAULTS = 20
_LONGEST_STATEMENT = 300  # lines; after a longer one, faults are named without theirs
C = TypeVar("C", bound=Config)


class ConfigError(HeteroError):
    pass


def load_config(path: Path, model: type[C]) -> C:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path}: larger than 1 MiB, the limit for a config. Check the path")
        return model.model_validate(tomllib.loads(text := decoded_text(content)))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Give the path of a readable TOML file") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: not UTF-8 text. Save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from error
    except ValidationError as error:
        lines, faults = _lines_of_keys(text), []
        for fault in error.errors()[:_MOST_FAULTS]:
            described = _describe(model, fault["loc"], fault["type"], fault["msg"])
            place = tuple(map(str, fault["loc"])) or tuple(described.partition(": ")[0].split("."))
            line = next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), None)
            faults.append(f"{path}{f', line {line}' if line else ''}: {described}")
        raise ConfigError("\n".join(faults)) from error


def _lines_of_keys(text: str) -> dict[tuple[str, ...], int]:
    """tomllib keeps no positions, so each statement is parsed by itself. Tables of an array are numbered from 0."""
    found: dict[tuple[str, ...], int] = {}
    tables: Counter[tuple[str, ...]] = Counter()
    table: tuple[str, ...] = ()
    statement: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        statement.append(line)
        try:
            keys = list(_keys(tomllib.loads("\n".join([*statement, ""]))))
        except tomllib.TOMLDecodeError:
            if len(statement) < _LONGEST_STATEMENT:
                continue
            break
        if header := statement[0].lstrip().startswith("["):
            table = keys[-1]
            if statement[0].lstrip().startswith("[["):
                tables[table] += 1
                table = (*table, str(tables[table] - 1))
        for key in [*keys, table] if header else [(*table, *key) for key in keys]:
            found.setdefault(key, number - len(statement) + 1)
        statement = []
    return found


def _keys(table: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in table.items():
        yield (key,)
        yield from ((key, *rest) for rest in (_keys(value) if isinstance(value, dict) else ()))


def _describe(model: type[BaseModel], place: tuple[int | str, ...], kind: str, message: str) -> str:
    key = ".".join(str(part) for part in place if part != "[key]")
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
