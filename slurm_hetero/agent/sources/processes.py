"""Each job's CPU use, time waiting for a core, threads, memory and I/O, from its processes in /proc."""

import os
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.agent import files
from slurm_hetero.agent.process_table import Stat
from slurm_hetero.agent.sources import TICKS_PER_SECOND, LocalJob, Measured
from slurm_hetero.model.sample import Readings

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_SHORTEST_WINDOW_SECONDS = 0.2  # CPU time moves in ticks, so a rate over less is noise
_ACTIVE_CORES = 0.02  # a thread that wants less is idle
_STARVED_SHARE = 0.1  # of its time: the sleeps of a thread that waits less are not worth a read
_RUNNABLE = re.compile(r"^State:\tR.*^voluntary_ctxt_switches:\t(\d+)", re.MULTILINE | re.DOTALL)
_IO = {"read_bytes": "io_read_bytes_per_second", "write_bytes": "io_write_bytes_per_second"}


class _Thread(NamedTuple):
    ran: float = 0.0  # seconds on a core
    waited: float = 0.0  # for one. The kernel adds each wait only as it ends
    sleeps: int | None = None  # so far, if it is starved and runnable

    def stayed_awake(self, before: "_Thread") -> bool:
        return self.sleeps is not None and self.sleeps == before.sleeps


_NEW_THREAD = _Thread()


class _Process(NamedTuple):
    stat: Stat
    io: dict[str, int]
    threads: dict[int, _Thread]


@dataclass(slots=True)
class _Counters:
    time: float
    cpu_seconds: float = 0.0  # with that of children that have ended
    threads: dict[int, _Thread] = field(default_factory=dict)
    io: dict[str, int] = field(default_factory=dict)
    memory_bytes: int = 0
    started: float = float("inf")
    processes: dict[int, _Process] = field(default_factory=dict)

    def add(self, pid: int, process: _Process) -> None:
        stat = process.stat
        self.processes[pid] = process
        self.cpu_seconds += (stat.own_time + stat.childrens_time) / TICKS_PER_SECOND
        self.threads |= process.threads
        self.memory_bytes += stat.pages * _PAGE_BYTES
        for name, count in process.io.items():
            self.io[name] = self.io.get(name, 0) + count


class Processes:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._last: dict[int, _Counters] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        current = {job.id: counters for job in jobs if (counters := self._count(job, now)).started <= now}
        measured = Measured()
        for job, counters in current.items():
            # A job's first rates cover its life so far.
            before = self._last.get(job) or _Counters(counters.started)
            readings = measured.jobs[job] = {"memory_bytes": float(counters.memory_bytes)}
            if now - before.time >= _SHORTEST_WINDOW_SECONDS:
                readings |= _rates(before, counters)
            else:
                current[job] = before
        if (
            current
            and not any(counters.threads for counters in current.values())
            and not files.text(self._proc / "self/schedstat")
        ):
            measured.lacking = "the kernel does not say how long threads wait. It needs CONFIG_SCHED_INFO"
        self._last = current
        return measured

    def _count(self, job: LocalJob, now: float) -> _Counters:
        stats = {pid: stat for pid in job.threads if (stat := job.stat(pid, self._proc))}
        started = min((stat.started for stat in stats.values()), default=float("inf")) / TICKS_PER_SECOND
        counters, last = _Counters(now, started=started), self._last.get(job.id) or _Counters(started)
        for pid, stat in stats.items():
            if not (process := last.processes.get(pid)) or process.stat is not stat:
                folder, threads = f"{self._proc}/{pid}", {}
                for thread in job.threads[pid]:
                    before = last.threads.get(thread, _NEW_THREAD)
                    if counted := _thread(f"{folder}/task/{thread}", before, now - last.time):
                        threads[thread] = counted
                process = _Process(stat, files.numbers(f"{folder}/io", *_IO), threads)
            counters.add(pid, process)
        return counters


def _thread(folder: str, before: _Thread, window: float) -> _Thread | None:
    if not (nanoseconds := files.text(f"{folder}/schedstat").split()):
        return None
    thread = _Thread(int(nanoseconds[0]) / 1e9, int(nanoseconds[1]) / 1e9)
    lost = thread.waited - before.waited if before.sleeps is None else window - (thread.ran - before.ran)
    if lost > _STARVED_SHARE * window and (runnable := _RUNNABLE.search(files.text(f"{folder}/status"))):
        return thread._replace(sleeps=int(runnable[1]))
    return thread


def _rates(before: _Counters, after: _Counters) -> Readings:
    window = after.time - before.time
    if after.cpu_seconds < before.cpu_seconds - 2 / TICKS_PER_SECOND:
        return {}  # a step ended, and took its time with it
    rates = {"cpu_cores": max(0.0, after.cpu_seconds - before.cpu_seconds) / window}
    rates |= {
        _IO[name]: rise / window for name, count in after.io.items() if (rise := count - before.io.get(name, 0)) >= 0
    }
    waiting, wanted = 0.0, []
    for number, thread in after.threads.items():
        earlier = before.threads.get(number, _NEW_THREAD)
        ran = max(0.0, thread.ran - earlier.ran)
        # A starved thread's long waits would fall into the wrong windows.
        waited = max(0.0, window - ran if thread.stayed_awake(earlier) else thread.waited - earlier.waited)
        waiting += waited / window
        wanted.append(min(1.0, (ran + waited) / window))
    if wanted:
        active = [each for each in wanted if each >= _ACTIVE_CORES]
        rates |= {"waiting_cores": waiting, "threads": len(wanted), "active_threads": len(active)}
        if active:
            rates |= {"busiest_thread_cores": max(active), "mean_thread_cores": statistics.fmean(active)}
    return rates
