"""Keeps every waiting job's learned limits on the job itself, since Slurm can start any of them at any moment.

They are apart from steering: they outlast its patience, and hold for a job that no pass has reached.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Job, State
from slurm_hetero.place import steering
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.limits import limits_on
from slurm_hetero.place.losses import FRESH_SECONDS
from slurm_hetero.place.request import Request
from slurm_hetero.scheduler.actions import Action, Move
from slurm_hetero.scheduler.decisions import with_no_slot
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.queues import WhyLeft
from slurm_hetero.scheduler.tracked import Limited, TrackedJob
from slurm_hetero.scheduler.view import View

_JOBS_A_PASS = 200


class Limiter:
    def __init__(self, outbox: Outbox, view: View, why_left: WhyLeft) -> None:
        self._outbox, self._view, self._why_left = outbox, view, why_left

    def added_to(self, actions: Iterable[Action], cluster: Cluster) -> list[Action]:
        """In the same update, or a job could start between the two."""
        return [
            self._with_limits(each, cluster) if each.update and not isinstance(each, Move) else each for each in actions
        ]

    def for_others(self, actions: list[Action], cluster: Cluster, may_add: bool) -> list[Action]:
        """Call it after each poll. Returns these actions, and those of the other jobs whose limits have changed."""
        by_job = {each.tracked: each for each in actions}
        may_add = may_add and cluster.has_several_devices(tuple(cluster.partitions))
        due = (
            tracked
            for tracked in self._view.jobs.pending
            if (job := tracked.job).mark and not self._is_current(tracked.limited, job) and not tracked.is_busy
            if (may_add or job.mark.barred) and not ((own := by_job.get(tracked)) and (own.update or own.slots))
        )
        first = [*itertools.islice(due, _JOBS_A_PASS)]
        self._view.apps.fetch(each for each in first if cluster.has_several_devices(each.job.partitions))
        for tracked in first:
            action = by_job.get(tracked) or Action(tracked, tracked.job, None, None, ())
            if (action := self._with_limits(action, cluster, may_add)).update:
                by_job[tracked] = action
        return [*by_job.values()]

    def _is_current(self, limited: Limited | None, job: Job) -> bool:
        if limited is None or self._outbox.now >= limited.until:
            return False
        if limited.job is not job and _terms(limited.job) != _terms(job):  # its priority changes all the time
            return False
        # No pass reaches a job whose nodes are all away, so it is looked at here when one is given up.
        if job.state is State.STUCK and limited.due_back is not self._view.absences.due_back:
            return False
        return limited.news == self._view.losses.news(job.user, limited.app)

    def _with_limits(self, action: Action, cluster: Cluster, may_add: bool = True) -> Action:
        job, tracked = action.job, action.tracked
        with self._outbox.guard("limits"):
            if (barred := self._barred(tracked, job, cluster)) is not None and job.mark:
                update = steering.with_bars(job, action.update, barred if may_add else barred & job.mark.barred)
                if update is not action.update:  # until a poll shows that it has been made
                    tracked.limited = None
                    action = replace(action, decision=action.decision or self._news_of_bars(action))
                action = replace(action, update=update)
        return action

    def _news_of_bars(self, action: Action) -> Decision | None:
        """So that `explain` can say why, though no pass may reach the job."""
        tracked, job = action.tracked, action.job
        tracked.decision = None  # its next one is recorded, even if it says the same
        mark = (action.update and action.update.mark) or job.mark
        if not (tracked.kept_off or tracked.yielded) or (mark and mark.to):
            return None
        why = f"Slurm chooses. No other device is left, though {tracked.yielded}"
        decision = with_no_slot(job, self._outbox.now, why if tracked.yielded else "Slurm chooses among them")
        return decision.model_copy(update={"app": self._view.apps.of(tracked)})

    def _barred(self, tracked: TrackedJob, job: Job, cluster: Cluster) -> frozenset[str] | None:
        """None if that cannot be told now."""
        assert job.mark
        apps, now = self._view.apps, self._outbox.now
        app, has_choice = apps.of(tracked), cluster.has_several_devices(job.partitions)
        if has_choice and apps.lacks_script(tracked) and not self._why_left(job):
            return None
        a_round = len(self._view.jobs.pending) / _JOBS_A_PASS * self._view.period  # or the last would never get a turn
        until, news = now + max(FRESH_SECONDS, 2 * a_round), self._view.losses.news(job.user, app)
        tracked.limited = Limited(until, job, app, news, self._view.absences.due_back)
        # With its priority intact, its nodes may only be kept for others.
        tracked.needs_all_nodes |= job.state is State.STUCK and job.priority == 0 and not job.mark.to
        if tracked.needs_all_nodes or job.unsteerable or self._why_left(job) or not has_choice:
            tracked.kept_off, tracked.yielded = (), None
            return frozenset()
        request = Request(job, app, job.mark.devices, movable=False)
        filtered = filter_nodes(request, cluster)
        if not filtered.pools or steering.is_half_moved(job):  # as during maintenance, after which it starts at once
            return None
        limits = limits_on(request, cluster, filtered)
        barred, tracked.kept_off, tracked.yielded = limits.barred, limits.why_barred, limits.yielded
        if not cluster.losses.is_loaded:
            tracked.limited = None
        return cluster.nodes_with(job, frozenset(pool.device for pool in barred)) if barred else frozenset()


def _terms(job: Job) -> tuple[object, ...]:
    return job.revision, job.mark, job.state, job.edited, job.priority == 0
