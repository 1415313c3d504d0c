"""Runs a user's command, several times over, and times it. Only the first, plain run leaves its outputs."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.diagnose.deep.one_run import OneRun
from slurm_hetero.diagnose.units import duration
from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.text import printable
from slurm_hetero.naming.launchers import past_launcher

_LAST_BYTES, _VALGRIND_START_SECONDS = 600, 0.5


class TooLong(HeteroError):
    pass


class Timing(NamedTuple):
    seconds: float
    user_seconds: float
    cpu_seconds: float


class Overhead(Message):
    profiler: str
    seconds: float
    slowdown: float  # over the plain run


def require(program: str, package: str, purpose: str) -> str:
    if (path := shutil.which(program)) is None:
        raise HeteroError(f"{purpose} needs {program}, which is not on PATH. Install the package {package}")
    return path


def launcher_length(command: Sequence[str]) -> int:
    """How many of the first words start ranks, as `env A=1 mpirun -n 4` does. 0 for a command that has none."""
    words = list(command)
    while words and (inner := past_launcher(words)) is not None:
        if inner.is_parallel and inner.words == list(words[len(words) - len(inner.words) :]):
            return len(command) - len(inner.words)
        words = inner.words
    return 0


class Runner:
    def __init__(self, command: Sequence[str], folder: Path, max_seconds: float) -> None:
        self.command, self.folder, self.max_seconds = list(command), folder, max_seconds
        self.overheads: list[Overhead] = []
        self._input_start: int | None = None  # only a file can be read again
        with contextlib.suppress(OSError):
            self._input_start = None if os.isatty(0) else os.lseek(0, 0, os.SEEK_CUR)
        self.plain = self._run("", self.command, {}, keep=True)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def under(
        self, profiler: str, slowdown: float, wrapper: Sequence[str] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        """`slowdown` is the usual one. `wrapper` goes before the program itself, so after any launcher of ranks."""
        split = launcher_length(self.command)
        # Valgrind is slow to start, slows only the computing, and gives a process one core.
        computing = self.plain.cpu_seconds if wrapper and not split else self.plain.seconds
        expected = self.plain.seconds + (slowdown - 1) * computing + _VALGRIND_START_SECONDS * bool(wrapper)
        print(
            f"Running it under {profiler}: expect some {duration(expected)}, or {expected / self.plain.seconds:,.0f}× "
            f"as long. It is ended after {self.max_seconds:g} s.",
            file=sys.stderr,
        )
        try:
            self._run(profiler, [*self.command[:split], *wrapper, *self.command[split:]], environment or {})
        finally:
            seconds = self._last.seconds
            self.overheads.append(Overhead(profiler=profiler, seconds=seconds, slowdown=seconds / self.plain.seconds))

    def mend(self) -> None:
        """Where a run's changes could not be undone and may be cut short, only a whole run puts them right."""
        last = self._last
        if last.status != 0 and (not last.is_watched or launcher_length(self.command)):  # ranks may be on other nodes
            print("Running it plainly once more, so that none of its outputs is left cut short.", file=sys.stderr)
            self._run("", self.command, {})

    def _run(self, profiler: str, command: Sequence[str], environment: Mapping[str, str], keep: bool = False) -> Timing:
        """Only the kept run's output is shown, and on standard error, which leaves standard output to the verdict."""
        if self._input_start is not None:
            os.lseek(0, self._input_start, os.SEEK_SET)
        where, before = f" under {profiler}" if profiler else "", resource.getrusage(resource.RUSAGE_CHILDREN)
        with (self.folder / "output").open("w+b") as errors:
            self._last = OneRun(command, environment, self.folder, keep)
            self._last.run(
                self.max_seconds,
                stdin=subprocess.DEVNULL if self._input_start is None else None,
                stdout=2 if keep else subprocess.DEVNULL,
                stderr=2 if keep else errors,
            )
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _LAST_BYTES))
            said = printable(" ".join(errors.read().decode(errors="replace").split()))
        status, seconds = self._last.status, self._last.seconds
        if status is None:
            raise TooLong(
                f"the command took over {self.max_seconds:g} s{where}. Shorten the case, or raise --max-seconds"
            )
        if profiler and status in (-signal.SIGILL, 128 + signal.SIGILL):
            raise HeteroError(
                f"{profiler} met an instruction that it lacks. Build without AVX-512, as with -mno-avx512f"
            )
        if status:
            fix = (
                f"It must be able to run again over its own outputs. {said}"
                if not keep
                else "Give a case that succeeds"
            )
            raise HeteroError(f"the command ended with status {status}{where}. {fix}".strip())
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Timing(seconds, user := after.ru_utime - before.ru_utime, user + after.ru_stime - before.ru_stime)
