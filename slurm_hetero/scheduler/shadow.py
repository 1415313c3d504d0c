"""Decides for jobs that are not steered, and changes none: where would each have gone, and what would that have saved?

A job is weighed once it runs, since its app may be known only from its processes.
"""

import itertools
from collections.abc import Iterable

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.policy import Canary
from slurm_hetero.place.request import request_for
from slurm_hetero.place.shadow import shadow_decision
from slurm_hetero.scheduler.decisions import Decisions
from slurm_hetero.scheduler.instructions import FetchRecords, Steps
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.view import View

_JOBS_A_PASS = 300
_NAMING_SECONDS = 20  # for an agent to see what a job runs


class Shadow:
    def __init__(self, outbox: Outbox, view: View, decisions: Decisions, canary: Canary) -> None:
        self._outbox, self._view, self._decisions, self._canary = outbox, view, decisions, canary
        self._due: dict[int, None] = {}  # raw ids, oldest first
        self._in_hand: set[int] = set()

    def note_started(self, jobs: Iterable[Job]) -> None:
        self._due |= dict.fromkeys(job.raw_id for job in jobs if self._is_weighed(job))

    def is_due(self, job: Job) -> bool:
        return job.raw_id in self._due

    def after_pass(self) -> None:
        jobs, newest = self._view.jobs.by_raw_id, (key for key in reversed(self._due) if key not in self._in_hand)
        for raw_id in list(itertools.islice(newest, max(0, _JOBS_A_PASS - len(self._in_hand)))):
            job = jobs.get(raw_id)
            if job is None or not self._is_weighed(job):
                del self._due[raw_id]
            elif job.finished or self._is_named(job):
                self._in_hand.add(raw_id)
                self._outbox.run(self._weigh(job), "shadow")

    def _is_weighed(self, job: Job) -> bool:
        if not job.nodes or job.nodes[0] not in self._view.nodes or not (job.state is State.RUNNING or job.finished):
            return False
        if job.mark and job.mark.until:  # it was steered, perhaps before the mode changed, and that decision stands
            return False
        left_out = job.mark is not None and not self._canary.takes(job)
        return left_out or self._view.mode_of(job.nodes[0]) == "shadow"

    def _is_named(self, job: Job) -> bool:
        """Or else it never will be."""
        return bool(self._view.apps.of(job)) or self._view.polled > (job.start or 0) + _NAMING_SECONDS

    def _weigh(self, job: Job) -> Steps[None]:
        try:
            report, earlier, _ = yield from FetchRecords(job, job.nodes[0]).ask()
        finally:
            self._in_hand.discard(job.raw_id)
        apps, cluster = self._view.apps, self._view.cluster
        app = apps.of(job, report)
        if cluster is None or not (report or self._is_named(job)):
            return
        self._due.pop(job.raw_id, None)
        if not (earlier and earlier.outcome == "shadow" and earlier.time >= (job.start or 0)):
            cluster.now = self._outbox.now
            self._decisions.record(
                shadow_decision(request_for(job, app, cluster, apps.catalogue_devices(app)), cluster)
            )
