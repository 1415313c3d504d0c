"""Finds the node's jobs and their processes. It needs no report from the plugin, so it survives a restart."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from slurm_hetero.agent.events import is_trusted
from slurm_hetero.agent.sources import LocalJob

_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")


class Discovery:
    def __init__(self, spool_dir: Path | None) -> None:
        self._spool_dir = spool_dir
        self._job_of: dict[psutil.Process, int | None] = {}  # by slurmstepd; None for another node's

    def add_step(self, pid: int, job: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._job_of[psutil.Process(pid)] = job

    def end_step(self, pid: int) -> None:
        self._job_of |= {step: None for step in self._job_of if step.pid == pid}

    def has_steps(self, job: int) -> bool:
        return job in self._job_of.values()

    def jobs(self) -> list[LocalJob]:
        children: dict[int, list[int]] = defaultdict(list)
        alive = set()
        reported = {step.pid for step in self._job_of}
        candidates = {}
        for pid, name, parent in _all_processes():
            children[parent].append(pid)
            if name == b"slurmstepd" or pid in reported:
                candidates[pid] = parent
        # Until it starts its program, a step's task looks just like the step.
        for pid in (pid for pid, parent in candidates.items() if parent not in candidates):
            with contextlib.suppress(psutil.Error):
                alive.add(step := psutil.Process(pid))
                self._identify(step)
        self._job_of = {step: job for step, job in self._job_of.items() if step in alive}

        processes: dict[int, list[int]] = defaultdict(list)
        for step, job in self._job_of.items():
            if job is not None:
                processes[job] += _descendants(step.pid, children)
        return [LocalJob(job, tuple(pids)) for job, pids in processes.items()]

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


def _all_processes() -> Iterator[tuple[int, bytes, int]]:
    """Each one's pid, name and parent. This runs at every sample, and psutil takes several times as long."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # noqa: PTH123
            head, _, rest = file.read(256).rpartition(b")")
            yield pid, head.partition(b"(")[2], int(rest.split()[1])


def _descendants(pid: int, children: dict[int, list[int]]) -> list[int]:
    """Takes what it finds out of `children`, so a pid that was reused during the scan cannot make it loop."""
    found = children.pop(pid, [])
    for parent in found:
        found += children.pop(parent, [])
    return found
