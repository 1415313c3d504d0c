"""Classes each job's failure, from its steps' exit codes and the end of its output. Only the class leaves this file."""

import math
import os
import signal
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from slurm_hetero.agent.descriptors import Descriptor
from slurm_hetero.agent.events import Received
from slurm_hetero.agent.readers import in_background
from slurm_hetero.agent.sources import Measured, Printed
from slurm_hetero.agent.tails import Tail, read_tails
from slurm_hetero.model.failure import CANNOT_RUN, Failure
from slurm_hetero.model.sample import GPU_ACTIVITY, Readings
from slurm_hetero.printed.crash import crash_in

_PATIENCE_SECONDS = 2.0
_MOST_READS = 64  # at once. Each that hangs keeps a thread.
_BUSY_CORES, _BUSY_GPU = 0.2, 0.05
_RECOVERY_SECONDS = 5.0  # of work, after which a job has got over what came before
_DEAD_SECONDS = 30.0  # with no work and no output
_BRIEF_SECONDS = 2.0
_LATER_SECONDS, _LATER_LINES = 5.0, 3
_MOST_FILES = 4
_SENT_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGPIPE, signal.SIGTERM)


class Verdict(NamedTuple):
    by_status: Failure | None
    by_output: Future[Failure | None] | None = None
    due: float = -math.inf

    def is_in(self, now: float) -> bool:
        return self.by_output is None or self.by_output.done() or now >= self.due

    @property
    def failure(self) -> Failure | None:
        read = self.by_output
        found = read.result() if read and read.done() and not read.exception() else None
        return found if found in CANNOT_RUN else self.by_status or found


@dataclass(slots=True)
class _Job:
    started: float = -math.inf
    owner: int = 0
    output: Descriptor | None = None
    is_private: bool = False
    files: dict[int, Printed] = field(default_factory=dict)  # by inode, the latest last
    worked: float = 0.0  # seconds
    sizes: deque[tuple[float, dict[int, int]]] = field(default_factory=deque)  # of its files, at each `worked`
    script: Failure | None = None  # by its exit code
    step: Failure | None = None  # likewise, until the job goes on
    step_ended: float = 0.0  # at what `worked`
    quiet_since: float = math.inf
    verdict: Verdict | None = None  # while it is quiet

    def note_sample(self, is_busy: bool, printed: dict[int, Printed], seconds: float, now: float) -> None:
        if is_busy or any(self.files.get(inode) != file for inode, file in printed.items()):
            self.quiet_since, self.verdict = now, None
        self.quiet_since = min(self.quiet_since, now)
        self.worked += seconds if is_busy else 0.0
        if self.worked > self.step_ended + _RECOVERY_SECONDS + seconds:
            self.step = None
        earlier = [(inode, file) for inode, file in self.files.items() if inode not in printed]
        self.files = dict([*earlier, *printed.items()][-_MOST_FILES:])
        if self.sizes and self.sizes[-1][0] == self.worked:
            self.sizes.pop()
        self.sizes.append((self.worked, {inode: file.size for inode, file in self.files.items()}))
        while len(self.sizes) > 1 and self.sizes[1][0] < self.worked - _RECOVERY_SECONDS:
            self.sizes.popleft()

    @property
    def got_over(self) -> dict[int, int]:
        """How much of each file was written before its last seconds of work."""
        return self.sizes[0][1] if self.sizes and self.sizes[0][0] < self.worked - _RECOVERY_SECONDS else {}


class Failures:
    def __init__(self, reads_output: bool, unmarked_too: bool) -> None:
        self._reads_output, self._unmarked_too = reads_output, unmarked_too
        self._jobs: dict[int, _Job] = {}
        self._reads: list[Future[Failure | None]] = []
        self._followed = math.inf

    def note_start(self, received: Received) -> None:
        job, event = self._job(received), received.event
        job.started = event.time if event.is_batch else job.started
        job.quiet_since, job.verdict = event.time, None

    def note_end(self, received: Received) -> None:
        job, event = self._job(received), received.event
        if event.is_batch:
            job.script = _failure_of_status(event.status)
        elif event.status is not None and not _was_stopped(event.status):
            job.step, job.step_ended = _failure_of_status(event.status), job.worked

    def follow(self, present: Collection[int], measured: Measured, now: float) -> None:
        seconds, self._followed = max(0.0, now - self._followed), now
        for raw_id, job in self._jobs.items():
            if raw_id not in present:
                continue
            printed = measured.printed.get(raw_id, {})
            job.is_private |= printed is None
            job.note_sample(_is_busy(measured.jobs.get(raw_id, {})), printed or {}, seconds, now)
            if now >= job.quiet_since + _DEAD_SECONDS and job.verdict is None:
                job.verdict = self._judge(job, now)

    def of_running(self, raw_id: int) -> Failure | None:
        job = self._jobs.get(raw_id)
        return job.verdict.failure if job and job.verdict else None

    def so_far(self, raw_id: int, now: float) -> Verdict:
        return self._judge(self._jobs[raw_id], now)

    def finish(self, raw_id: int, now: float) -> Verdict:
        return self._judge(self._jobs.pop(raw_id, _Job()), now)

    def _job(self, received: Received) -> _Job:
        event = received.event
        job = self._jobs.get(event.job) or self._jobs.setdefault(event.job, _Job())
        may_read = self._reads_output and (event.is_marked or self._unmarked_too)
        if received.output and event.owner is not None and may_read:
            job.owner, job.output = event.owner, received.output
        return job

    def _judge(self, job: _Job, now: float) -> Verdict:
        by_status = job.step if job.step in CANNOT_RUN else job.script or job.step
        self._reads = [each for each in self._reads if not each.done()]
        if job.output is None or job.is_private or len(self._reads) >= _MOST_READS:
            return Verdict(by_status)
        paths = {inode: file.path for inode, file in job.files.items()}
        read = partial(read_tails, job.output, job.owner, paths, {} if by_status else job.got_over)
        is_brief = now < job.started + _BRIEF_SECONDS
        self._reads.append(in_background(lambda: _failure_in(read(), by_status is not None, is_brief)))
        return Verdict(by_status, self._reads[-1], now + _PATIENCE_SECONDS)


def _failure_in(tails: list[Tail], has_failed: bool, is_brief: bool) -> Failure | None:
    """A program may print its errors to one file, and then its work to another."""
    found = []
    for tail in tails:
        later = (each for each in tails if each.written > tail.written + _LATER_SECONDS)
        lines = [line for each in later for line in each.text.splitlines()[-_LATER_LINES:]]
        found.append(crash_in("\n".join([tail.text, *lines]), has_failed, is_brief))
    return next((each for each in (*CANNOT_RUN, Failure.OWN) if each in found), None)


def _signal_of(status: int) -> int:
    """A shell passes a signal on in its exit code."""
    return os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status) - 128


def _was_stopped(status: int) -> bool:
    return _signal_of(status) in _SENT_FROM_OUTSIDE


def _failure_of_status(status: int | None) -> Failure | None:
    if not status or _was_stopped(status):
        return None
    return Failure.ARCHITECTURE if _signal_of(status) == signal.SIGILL else Failure.OWN


def _is_busy(readings: Readings) -> bool:
    cores = readings.get("cpu_cores", 0) + readings.get("waiting_cores", 0)
    return cores > _BUSY_CORES or readings.get(GPU_ACTIVITY, 0) > _BUSY_GPU
