"""The node's processes. Most of them sleep from one sample to the next, and their files are then not read again."""

import time
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.agent import files

_KERNEL_THREAD = 0x00200000  # among a process's flags
_BRIEF_NANOSECONDS = 5_000_000  # a new process with an old pid will hardly have used the old one's time so nearly


class Stat(NamedTuple):
    """A process, by proc_pid_stat(5). Times are in ticks."""

    name: str
    state: str
    parent: int
    flags: int
    own_time: int
    childrens_time: int  # of those that have ended
    threads: int
    started: int  # since boot
    pages: int


def read_stat(proc: str | Path, pid: int) -> Stat | None:
    """psutil takes several times as long."""
    # The name, in parentheses, can hold anything. The manual numbers the next field 3.
    head, _, rest = files.text(f"{proc}/{pid}/stat").rpartition(")")
    if not (fields := rest.split(maxsplit=22)):
        return None
    return Stat(
        head.partition("(")[2],
        fields[0],
        int(fields[1]),
        int(fields[6]),
        int(fields[11]) + int(fields[12]),
        int(fields[13]) + int(fields[14]),
        int(fields[17]),
        int(fields[19]),
        int(fields[21]),
    )


class ProcessTable:
    def __init__(self) -> None:
        self._stats: dict[int, Stat] = {}
        self._times: dict[int, int | None] = {}
        self._kernel_threads: set[int] = set()

    def read(self, settled: Container[int] = ()) -> dict[int, Stat]:
        """A process that has slept since the last call has the very same object as then.

        Of the `settled`, the caller needs to know only that they live. So they may also have woken briefly.
        """
        pids = sorted(int(name) for name in files.names("/proc") if name.isdecimal())
        self._kernel_threads.intersection_update(pids)
        times = {pid: _cpu_nanoseconds(pid) for pid in pids if pid not in self._kernel_threads}
        before, stats = self._stats, {}
        for pid, ran in times.items():
            then, most = self._times.get(pid), _BRIEF_NANOSECONDS if pid in settled else 0
            has_slept = ran and then and 0 <= ran - then <= most and pid in before and before[pid].state != "R"
            if (stat := before[pid] if has_slept else read_stat("/proc", pid)) and stat.flags & _KERNEL_THREAD:
                self._kernel_threads.add(pid)
            elif stat:
                stats[pid] = stat
        ended = {pid for pid, stat in before.items() if not _lives_on(stat, stats.get(pid))}
        for pid in [pid for pid, stat in stats.items() if stat.parent in ended]:  # it got another in its sleep
            stats[pid] = read_stat("/proc", pid) or stats[pid]
        self._stats, self._times = stats, times
        return stats


def _lives_on(before: Stat, now: Stat | None) -> bool:
    return now is not None and now.started == before.started and now.state != "Z"


def _cpu_nanoseconds(pid: int) -> int | None:
    """Of all its threads, by the clock that clock_getcpuclockid(3) gives on Linux. It takes no file."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return None
