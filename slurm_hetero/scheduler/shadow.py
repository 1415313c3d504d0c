"""Decides for jobs that are not steered, and changes none: where would each have gone, and what would that have saved?

A job is weighed once it runs, since its app may be known only from its processes.
"""

import itertools
from collections.abc import Iterable

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.policy import Canary
from slurm_hetero.place.request import request_for
from slurm_hetero.place.shadow import shadow_decision
from slurm_hetero.scheduler.decisions import record
from slurm_hetero.scheduler.instructions import FetchRecords, Steps
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_JOBS_A_PASS = 300
_NAMING_SECONDS = 20  # for an agent to see what a job runs


class Shadow:
    def __init__(self, outbox: Outbox, view: View, canary: Canary) -> None:
        self._outbox, self._view, self._canary = outbox, view, canary
        self._due: dict[TrackedJob, None] = {}  # oldest first

    def note_started(self, started: Iterable[TrackedJob]) -> None:
        self._due |= dict.fromkeys(each for each in started if self._is_weighed(each.job))

    def is_due(self, tracked: TrackedJob) -> bool:
        return tracked in self._due

    def after_pass(self) -> None:
        for tracked in [each for each in itertools.islice(reversed(self._due), _JOBS_A_PASS) if not each.asks_store]:
            if not (self._view.jobs.has(tracked) and self._is_weighed(tracked.job)):
                del self._due[tracked]
            elif tracked.job.finished or self._is_named(tracked):
                self._outbox.run(self._weigh(tracked), "shadow")

    def _is_weighed(self, job: Job) -> bool:
        if not job.nodes or job.nodes[0] not in self._view.nodes or not (job.state is State.RUNNING or job.finished):
            return False
        if job.mark and job.mark.until:  # it was steered, perhaps before the mode changed, and that decision stands
            return False
        if self._view.draws.hold_out(job):  # that decision stands too
            return False
        left_out = job.mark is not None and not self._canary.takes(job)
        return left_out or self._view.mode_of(job.nodes[0]) == "shadow"

    def _is_named(self, tracked: TrackedJob) -> bool:
        """Or else it never will be."""
        return bool(self._view.apps.of(tracked)) or self._view.jobs.heard > (tracked.job.start or 0) + _NAMING_SECONDS

    def _weigh(self, tracked: TrackedJob) -> Steps[None]:
        job, tracked.asks_store = tracked.job, True
        try:
            report, earlier, _ = yield from FetchRecords(job, job.nodes[0]).ask()
        finally:
            tracked.asks_store = False
        apps, cluster = self._view.apps, self._view.cluster
        app = apps.of(tracked, report)
        if cluster is None or not (report or self._is_named(tracked)):
            return
        self._due.pop(tracked, None)
        if not (earlier and earlier.outcome == "shadow" and earlier.time >= (job.start or 0)):
            cluster.now = self._outbox.now
            request = request_for(job, app, cluster, apps.catalogue_devices(app))
            record(self._outbox, tracked, shadow_decision(request, cluster))
