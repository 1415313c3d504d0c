"""Finds the node's jobs and their processes. It needs no report from the plugin, so it survives a restart."""

import contextlib
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

from slurm_hetero.agent import files
from slurm_hetero.agent.cgroups import Cgroups, Folders
from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.trust import is_trusted

_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")
_KERNEL_THREAD = 0x00200000  # among a process's flags


class _Process(NamedTuple):
    name: str
    parent: int
    threads: int


class Discovery:
    def __init__(self, spool_dir: Path | None) -> None:
        self._spool_dir, self._cgroups = spool_dir, Cgroups(Path("/proc"))
        self._job_of: dict[psutil.Process, int | None] = {}  # by slurmstepd; None for another node's
        self._kernel_threads: set[int] = set()
        self._strays: dict[int, Folders] = {}  # the processes that descend from no step

    def add_step(self, pid: int, job: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._job_of[psutil.Process(pid)] = job

    def end_step(self, pid: int) -> None:
        self._job_of |= {step: None for step in self._job_of if step.pid == pid}

    def has_steps(self, job: int) -> bool:
        return job in self._job_of.values()

    def jobs(self) -> list[LocalJob]:
        processes = self._all_processes()
        self._find_steps(processes)
        children: dict[int, list[int]] = defaultdict(list)
        for pid, process in processes.items():
            children[process.parent].append(pid)
        steps: dict[int, dict[int, list[int]]] = defaultdict(dict)
        for step, job in self._job_of.items():
            if job is not None:
                steps[job][step.pid] = _descendants(step.pid, children)

        # A process that has detached from its step is still in the job's cgroup.
        strays = {pid for own in children.values() for pid in own} - {step.pid for step in self._job_of}
        self._strays = {pid: self._strays[pid] if pid in self._strays else self._cgroups.of([pid]) for pid in strays}
        detached: dict[str, list[int]] = defaultdict(list)
        for pid, folders in self._strays.items():
            for folder in folders.values():
                detached[folder].append(pid)

        jobs = []
        for job, own in steps.items():
            folders = self._cgroups.of(pids[0] for pids in own.values() if pids)
            pids = [pid for each in (*own.values(), *map(detached.__getitem__, folders.values())) for pid in each]
            threads = {pid: _threads(pid) if processes[pid].threads > 1 else (pid,) for pid in pids}
            jobs.append(LocalJob(job, threads, _cores(threads), folders, own))
        return jobs

    def _all_processes(self) -> dict[int, _Process]:
        """This runs at every sample, and psutil takes several times as long."""
        pids, processes = psutil.pids(), {}
        self._kernel_threads.intersection_update(pids)
        for pid in (pid for pid in pids if pid not in self._kernel_threads):
            head, _, rest = files.text(f"/proc/{pid}/stat").rpartition(")")
            if fields := rest.split(maxsplit=18):  # proc_pid_stat(5) numbers the first of these 3
                if int(fields[6]) & _KERNEL_THREAD:
                    self._kernel_threads.add(pid)
                else:
                    processes[pid] = _Process(head.partition("(")[2], int(fields[1]), int(fields[17]))
        return processes

    def _find_steps(self, processes: dict[int, _Process]) -> None:
        reported, alive = {step.pid for step in self._job_of}, set()
        candidates = {pid for pid, process in processes.items() if process.name == "slurmstepd" or pid in reported}
        # Until it starts its program, a step's task looks just like the step.
        for pid in (pid for pid in candidates if processes[pid].parent not in candidates):
            with contextlib.suppress(psutil.Error):
                alive.add(step := psutil.Process(pid))
                self._identify(step)
        self._job_of = {step: job for step, job in self._job_of.items() if step in alive}

    def _identify(self, step: psutil.Process) -> None:
        # Anyone can give a process this name and title, but not this owner.
        if step in self._job_of or not is_trusted(step.uids().real):
            return
        title = _TITLE.match(" ".join(step.cmdline()))
        if title is None:
            return
        if self._spool_dir is None:
            self._job_of[step] = int(title[1])
        elif paths := [Path(str(each.laddr)) for each in step.net_connections("unix") if each.laddr]:
            self._job_of[step] = int(title[1]) if any(path.parent == self._spool_dir for path in paths) else None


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
        with contextlib.suppress(OSError):
            cores |= os.sched_getaffinity(thread)
    return frozenset(cores)
