"""Runs Slurm's commands: without a shell, with a timeout, under a cap, and free of the caller's preferences."""

import functools
import os
import re
import secrets
import subprocess
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.groups import Account

TIMEOUT_SECONDS = 20
_LIMITED_SECONDS = 4  # for a call as a user under rl_enable, which is tried again after 1 s and after 3 s
READ_ALL_SECONDS = 120  # for every job or node of a large cluster
_KEPT_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER"}
_SLURM_PREFIXES = ("SLURM", "_SLURM", "SALLOC_", "SBATCH_", "SCONTROL_", "SINFO_", "SQUEUE_", "SRUN_")
_SHOWN_TO_USERS = ("PATH", "SLURM_", "LD_", "NSS_WRAPPER_")
_PLAIN_WORD = re.compile(r"[\w\[\],:;=%./+-]+", flags=re.ASCII)
_THREADS, _FEWEST_A_THREAD = 6, 4
_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 4000  # scontrol reads no more at once, if it was built without readline


class SlurmError(HeteroError):
    pass


def without_slurm_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(_SLURM_PREFIXES)}


class Table(NamedTuple):
    """What squeue or sinfo printed. No user's text can contain the separator, which is a secret."""

    blocks: Sequence[bytes]  # compressed, since a long queue prints over 100 MB
    fields: Sequence[str]
    separator: str

    def lines(self) -> Iterator[str]:
        """Each record, still in one piece, so that an unchanged one need not be read again."""
        end, rest = f"{self.separator}$".encode(), b""
        for block in self.blocks:
            *records, rest = (rest + zlib.decompress(block)).split(end)
            yield from (os.fsdecode(record).lstrip() for record in records)

    def row(self, line: str) -> dict[str, str]:
        values = line.split(f"{self.separator}|")
        if len(values) != len(self.fields):
            raise SlurmError("Slurm printed other fields than it was asked for. Slurm 22.05 or later is needed")
        return dict(zip(self.fields, map(str.strip, values), strict=True))


class Commands:
    def __init__(self, environment: Mapping[str, str] | None = None, calls_a_second: float | None = None) -> None:
        given = os.environ if environment is None else environment
        self.environment = {
            **without_slurm_variables(given),
            **{name: given[name] for name in _KEPT_VARIABLES if name in given},
            "SLURM_TIME_FORMAT": "%s",
            "SLURM_BITSTR_LEN": "0",
            # Or a read of one job, or of one user's, would first ask whether there is a federation.
            **dict.fromkeys(("SQUEUE_LOCAL", "SCONTROL_LOCAL"), "1"),
        }
        self.limits_users = False  # slurmctld has rl_enable
        self._separator = f"|x{secrets.token_hex(5)}"
        self._calls_a_second, self._paid_until, self._lock = calls_a_second, 0.0, threading.Lock()

    @functools.cached_property
    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.run("squeue", "--version").split()[-1].split(".")[:2])

    @property
    def batch_size(self) -> int:
        """How many calls to make in one go: at most a second's worth."""
        return int(max(1, min(100, self._calls_a_second or 100)))

    def run(
        self,
        *command: str,
        stdin: str = "",
        with_stderr: bool = False,
        seconds: float = TIMEOUT_SECONDS,
        as_user: Account | None = None,
        check: bool = True,
    ) -> str:
        done = self._run(command, stdin, 1, seconds, as_user=as_user)
        if check:
            self._check(done)
        # Bytes that aren't UTF-8 survive the round trip back into an argument.
        return os.fsdecode(done.stdout + done.stderr if with_stderr else done.stdout)

    @staticmethod
    def _check(done: subprocess.CompletedProcess[bytes]) -> None:
        # squeue and sinfo complain of a field that they lack, yet succeed and print it as empty.
        if done.returncode != 0 or b"format specification" in done.stderr:
            complaint = " ".join((done.stderr or done.stdout or b"").decode(errors="replace").split())
            raise SlurmError(f"{done.args[0]} failed: {complaint if len(complaint) < 600 else '…' + complaint[-400:]}")

    def table(self, command: Sequence[str], fields: Sequence[str]) -> Table:
        formats = [*(f"{field}:0{self._separator}|" for field in fields[:-1]), f"{fields[-1]}:0{self._separator}$"]
        whole = *command, "--noheader", "--Format=" + ",".join(formats)
        read_end, write_end = os.pipe()
        with os.fdopen(read_end, "rb") as output, ThreadPoolExecutor(1) as reader, os.fdopen(write_end, "wb"):
            blocks = reader.submit(list, (zlib.compress(b, 1) for b in iter(lambda: output.read(_BLOCK_BYTES), b"")))
            self._check(self._run(whole, "", 1, READ_ALL_SECONDS, stdout=write_end))
        return Table(blocks.result(), fields, self._separator)

    def scontrol_at_once(self, commands: Sequence[Sequence[str]], files: Sequence[int] = ()) -> list[str | None]:
        """In any order. A busy slurmctld answers several callers in the time that it takes to answer one."""
        size = max(_FEWEST_A_THREAD, -(-len(commands) // _THREADS))
        parts = [commands[first : first + size] for first in range(0, len(commands), size)]
        with ThreadPoolExecutor(_THREADS) as threads:
            return [each for part in threads.map(lambda part: self.scontrol_each(part, files), parts) for each in part]

    def scontrol_each(self, commands: Sequence[Sequence[str]], files: Sequence[int] = ()) -> list[str | None]:
        """Runs them in order, and returns each one's complaint. Starting scontrol takes longer than most calls do."""
        complaints: list[str | None] = []
        batch: list[str] = []
        for command in commands:
            line = " ".join(command)
            plain = len(line) < _LONGEST_LINE and all(map(_PLAIN_WORD.fullmatch, command))
            if batch and (not plain or len(batch) == self.batch_size):
                complaints, batch = complaints + self._piped(batch, files), []
            if plain:
                batch.append(line)
            else:  # only an argument carries any text unchanged
                complaints.append(self.scontrol(command, files))
        return complaints + (self._piped(batch, files) if batch else [])

    def scontrol(self, command: Sequence[str], files: Sequence[int] = (), as_user: Account | None = None) -> str | None:
        """Returns its complaint."""
        done = self._run(("scontrol", *command), "", 1, TIMEOUT_SECONDS, files, as_user=as_user)
        return _complaint(done.stderr or done.stdout or b"failed") if done.returncode else None

    def _piped(self, lines: list[str], files: Sequence[int]) -> list[str | None]:
        """A word that scontrol does not know follows each line, so that its complaint ends those about the line."""
        marker = f"x{secrets.token_hex(5)}"
        stdin = "".join(f"{line}\n{marker}\n" for line in lines)
        calls = len(lines) + sum("ReqNodeList=" in line for line in lines)  # for that, scontrol reads the job first
        stderr = self._run(("scontrol",), stdin, calls, TIMEOUT_SECONDS + len(lines), files).stderr
        *parts, rest = re.split(rb"(?m)^.*%b.*$" % marker.encode(), stderr)
        return [*map(_complaint, parts), *[_complaint(rest) or "scontrol ended early"] * (len(lines) - len(parts))]

    def _run(
        self,
        command: Sequence[str],
        stdin: str,
        calls: int,
        seconds: float,
        files: Sequence[int] = (),
        stdout: int = subprocess.PIPE,
        as_user: Account | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        self.wait_for_turn(calls)
        who: dict[str, Any] = {"env": self.environment}
        if as_user:  # who can read the command's environment, where ours may hold Redis's password
            shown = {name: value for name, value in self.environment.items() if name.startswith(_SHOWN_TO_USERS)}
            who = {"env": shown, "cwd": "/", **as_user._asdict()}
            # Slurm's commands sleep for as long as their user is over the limit. That would hold up other users' jobs,
            # and add a device long after it was seen free.
            seconds = _LIMITED_SECONDS if self.limits_users else seconds
        try:
            return subprocess.run(
                command,
                input=os.fsencode(stdin),
                stdout=stdout,
                stderr=subprocess.PIPE,
                timeout=seconds,
                pass_fds=files,
                **who,
            )
        except FileNotFoundError as error:
            raise SlurmError(f"{command[0]} is not on PATH. Install Slurm's client commands and munge") from error
        except subprocess.TimeoutExpired as error:
            raise SlurmError(f"{command[0]} got no answer in {seconds:.0f} s. Is slurmctld up?") from error
        except OSError as error:
            raise SlurmError(f"{command[0]} could not be run: {error.strerror}") from error

    def wait_for_turn(self, calls: int) -> None:
        if self._calls_a_second:
            with self._lock:  # up to a second's worth can be saved up
                self._paid_until = max(self._paid_until, time.monotonic() - 1) + calls / self._calls_a_second
                wait = self._paid_until - time.monotonic()
            time.sleep(max(0.0, wait))


def _complaint(text: bytes) -> str | None:
    lines = text.decode(errors="replace").splitlines()
    return (
        " ".join(" ".join(line for line in lines if not re.match(r"scontrol: (warning|debug)", line)).split()) or None
    )
