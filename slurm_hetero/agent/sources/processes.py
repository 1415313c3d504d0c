"""Each job's CPU use, time waiting for a core, and memory, from its processes in /proc."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import Readings

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_SHORTEST_WINDOW_SECONDS = 0.2  # CPU time moves in ticks, so a rate over less is noise


@dataclass(slots=True)
class _Counters:
    time: float
    cpu_seconds: float = 0.0  # with that of children that have ended
    waits: dict[str, float] = field(default_factory=dict)  # seconds on a run queue, by thread
    memory_bytes: int = 0
    cores: set[int] = field(default_factory=set)
    started: float = float("inf")


class Processes:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._last: dict[int, _Counters] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        """`now` is in seconds since boot, as process start times are."""
        current = {job.id: counters for job in jobs if (counters := self._count(job, now)).started <= now}
        # A neighbour that has just left shared the window that the rates cover.
        users = Counter(core for counters in (self._last | current).values() for core in counters.cores)
        measured = Measured()
        for job, counters in current.items():
            # A job's first rates cover its life so far.
            before = self._last.get(job) or _Counters(counters.started)
            readings = measured.jobs[job] = {"memory_bytes": float(counters.memory_bytes)}
            if counters.cores:
                readings["allowed_cores"] = len(counters.cores)
                readings["shared_cores"] = sum(users[core] > 1 for core in counters.cores)
            if now - before.time >= _SHORTEST_WINDOW_SECONDS:
                readings |= _rates(before, counters)
            else:
                current[job] = before
        self._last = current
        return measured

    def _count(self, job: LocalJob, now: float) -> _Counters:
        counters = _Counters(now)
        for pid in job.pids:
            folder = self._proc / str(pid)
            with contextlib.suppress(OSError, ValueError, IndexError):  # it may end while we read
                # The name, in parentheses, can hold anything. proc_pid_stat(5) numbers the next field 3.
                stat = folder.joinpath("stat").read_bytes().rpartition(b")")[2].split()
                counters.cpu_seconds += sum(map(int, stat[11:15])) / _TICKS_PER_SECOND
                counters.started = min(counters.started, int(stat[19]) / _TICKS_PER_SECOND)
                counters.memory_bytes += int(stat[21]) * _PAGE_BYTES
                for thread in folder.joinpath("task").iterdir():
                    with contextlib.suppress(OSError, ValueError, IndexError):
                        counters.cores |= os.sched_getaffinity(int(thread.name))
                    with contextlib.suppress(OSError, ValueError, IndexError):
                        counters.waits[thread.name] = int(thread.joinpath("schedstat").read_bytes().split()[1]) / 1e9
        return counters


def _rates(before: _Counters, after: _Counters) -> Readings:
    window = after.time - before.time
    if after.cpu_seconds < before.cpu_seconds - 2 / _TICKS_PER_SECOND:
        return {}  # a step ended, and took its time with it
    rates = {"cpu_cores": max(0.0, after.cpu_seconds - before.cpu_seconds) / window}
    if after.waits:
        waited = sum(max(0.0, wait - before.waits.get(thread, 0)) for thread, wait in after.waits.items())
        rates["waiting_cores"] = waited / window
    return rates
