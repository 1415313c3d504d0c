"""The record of every job. Slurm's word sets each one's phase, and only here is a record made, moved on or dropped."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from slurm_hetero.model.ending import REQUEUED, Ending
from slurm_hetero.model.job import Blocker, Job, State
from slurm_hetero.model.node import Ageing
from slurm_hetero.place import steering
from slurm_hetero.scheduler.arrays import Array
from slurm_hetero.scheduler.events import QueueRead
from slurm_hetero.scheduler.phases import TRANSITIONS, Phase, phase_ends, phase_of
from slurm_hetero.scheduler.tracked import Flight, Submission, TrackedJob

_CHANGES_A_STEP = 7000  # about a twentieth of a second
_MOST_UNSTORED = 100_000  # through an outage of the store
Index = dict[TrackedJob, None]  # a set that keeps its order


class Changes(NamedTuple):
    started: list[TrackedJob]  # some have ended too
    ended: list[TrackedJob]
    nodes: set[str]  # whose running jobs are not as they were


class Jobs:
    def __init__(self) -> None:
        self.tracked: dict[str, TrackedJob] = {}
        self.poll, self._unread = QueueRead(-math.inf, 0, (), {}, {}), iter(list[Job]())
        self.arrays: dict[tuple[int, int], Array] = {}  # by id and user
        self.last_start: dict[str, int] = {}  # by partition
        self.heard = -math.inf  # when Slurm was last asked, for all jobs or for what had changed
        self.since_poll: dict[int, TrackedJob] = {}  # by raw id: those that Slurm has shown since
        self._by_raw_id: dict[int, str] | None = None
        self._changes = Changes([], [], set())
        # These follow from the records.
        self.pending: Index = {}
        self.moved: Index = {}  # those that have been given a device, and are about to start
        self.sending: Index = {}  # in the order of their decisions
        self.unstored: Index = {}  # which Slurm may have forgotten
        self.rescuable: Index = {}  # those that run, and may yet be rescued
        self.running_on: dict[str, Index] = defaultdict(dict)

    def read_on(self, poll: QueueRead, now: float) -> bool:
        """Takes in some of a poll, and returns whether that was the last. Only jobs that have changed cost time."""
        asked, find, left = poll.asked, self.tracked.get, _CHANGES_A_STEP
        if poll is not self.poll:
            self.poll, self._unread, self._by_raw_id = poll, iter(poll.jobs), None
            for landed in [each for each in self.sending if each.flight and each.flight.ended < asked]:
                self._land(landed, now)
        for job in self._unread:
            if (tracked := find(job.id)) and tracked.job is job and now < tracked.phase_ends:
                tracked.shown = asked
                continue
            if tracked and tracked.shown > asked and self.since_poll.get(tracked.job.raw_id) is tracked:
                continue  # it was read by itself while this poll was under way
            self._observe(job, asked, now, poll.ageing)
            if not (left := left - 1):
                return False
        return True

    def take_poll(self, poll: QueueRead, now: float) -> Changes:
        while not self.read_on(poll, now):
            pass
        for gone in [each for each in self.tracked.values() if each.shown < poll.asked]:
            self._drop(gone)
        self.since_poll = {key: each for key, each in self.since_poll.items() if each.shown > poll.asked}
        last_pass = poll.asked - poll.pace.backfill / 2 - poll.period
        for job in [job for array in self.arrays.values() if (job := array.throttled_last_task(last_pass))]:
            self._observe(job, poll.asked, now)
        return self._take_changes(poll.asked)

    def take_some(self, jobs: Iterable[Job], asked: float, now: float) -> Changes:
        """Between polls. A marked job that waits is left to those, which alone can end a flight."""
        for job in jobs:
            tracked = self.tracked.get(job.id)
            if tracked and (tracked.shown > asked or _is_no_news(tracked.job, job)):
                continue
            if not tracked and job.pending and job.mark and (job.submission, job.user) in self.arrays:
                continue
            self.since_poll[job.raw_id] = self._observe(job, asked, now)
            if job.id != str(job.raw_id) and (whole := self.tracked.get(str(job.raw_id))):
                self._drop(whole)  # an array's last task takes over its record
        return self._take_changes(asked)

    def _take_changes(self, asked: float) -> Changes:
        self.heard = max(self.heard, asked)
        changes, self._changes = self._changes, Changes([], [], set())
        return changes

    def take_submitted(self, jobs: Iterable[Job], asked: float, now: float) -> list[TrackedJob]:
        """Returns the gated ones that no poll has shown yet."""
        new = [job for job in jobs if steering.is_gated(job, now) and job.id not in self.tracked]
        return [self._observe(job, asked, now) for job in new]

    def with_raw_id(self, raw_id: int) -> TrackedJob | None:
        if raw_id in self.since_poll:
            return self.since_poll[raw_id]
        if self._by_raw_id is None:
            self._by_raw_id = {job.raw_id: job.id for job in self.poll.jobs if job.id != str(job.raw_id)}
        return self.tracked.get(self._by_raw_id.get(raw_id) or str(raw_id))

    def is_unweighed(self, job: Job) -> bool:
        """Whether no pass may have taken it into account."""
        return job.id not in self.tracked or (not job.mark and job.raw_id in self.since_poll)

    def has(self, tracked: TrackedJob) -> bool:
        return self.tracked.get(tracked.job.id) is tracked

    def begin_flight(self, tracked: TrackedJob, flight: Flight) -> None:
        self._enter(tracked, Phase.SENDING)
        tracked.flight = flight

    def end_flight(self, tracked: TrackedJob, flight: Flight, now: float) -> None:
        """Once something has been sent, the job stays SENDING until a poll that was begun after this."""
        flight.ended = now
        if tracked.flight is flight and not flight.has_sent:
            self._land(tracked, now)

    def note_stored(self, tracked: TrackedJob) -> None:
        self._enter(tracked, Phase.STORED)

    def _land(self, tracked: TrackedJob, now: float) -> None:
        self._enter(tracked, phase_of(tracked.job, now))
        tracked.phase_ends = phase_ends(tracked.job, now)

    def _observe(self, job: Job, asked: float, now: float, ageing: Ageing = Ageing.FIXED) -> TrackedJob:
        phase, tracked = phase_of(job, now), self.tracked.get(job.id)
        if tracked and not _is_same_attempt(tracked, job, phase):
            self._drop(tracked)
            if job.was_rescued and tracked.job.may_be_rescued and tracked.job.state is State.RUNNING:
                self._end_first_attempt(tracked, job)
            tracked = None
        if tracked:
            self._index(tracked, False)
        before = tracked.job if tracked else None
        tracked = tracked or self._add(job)
        tracked.job, tracked.shown, tracked.phase_ends = job, asked, phase_ends(job, now)
        if not (tracked.phase is Phase.STORED or (tracked.phase is Phase.SENDING and job.pending)):
            self._enter(tracked, phase)
        self._index(tracked, True)
        if job.pending and job.may_be_rescued and not steering.is_moved(job) and not steering.is_half_moved(job):
            tracked.submission.asked = job
        if tracked.array:
            tracked.array.note(job)
        if _has_started(job) and not (before and _has_started(before)):
            self._changes.started.append(tracked)
            self.last_start[job.partitions[0]] = max(self.last_start.get(job.partitions[0], 0), job.start or 0)
        if job.finished and not (before and before.finished):
            self._changes.ended.append(tracked)
            if not job.home_node or len(self.unstored) > _MOST_UNSTORED:
                self.note_stored(tracked)
        # Slurm would count its age from its first gate, and not from now.
        was_freed = before and before.blocker is Blocker.DEPENDENCY and job.pending and job.blocker is None
        if was_freed and ageing is Ageing.FIRST_BEGIN and job.mark and job.mark.gate:
            tracked.resets_age = "dependency" in (job.mark.options or ())
        return tracked

    def _end_first_attempt(self, tracked: TrackedJob, requeued: Job) -> None:
        """Slurm never shows it as ended. It was rescued just after Slurm was last heard from."""
        end = int(max(tracked.shown, self.heard))
        tracked.job = replace(tracked.job, state=State.FAILED, end=end, ending=Ending(REQUEUED), mark=requeued.mark)
        self._enter(tracked, Phase.ENDED)
        self._changes.ended.append(tracked)

    def _add(self, job: Job) -> TrackedJob:
        first = Phase.READY if job.mark else Phase.UNMARKED
        if job.tasks is None:
            tracked = TrackedJob(job, first, Submission())
        else:
            array = self.arrays.get(key := (job.submission, job.user)) or self.arrays.setdefault(key, Array())
            tracked = array.unsplit.pop(job.id, TrackedJob(job, first, array.submission, array))
            array.shown[job.id] = tracked
        self.tracked[job.id] = tracked
        return tracked

    def _drop(self, tracked: TrackedJob) -> None:
        """One that has ended stays in `unstored` until the store has it."""
        job, array = tracked.job, tracked.array
        self._index(tracked, False)
        del self.tracked[job.id]
        if array:
            del array.shown[job.id]
            if not array.shown:
                del self.arrays[job.submission, job.user]

    def _enter(self, tracked: TrackedJob, phase: Phase) -> None:
        if phase is (before := tracked.phase):
            return
        assert phase in TRANSITIONS[before], f"job {tracked.job.id} cannot go from {before.name} to {phase.name}"
        tracked.phase, tracked.flight = phase, None
        if phase not in (Phase.READY, Phase.STEERED, Phase.SENDING):
            tracked.room = None
        if tracked.array:
            tracked.array.flights += (phase is Phase.SENDING) - (before is Phase.SENDING)
        _put(self.sending, tracked, phase is Phase.SENDING)
        _put(self.unstored, tracked, phase is Phase.ENDED)

    def _index(self, tracked: TrackedJob, is_in: bool) -> None:
        job = tracked.job
        if job.pending:
            _put(self.pending, tracked, is_in)
            _put(self.moved, tracked, is_in and job.state is State.WAITING and steering.is_moved(job))
        elif job.state is State.RUNNING:
            self._changes.nodes.update(job.nodes)
            _put(self.rescuable, tracked, is_in and job.may_be_rescued)
            for node in job.nodes:
                _put(self.running_on[node], tracked, is_in)


def _put(index: Index, tracked: TrackedJob, is_in: bool) -> None:
    if is_in:
        index[tracked] = None
    else:
        index.pop(tracked, None)


def _is_same_attempt(tracked: TrackedJob, job: Job, phase: Phase) -> bool:
    before = tracked.job
    if (before.user, before.submitted, before.restarts) != (job.user, job.submitted, job.restarts):
        return False
    return before.end == job.end if before.finished else phase is tracked.phase or phase in TRANSITIONS[tracked.phase]


def _is_no_news(before: Job, job: Job) -> bool:
    """A poll that was begun earlier can have been answered later."""
    if (before.submitted, before.restarts) != (job.submitted, job.restarts):
        return False
    return before.finished or (job.pending and (job.mark is not None or not before.pending))


def _has_started(job: Job) -> bool:
    return bool(job.nodes) and (job.state is State.RUNNING or job.finished)
