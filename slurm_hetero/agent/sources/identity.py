"""Which app each job runs, from its processes. Only the name leaves this file, never an argument or a variable."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.builds import build_of, is_the_sites
from slurm_hetero.agent.readers import in_background
from slurm_hetero.agent.sources import TICKS_PER_SECOND, LocalJob, Measured, is_look_due
from slurm_hetero.naming.command import name_of_process

_CLAIM = re.compile(r"\0SLURM_SPANK_HETERO_APP=([A-Za-z0-9._-]{1,64})\0")
_MOST_WORDS, _MOST_CHARACTERS = 32, 4096
_MOST_COMMANDS = 32
_MOST_UNREAD_BUILDS = 64  # each keeps a thread while its file system hangs


@dataclass(slots=True)
class _Known:
    samples: int = 0
    claim: str | None = None
    ticks: dict[int, int] = field(default_factory=dict)  # of each process, at the last look
    commands: dict[str, int] = field(default_factory=dict)  # the ticks put down to each, with the latest last
    builds: dict[str, str] = field(default_factory=dict)  # by command
    mpi: bool = False


class Identity:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._known: dict[int, _Known] = {}
        self._unread: dict[Future[str | None], tuple[_Known, str]] = {}  # builds, each with its job and command

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._known = {job.id: self._known.get(job.id) or _Known() for job in jobs}
        measured = Measured()
        for answer in [each for each in self._unread if each.done()]:
            known, command = self._unread.pop(answer)
            if command in known.commands and not answer.exception() and (build := answer.result()):
                known.builds[command] = build
        for job in (job for job in jobs if job.threads):
            known = self._known[job.id]
            known.samples += 1
            if is_look_due(known.samples):
                self._look(job, known)
            measured.claims |= {job.id: known.claim} if known.claim else {}
            if known.commands:
                command = max(reversed(known.commands), key=known.commands.__getitem__)
                measured.commands[job.id] = command, known.commands[command] / TICKS_PER_SECOND
                measured.builds[job.id] = known.builds.get(command)
            measured.jobs[job.id] = {"mpi": 1.0} if known.mpi else {}
        return measured

    def _look(self, job: LocalJob, known: _Known) -> None:
        for pids in (pids for pids in job.steps.values() if pids and not known.claim):
            if claim := _CLAIM.search(files.environment(f"{self._proc}/{pids[0]}")):
                known.claim = claim[1]
        if not (stats := {pid: stat for pid in job.threads if (stat := job.stat(pid, self._proc))}):
            return
        before, known.ticks = known.ticks, {pid: stat.own_time for pid, stat in stats.items()}
        used = {pid: max(0, ticks - before.get(pid, 0)) for pid, ticks in known.ticks.items()}
        busiest = max(reversed(used), key=used.__getitem__)  # between equals, the one that started last
        folder = f"{self._proc}/{busiest}"
        maps = files.text(f"{folder}/maps")
        words = files.text(f"{folder}/cmdline")[:_MOST_CHARACTERS].rstrip("\0").split("\0")[:_MOST_WORDS]
        if not any(word.endswith("/slurm_script") or word.startswith("slurmstepd") for word in words):
            with contextlib.suppress(OSError):  # the process has ended
                if command := name_of_process(words, os.readlink(f"{folder}/cwd")):  # noqa: PTH115
                    known.commands[command] = known.commands.pop(command, 0) + used[busiest]
                    has_room = len(self._unread) < _MOST_UNREAD_BUILDS
                    if command not in known.builds and has_room and not is_the_sites(folder):
                        started = _since_1970(next(iter(stats.values())).started)
                        self._unread[in_background(partial(build_of, Path(folder), maps, started))] = known, command
        if len(known.commands) > _MOST_COMMANDS:
            del known.commands[least := min(known.commands, key=known.commands.__getitem__)]
            known.builds.pop(least, None)
        known.mpi = known.mpi or "/libmpi" in maps


def _since_1970(ticks_since_boot: int) -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks_since_boot / TICKS_PER_SECOND
