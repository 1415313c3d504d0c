"""Finds the node's jobs and their processes. It needs no word from the plugin, so it survives a restart."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import psutil

from slurm_hetero.agent import files
from slurm_hetero.agent.cgroups import Cgroups, Folders
from slurm_hetero.agent.process_table import ProcessTable, Stat
from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.trust import is_trusted

T = TypeVar("T")
_TITLE = re.compile(r"slurmstepd: \[(\d+)\.(\w*)")
# With PrologFlags=Contain, this step holds a job's place on a node, whether or not the job does anything there.
_EXTERN, _BATCH = "extern", "batch"


class _Step(NamedTuple):
    job: int
    name: str  # empty if its title could not be read


class _WhileAsleep(Generic[T]):
    """What is read of a process is kept until it runs."""

    def __init__(self, read: Callable[[int], T]) -> None:
        self._read = read
        self._kept: dict[int, tuple[Stat, T]] = {}

    def of(self, pid: int, stat: Stat) -> T:
        if pid not in self._kept:
            self._kept[pid] = stat, self._read(pid)
        return self._kept[pid][1]

    def forget_all_but(self, processes: dict[int, Stat]) -> None:
        self._kept = {pid: kept for pid, kept in self._kept.items() if kept[0] is processes.get(pid)}


class Discovery:
    def __init__(self, spool_dir: Path | None) -> None:
        self._spool_dir, self._cgroups = spool_dir, Cgroups(Path("/proc"))
        self._steps: dict[psutil.Process, _Step | None] = {}  # by slurmstepd; None if it is over, or another node's
        self._table = ProcessTable()
        self._threads, self._folders = _WhileAsleep(_threads), _WhileAsleep(lambda pid: self._cgroups.of([pid]))
        self._handles: dict[tuple[int, int], psutil.Process] = {}  # by pid and start, since making one reads a file
        self._strays: dict[int, Folders] = {}  # the processes that descend from no step

    def add_step(self, pid: int, job: int) -> bool:
        """Returns whether the step does the job's work."""
        title = _TITLE.match(files.text(f"/proc/{pid}/cmdline"))
        step = _Step(job, title[2] if title else "")
        with contextlib.suppress(psutil.Error):
            self._steps[psutil.Process(pid)] = step
        return step.name != _EXTERN

    def end_step(self, pid: int) -> bool:
        """Returns whether the step did the job's work. What outlives a batch script is only waiting to be killed."""
        ended = next((step for process, step in self._steps.items() if process.pid == pid), None)
        holder = _Step(ended.job, _EXTERN) if ended and ended.name == _BATCH else None
        self._steps |= {process: None for process, step in self._steps.items() if process.pid == pid or step == holder}
        return not ended or ended.name != _EXTERN

    def has_steps(self, job: int) -> bool:
        return any(step and step.job == job and step.name != _EXTERN for step in self._steps.values())

    @property
    def is_allocated(self) -> bool:
        """Whether any job holds the node, at work or not."""
        return any(self._steps.values())

    def jobs(self) -> list[LocalJob]:
        processes = self._table.read(settled={pid for pid, _ in self._handles})  # slurmstepd wakes every second
        self._find_steps(processes)
        self._threads.forget_all_but(processes)
        self._folders.forget_all_but(processes)
        children: dict[int, list[int]] = defaultdict(list)
        for pid, process in processes.items():
            children[process.parent].append(pid)
        steps: dict[int, dict[int, list[int]]] = defaultdict(dict)
        holders: dict[int, list[int]] = {}  # each extern step and its idle process, which only show the job's cgroups
        for stepd, step in self._steps.items():
            if step and step.name == _EXTERN:
                holders[step.job] = [stepd.pid, *_descendants(stepd.pid, children)]
            elif step:
                steps[step.job][stepd.pid] = _descendants(stepd.pid, children)

        # A process that has detached from its step is still in the job's cgroup, as is one from pam_slurm_adopt.
        strays = {pid for own in children.values() for pid in own if processes[pid].name != "slurmstepd"}
        strays -= {process.pid for process in self._steps}
        self._strays = {pid: self._strays[pid] if pid in self._strays else self._cgroups.of([pid]) for pid in strays}
        detached: dict[str, list[int]] = defaultdict(list)
        for pid, folders in self._strays.items():
            for folder in folders.values():
                detached[folder].append(pid)

        jobs = []
        for job in {**steps, **holders}:
            own = steps[job]
            cgroups: dict[str, str] = {}
            for pid in [pids[0] for pids in own.values() if pids] if own else holders[job]:
                cgroups |= self._folders.of(pid, processes[pid])
            pids = [pid for each in (*own.values(), *map(detached.__getitem__, cgroups.values())) for pid in each]
            stats = {pid: processes[pid] for pid in pids}
            threads = {pid: self._threads.of(pid, stat) if stat.threads > 1 else (pid,) for pid, stat in stats.items()}
            if own or threads:
                jobs.append(LocalJob(job, threads, _cores(threads), cgroups, own, stats))
        return jobs

    def _find_steps(self, processes: dict[int, Stat]) -> None:
        reported, alive = {process.pid for process in self._steps}, set()
        candidates = {pid for pid, process in processes.items() if process.name == "slurmstepd" or pid in reported}
        before, self._handles = self._handles, {}
        # Until it starts its program, a step's task looks just like the step.
        for pid in (pid for pid in candidates if processes[pid].parent not in candidates):
            with contextlib.suppress(psutil.Error):
                key = pid, processes[pid].started
                step = self._handles[key] = before.get(key) or psutil.Process(pid)
                alive.add(step)
                self._identify(step)
        self._steps = {process: step for process, step in self._steps.items() if process in alive}

    def _identify(self, process: psutil.Process) -> None:
        # Anyone can give a process this name and title, but not this owner.
        if process in self._steps or not is_trusted(process.uids().real):
            return
        title = _TITLE.match(" ".join(process.cmdline()))
        if title is None:
            return
        step = _Step(int(title[1]), title[2])
        if self._spool_dir is None:
            self._steps[process] = step
        elif paths := [Path(str(each.laddr)) for each in process.net_connections("unix") if each.laddr]:
            self._steps[process] = step if any(path.parent == self._spool_dir for path in paths) else None


def _descendants(pid: int, children: dict[int, list[int]]) -> list[int]:
    """Takes what it finds out of `children`, so a pid that was reused during the scan cannot make it loop."""
    found = children.pop(pid, [])
    for parent in found:
        found += children.pop(parent, [])
    return found


def _threads(pid: int) -> tuple[int, ...]:
    return tuple(map(int, files.names(f"/proc/{pid}/task")))


def _cores(threads: dict[int, tuple[int, ...]]) -> frozenset[int]:
    cores: set[int] = set()
    for thread in (thread for own in threads.values() for thread in own):
        try:  # noqa: SIM105, since that would take longer than the call
            cores |= os.sched_getaffinity(thread)
        except OSError:
            pass
    return frozenset(cores)
