"""Decides which running jobs with --hetero-retry run once more, on another device. See docs/reference/failures.md."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from slurm_hetero.model.failure import CANNOT_RUN, Failure, possible_for
from slurm_hetero.model.job import Job, Update
from slurm_hetero.place import steering
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.limits import limits_on
from slurm_hetero.place.request import request_for
from slurm_hetero.predict.bars import fails_likewise
from slurm_hetero.scheduler.actions import Action, Rescue
from slurm_hetero.scheduler.decisions import with_no_slot
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.outlook import limit_end, means_to_stop_at_its_limit
from slurm_hetero.scheduler.queues import WhyLeft
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_WATCHED_SHARE, _MOST_WATCHED_SECONDS = 0.2, 900  # of its limit, before its pace is believed
_CLEAR_MISS = 1.15  # the time that it needs, over the time that it has left
_CAUTION = 0.2  # of the reach of two devices' ratio. It is lost for certain where it is.
_REST_SECONDS = 5  # between two tries


class Rescues:
    def __init__(self, outbox: Outbox, view: View, why_left: WhyLeft) -> None:
        self._outbox, self._view, self._why_left = outbox, view, why_left

    def after_pass(self, cluster: Cluster) -> list[Action]:
        actions = []
        for tracked in self._view.jobs.rescuable:
            with self._outbox.guard("rescue"):
                if self._outbox.now >= tracked.rests_until and (action := self._decide(tracked, cluster)):
                    tracked.rests_until = self._outbox.now + _REST_SECONDS
                    actions.append(action)
        return actions

    def _decide(self, tracked: TrackedJob, cluster: Cluster) -> Action | None:
        view, job, now = self._view, tracked.job, self._outbox.now
        readings = view.readings.get(job.batch_node or "")
        if not (readings and (seen := readings.jobs.get(job.raw_id)) and job.mark and job.batch_node in view.nodes):
            return None
        failure, needs = possible_for(job, seen.failure), None
        if failure is None and (needs := self._seconds_if_late(tracked)):
            failure = Failure.TIME_LIMIT
        if failure is None or not (failure in CANNOT_RUN or needs):
            return None
        host, asked = cluster.host(job.batch_node or ""), _as_it_waited(tracked)
        if asked.unsteerable or self._why_left(asked) or view.mode_of(host.node.name) != "on":
            return None
        gpus, app = view.gpus.known(job.raw_id, host.node, job), view.apps.of(tracked, seen)
        lesson = _Lesson(failure, host.node.device_for(job.request, gpus), needs, asked, app, cluster)
        if (unfit := _unfit_nodes(lesson)) is None:
            why = f"no other device that it may use should spare it this failure ({failure.words})"
            return None if needs else Action(tracked, job, None, with_no_slot(job, now, why, "not_rescued"), ())
        return Rescue(
            tracked,
            job,
            Update(steering.for_rescue(job, lesson.device, failure, unfit | {host.node.name}, now)),
            None,
            (),
        )

    def _seconds_if_late(self, tracked: TrackedJob) -> float | None:
        """All that it needs here, if it will clearly miss its limit at its best pace, and once it has warmed up too."""
        job, now = tracked.job, self._outbox.now
        own = self._view.outlooks.get(job.batch_node or "", {}).get(job.raw_id)
        if not (own and own.end and (end := own.end.at_best_pace) and job.time_limit and own.start == job.start):
            return None
        start, limit = job.start or now, limit_end(job, self._view.partitions) or math.inf
        if now < max(tracked.watched_until, start + min(_MOST_WATCHED_SECONDS, _WATCHED_SHARE * job.time_limit)):
            return None
        tracked.watched_until = now + (now - start)
        is_clear = own.end.misses(limit) and end - now > _CLEAR_MISS * (limit - now)
        return end - start if is_clear and not means_to_stop_at_its_limit(job) else None


class _Lesson(NamedTuple):
    """What the first attempt has shown."""

    failure: Failure
    device: str
    seconds: float | None  # that it would need there, if that is too long
    job: Job
    app: str | None
    cluster: Cluster

    def spares(self, other: str) -> bool:
        """Whether it should not fail in the same way there."""
        cluster, job = self.cluster, self.job
        if fails_likewise(self.failure, self.device, other, cluster.gpu_memory, cluster.newer):
            return False
        if self.seconds is None:
            return True
        ratio = cluster.forecast.predictor.known_ratio(self.app, job.user, other, self.device, _CAUTION)
        return ratio is not None and self.seconds * ratio < (job.time_limit or math.inf)


def _as_it_waited(tracked: TrackedJob) -> Job:
    """Slurm shows a running job in only one of its partitions."""
    job, asked = tracked.job, tracked.submission.asked
    if asked is None or steering.is_moved(job):
        return job
    return replace(asked, excluded=asked.excluded | job.excluded, time_limit=job.time_limit)


def _unfit_nodes(lesson: _Lesson) -> frozenset[str] | None:
    """Those that it must keep off. None if that would leave it too few that it may use. A move would not be certain."""
    job, cluster, spares = lesson.job, lesson.cluster, functools.cache(lesson.spares)
    request = replace(request_for(job, lesson.app, cluster), movable=False)
    losses = limits_on(request, cluster, filtered := filter_nodes(request, cluster)).losses
    barred = {device for device, loss in losses.items() if loss.bar and loss.bar.failure in CANNOT_RUN}
    unfit = frozenset(
        name
        for name in cluster.managed(job.partitions)
        if any(each in barred or not spares(each) for each in cluster.host(name).node.devices_for(job.request))
    )
    usable = {cluster.hosts[each].node.name for pool in filtered.pools for each in pool.positions.tolist()}
    return unfit if len(usable - unfit) >= job.node_count else None
