"""When jobs are decided: the queue after each poll, and new jobs in between. And what is done when they cannot be."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from slurm_hetero.place import steering
from slurm_hetero.scheduler.actions import Action, PutBack, put_back
from slurm_hetero.scheduler.added_wait import IdleRoom
from slurm_hetero.scheduler.admission import Admission
from slurm_hetero.scheduler.decide import Pass, Stopwatch
from slurm_hetero.scheduler.decisions import with_no_slot
from slurm_hetero.scheduler.limits import Limiter
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.queues import UNDONE, WhyLeft, Work, sort_out
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_WINDOWS_DECIDED = 2
_JOBS_AT_ONCE = 60
_PASS_WAITS_SECONDS = 0.5  # for scripts
_JOB_WAITS_SECONDS = 5  # for its own script, and is then placed as an unknown app


class Passes:
    def __init__(
        self,
        outbox: Outbox,
        view: View,
        readiness: Readiness,
        admission: Admission,
        why_left: WhyLeft,
        stopwatch: Stopwatch,
    ) -> None:
        self._outbox, self._view, self._readiness, self._why_left = outbox, view, readiness, why_left
        self._admission, self._stopwatch, self._idle_room = admission, stopwatch, IdleRoom(outbox)
        self._limiter = Limiter(outbox, view, why_left)
        self._depth = _WINDOWS_DECIDED * max(1, view.settings.policy.lookahead)
        self.count, self.is_due, self._is_sorted, self._undid_all = 0, False, False, False
        self._work = Work()  # as of the last poll that was sorted out
        self._newcomers: dict[TrackedJob, None] = {}  # to be decided one by one

    def after_poll(self) -> None:
        self.is_due, self._is_sorted, self._newcomers = True, False, {}

    def sort_again(self) -> None:
        """Which jobs are ours has changed since the poll."""
        self._is_sorted = False

    def add_newcomers(self, jobs: list[TrackedJob]) -> None:
        self._newcomers |= dict.fromkeys(jobs)
        self._view.apps.fetch(jobs)

    def decide_again(self, tracked: TrackedJob) -> None:
        """A task that has no record of its own is decided with its array."""
        jobs = self._view.jobs
        if own := tracked if jobs.has(tracked) else jobs.tracked.get(str(tracked.job.submission)):
            self._newcomers[own] = None

    @property
    def has_work(self) -> bool:
        if self.is_due and (not self._is_sorted or self._readiness.must_fail_open):
            return True
        if self._readiness.must_fail_open:
            return bool(self._newcomers)
        return self.has_queues_ready or (self._readiness.can_place and any(self._ready_newcomers()))

    @property
    def has_queues_ready(self) -> bool:
        """Whether the next step is a pass, which brings the view up to date itself."""
        if not (self._readiness.can_place and self.is_due and self._is_sorted and self._view.is_ready_for_pass()):
            return False
        first = (each for queue in self._work.queues.values() for each in queue[: self._depth])
        return not any(self._view.apps.is_awaited(each, _PASS_WAITS_SECONDS) for each in first)

    def work(self) -> list[Action]:
        """One short step."""
        now, cluster = self._outbox.now, self._view.cluster
        if self.is_due and not self._is_sorted:
            self._work, self._is_sorted = sort_out(self._view.jobs.pending, now, self._depth, self._why_left), True
            self._view.apps.fetch(itertools.chain(*self._work.queues.values(), self._work.blocked[:_JOBS_AT_ONCE]))
            return [put_back(tracked, now, why) for tracked, why in self._work.to_leave]
        if self._readiness.must_fail_open or cluster is None:
            return self._fail_open()
        self._undid_all, cluster.now = False, now
        deciding = Pass(self._view, cluster, self._work, self._admission.refusals, self._stopwatch)
        is_pass = self.has_queues_ready
        actions = self._limiter.added_to(self._pass(deciding) if is_pass else self._place_newcomers(deciding), cluster)
        actions = self._limiter.for_others(actions, cluster, may_add=True) if is_pass else actions
        for fault in deciding.faults:
            self._outbox.put(fault)
        return actions

    def _pass(self, deciding: Pass) -> list[Action]:
        """A burst of new jobs, and any whose script is late, are left to be placed one by one."""
        self.is_due, self.count, queues = False, self.count + 1, []
        for queue in self._work.queues.values():
            queues.append(own := list[TrackedJob]())
            for index, tracked in enumerate(queue):
                is_late = self._view.apps.is_awaited(tracked, _JOB_WAITS_SECONDS)
                if (is_late or index >= max(self._depth, _JOBS_AT_ONCE)) and not steering.is_steered(tracked.job):
                    self._newcomers[tracked] = None
                else:
                    self._newcomers.pop(tracked, None)
                    own.append(tracked)
        self._view.start_pass()
        actions = deciding.for_queues(queues)
        self._idle_room.count(actions, self._view.polled)
        return actions

    def _ready_newcomers(self) -> Iterable[TrackedJob]:
        return (each for each in self._newcomers if not self._view.apps.is_awaited(each, _JOB_WAITS_SECONDS))

    def _place_newcomers(self, deciding: Pass) -> list[Action]:
        # The newest come first: when slurmctld is slow, starting with the oldest would be too late for every one.
        newest = sorted(self._ready_newcomers(), key=lambda each: each.job.raw_id)[-_JOBS_AT_ONCE:]
        now = self._outbox.now
        for tracked in newest:
            del self._newcomers[tracked]
        # One whose gate has lapsed since it was read may have started.
        current = (t for t in newest if steering.is_gated(t.job, t.shown) == steering.is_gated(t.job, now))
        work = sort_out(filter(self._view.jobs.pending.__contains__, current), now, _JOBS_AT_ONCE, self._why_left)
        return [*(put_back(tracked, now, why) for tracked, why in work.to_leave), *deciding.for_newcomers(work)]

    def _fail_open(self) -> list[Action]:
        """Gates open at once. Steering is undone only after a long outage, and patience goes on running."""
        now, work, actions = self._outbox.now, self._work if self.is_due else Work(), list[Action]()
        polled = [*itertools.chain(*work.queues.values()), *work.blocked]
        jobs, self._newcomers = dict.fromkeys([*polled, *self._newcomers]), {}
        if cluster := self._view.cluster if self.is_due else None:
            self._view.start_pass()
        self.is_due, self.count = False, self.count + self.is_due
        # Only once in an outage: Redis may be out of reach for this replica alone, with another one steering.
        undo_all = self._readiness.is_long_outage and not self._undid_all
        self._undid_all |= undo_all and bool(polled)
        for tracked in (each for each in jobs if each.job.pending and not each.is_busy):
            if steering.is_steered(job := tracked.job) and undo_all:
                update = steering.with_gate_opened(job, steering.undo(job), now)
                actions.append(PutBack(tracked, job, update, with_no_slot(job, now, UNDONE), ()))
            elif steering.is_gated(job, now) and not steering.is_steered(job):
                actions.append(replace(put_back(tracked, now), failure="no_state"))
        return self._limiter.for_others(actions, cluster, may_add=False) if cluster else actions
