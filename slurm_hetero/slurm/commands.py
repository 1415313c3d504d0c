"""Runs Slurm's commands: without a shell, with a timeout, and free of the caller's preferences."""

import functools
import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from slurm_hetero.model.base import HeteroError

TIMEOUT_SECONDS = 20
_KEPT_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER"}
_SLURM_PREFIXES = ("SLURM", "_SLURM", "SALLOC_", "SBATCH_", "SCONTROL_", "SINFO_", "SQUEUE_", "SRUN_")


class SlurmError(HeteroError):
    pass


def without_slurm_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(_SLURM_PREFIXES)}


class Commands:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        given = os.environ if environment is None else environment
        self._environment = {
            **without_slurm_variables(given),
            **{name: given[name] for name in _KEPT_VARIABLES if name in given},
            "SLURM_TIME_FORMAT": "%s",
            "SLURM_BITSTR_LEN": "0",
        }

    @functools.cached_property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.run("squeue", "--version").split()[-1].split(".")[:2])

    def run(self, *command: str, stdin: str = "", with_stderr: bool = False) -> str:
        try:
            done = subprocess.run(
                command, input=os.fsencode(stdin), capture_output=True, env=self._environment, timeout=TIMEOUT_SECONDS
            )
        except FileNotFoundError as error:
            raise SlurmError(f"{command[0]} is not on PATH. Install Slurm's client commands and munge") from error
        except subprocess.TimeoutExpired as error:
            raise SlurmError(f"{command[0]} got no answer in {TIMEOUT_SECONDS} s. Is slurmctld up?") from error
        # squeue and sinfo complain of a field that they lack, yet succeed and print it as empty.
        if done.returncode != 0 or b"format specification" in done.stderr:
            complaint = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
            raise SlurmError(f"{command[0]} failed: {complaint}")
        # Bytes that aren't UTF-8 survive the round trip back into an argument.
        return os.fsdecode(done.stdout + done.stderr if with_stderr else done.stdout)

    def table(self, command: Sequence[str], fields: Sequence[str]) -> Iterator[dict[str, str]]:
        """The rows of squeue or sinfo. The separator is new each time, so no user's text can contain it."""
        separator = f"|x{secrets.token_hex(6)}|"
        text = self.run(*command, "--noheader", "--Format=" + ",".join(f"{field}:0{separator}" for field in fields))
        values = [value.strip() for value in text.split(separator)[:-1]]
        if len(values) % len(fields):
            raise SlurmError(f"{command[0]} printed other fields than it was asked for. Slurm 22.05 or later is needed")
        for first in range(0, len(values), len(fields)):
            yield dict(zip(fields, values[first : first + len(fields)], strict=True))
