"""Each job's instructions, cycles, last-level cache misses, memory stalls and arithmetic, from perf events.

A job is counted by its cgroup, on each of its cores. On cgroup v1 Slurm makes no perf_event cgroup, so there each
step's threads are counted, with all that they go on to start.
"""

import contextlib
import errno
import os
import resource
import threading
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.cgroups import UNIFIED
from slurm_hetero.agent.perf_events import HARDWARE, RAW, SOFTWARE, Event, Group
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.sample import CACHE_MISSES, CYCLES, FLOPS, INSTRUCTIONS, MEMORY_STALLS, VECTOR_FLOPS

_HARDWARE = Event(CYCLES, HARDWARE, 0), Event(INSTRUCTIONS, HARDWARE, 1), Event(CACHE_MISSES, HARDWARE, 3)
_SOFTWARE = (
    Event("page_faults_per_second", SOFTWARE, 2),
    Event("context_switches_per_second", SOFTWARE, 3),
    Event("migrations_per_second", SOFTWARE, 4),
)
_BACK_END_STALLS = Event(MEMORY_STALLS, HARDWARE, 8)
# Xeons from Skylake to Emerald Rapids lack that generic event, and have CYCLE_ACTIVITY.STALLS_L3_MISS.
_XEON_STALLS, _XEON_MODELS = Event(MEMORY_STALLS, RAW, 0x060006A3), (85, 106, 108, 143, 207)
# FP_ARITH_INST_RETIRED, in both precisions, by width. A fused multiply-add counts twice by itself.
_XEON_ARITHMETIC = tuple(Event(f"{64 << n} bits", RAW, 0b11 << 2 * n << 8 | 0xC7) for n in range(4))
_LANES = 2, 4, 8, 16  # of single precision, as the peaks are. A scalar is taken to be a double.
_MOST_FILES, _FILES_FOR_ARITHMETIC, _FILES_FOR_THE_REST = 8192, 4096, 256


class Perf:
    def __init__(self, cpuinfo: Path = Path("/proc/cpuinfo")) -> None:
        self._cpuinfo = cpuinfo
        self._main: _Counters | None = None
        self._arithmetic: _Counters | None = None

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._main = self._main or self._start()
        measured = self._main.read(jobs, now)
        if self._main.events[0].kind == SOFTWARE and not measured.lacking:
            measured.lacking = (
                "the processor offers no counters, so only software events are read. "
                "On a virtual machine, switch on its virtual PMU, or set probe_seconds"
            )
        for job, rates in self._arithmetic.read(jobs, now).jobs.items() if self._arithmetic else ():
            scalar, *vectors = (lanes * rate for lanes, rate in zip(_LANES, rates.values(), strict=True))
            measured.jobs.setdefault(job, {}).update({FLOPS: scalar + sum(vectors), VECTOR_FLOPS: sum(vectors)})
        return measured

    def _start(self) -> "_Counters":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = min(hard, _MOST_FILES + _FILES_FOR_ARITHMETIC + _FILES_FOR_THE_REST)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
        most -= _FILES_FOR_THE_REST
        about = files.text(self._cpuinfo).partition("\n\n")[0]
        xeon = "GenuineIntel" in about and any(f"\nmodel\t\t: {model}\n" in about for model in _XEON_MODELS)
        # A group of its own: together with the others, it would need more counters than a core has.
        if xeon and _refusal(_XEON_ARITHMETIC) is None:
            self._arithmetic = _Counters(_XEON_ARITHMETIC, most - _MOST_FILES)
        for events in ((*_HARDWARE, _XEON_STALLS if xeon else _BACK_END_STALLS), _HARDWARE, _HARDWARE[:2], _SOFTWARE):
            if (why := _refusal(events)) is None:
                return _Counters(events, min(most, _MOST_FILES))
        raise Missing(why)


def _refusal(events: Sequence[Event]) -> str | None:
    try:
        Group(events, threading.get_native_id()).close()
    except OSError as error:
        return _why(error)
    return None


class _Counters:
    """One group of events, for every job."""

    def __init__(self, events: Sequence[Event], most_files: int) -> None:
        self.events, self._then, self._files_left = events, 0.0, most_files
        self._groups: dict[int, dict[Hashable, list[Group]]] = {}  # by job, then by cgroup and core, or by step

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        measured, before, self._groups = Measured(), self._groups, {}
        for job in jobs:
            own = self._groups[job.id] = before.pop(job.id, {})
            counts = [group.counts() for groups in own.values() for group in groups]
            try:
                changed = self._follow(job, own)
            except OSError as error:
                measured.lacking = f"some jobs are not counted: {_why(error)}"
                continue
            if counts and None not in counts and not changed and now > self._then:
                totals = map(sum, zip(*filter(None, counts), strict=True))
                rates = (total / (now - self._then) for total in totals)
                measured.jobs[job.id] = {event.reading: rate for event, rate in zip(self.events, rates, strict=True)}
        for own in before.values():
            self._close(own, list(own))
        self._then = now
        return measured

    def _follow(self, job: LocalJob, own: dict[Hashable, list[Group]]) -> bool:
        """Returns whether a part of the job went uncounted until now."""
        folder = job.cgroups.get("perf_event", job.cgroups.get(UNIFIED))
        wanted: set[Hashable] = {(folder, core) for core in job.cores} if folder else set(job.steps)
        self._close(own, own.keys() - wanted)
        new = wanted - own.keys()
        for key in new:
            own[key] = []
            try:
                for group in self._on_core(*key) if isinstance(key, tuple) else self._on_step(job, key):
                    own[key].append(group)
            except OSError as error:
                self._close(own, [key])
                if error.errno != errno.ENOENT:  # or else the job has just ended
                    raise
        return bool(new)

    def _on_core(self, folder: str, core: int) -> Iterator[Group]:
        cgroup = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield self._open(cgroup, core)
        finally:
            os.close(cgroup)

    def _on_step(self, job: LocalJob, step: Hashable) -> Iterator[Group]:
        assert isinstance(step, int)
        # Children first: one that inherited its parent's group and then got its own would count twice.
        for thread in reversed([step, *(thread for pid in job.steps[step] for thread in job.threads[pid])]):
            with contextlib.suppress(ProcessLookupError):
                yield self._open(thread, None)

    def _open(self, target: int, core: int | None) -> Group:
        if self._files_left < len(self.events):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        group = Group(self.events, target, core)
        self._files_left -= len(group.files)
        return group

    def _close(self, own: dict[Hashable, list[Group]], keys: set[Hashable] | list[Hashable]) -> None:
        for group in (group for key in keys for group in own.pop(key)):
            self._files_left += len(group.files)
            group.close()


def _why(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "perf events are not permitted. Run the agent as root, or with CAP_PERFMON and CAP_SYS_PTRACE"
    if error.errno == errno.EMFILE:
        return f"it takes a file for each event and core, and at most {_MOST_FILES}. Bind jobs to their own cores"
    return f"perf_event_open: {error.strerror}. It needs a kernel with CONFIG_PERF_EVENTS"
