"""A batch script, with the options that its #SBATCH lines and sbatch's command line give it."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.sbatch_options import Given, leading_options

MAX_BYTES = 4 << 20  # Slurm's own default limit
_LONGEST_LINE = 1 << 16
_ABOUT_SBATCH_ITSELF = ("parsable", "quiet", "test-only", "verbose", "wait", "wrap")


@dataclass(frozen=True)
class Script:
    path: Path | None  # None for --wrap
    text: str
    given: tuple[Given, ...] = ()  # the options on sbatch's command line
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.path or "the command of --wrap")

    @cached_property
    def directives(self) -> list[str]:
        """sbatch reads them only up to the first command."""
        head = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), self.text.split("\n"))
        return [line for line in head if line.startswith("#SBATCH")]

    @cached_property
    def options(self) -> dict[str, str]:
        """By long name, with the empty string for no value. The command line overrides the script.

        Variants are joined by spaces, with the last one for each device.
        """
        found: list[Given] = []
        for line in self.directives:
            try:
                words = shlex.split(line[len("#SBATCH") : _LONGEST_LINE], comments=True)
            except ValueError as error:
                raise HeteroError(f"{self}: an #SBATCH line has an open quote. Close it") from error
            found += leading_options(words)[0]
        found += self.given
        variants = (each.value or "" for each in found if each.name == "hetero-variant")
        joined = " ".join({each.partition(",")[0]: each for each in variants}.values())
        return {each.name: each.value or "" for each in found} | ({"hetero-variant": joined} if joined else {})


def read_command_line(words: Sequence[str]) -> Script:
    """Of sbatch: its options, and then a script and its arguments."""
    options, rest = leading_options(words)
    given = tuple(each for each in options if each.name not in _ABOUT_SBATCH_ITSELF)
    wrapped = [each.value or "" for each in options if each.name == "wrap"]
    if bool(wrapped) == bool(rest):
        raise HeteroError("give one script after sbatch's options, or else --wrap")
    if wrapped:
        return Script(None, f"#!/bin/sh\n{wrapped[-1]}\n", given)
    path = rest[0] if "/" in rest[0] or os.access(rest[0], os.F_OK) else shutil.which(rest[0], os.R_OK) or rest[0]
    return replace(read_script(Path(path)), given=given, arguments=tuple(rest[1:]))


def read_script(path: Path) -> Script:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise HeteroError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_BYTES or not re.match(rb"#![^\r\n]*(\n|$)", content) or b"\r\n" in content:
        raise HeteroError(f"{path}: sbatch needs a script of at most 4 MiB that starts with #! and has Unix line ends")
    return Script(path.resolve(), os.fsdecode(content))  # as sbatch will be given it
