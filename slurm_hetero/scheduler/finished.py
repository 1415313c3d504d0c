"""Has each finished job, marked or not, stored as a summary and runs. A job is kept until the store has taken it."""

import itertools

from slurm_hetero.model.forgetting import ran_old_code
from slurm_hetero.model.node import Node
from slurm_hetero.model.run import UNKNOWN_APP, JobSummary, Submitted
from slurm_hetero.model.sample import JobReport
from slurm_hetero.place.host import shares_device
from slurm_hetero.predict.attempts import attempt_of
from slurm_hetero.predict.runs import Finished, summarise
from slurm_hetero.predict.saving import saved_seconds
from slurm_hetero.scheduler.added_wait import harm_to
from slurm_hetero.scheduler.holdout import drawn
from slurm_hetero.scheduler.instructions import FetchRecords, Records, Steps, StoreFinished
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.refits import Refits
from slurm_hetero.scheduler.shadow import Shadow
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_REPORT_WAIT_SECONDS = 30
_AT_ONCE = 200


class FinishedJobs:
    def __init__(self, outbox: Outbox, view: View, refits: Refits, shadow: Shadow) -> None:
        self._outbox, self._view, self._refits, self._shadow = outbox, view, refits, shadow

    def after_pass(self) -> None:
        first = itertools.islice((each for each in self._view.jobs.unstored if not self._shadow.is_due(each)), _AT_ONCE)
        ready = [each for each in first if not each.asks_store]
        self._view.apps.fetch(ready)
        for tracked in ready:
            self._outbox.run(self._store_or_keep(tracked), "history")

    def _store_or_keep(self, tracked: TrackedJob) -> Steps[None]:
        tracked.asks_store, is_done = True, True  # a fault of our own would only come again
        try:
            is_done = yield from self._store(tracked)
        except NoAnswer:
            is_done = False
            raise
        finally:
            tracked.asks_store = False
            if is_done:
                self._view.jobs.note_stored(tracked)

    def _store(self, tracked: TrackedJob) -> Steps[bool]:
        """False if its agent's report may yet come."""
        job, view, asked = tracked.job, self._view, self._outbox.now
        if (node := view.nodes.get(job.home_node or "")) is None:
            return True
        records = yield from FetchRecords(job, node.name).ask()
        if records.report is None and node.name in view.readings and asked < (job.end or 0) + _REPORT_WAIT_SECONDS:
            return False
        report = records.report or JobReport()
        neighbours = {key: view.jobs.with_raw_id(key) for key in report.neighbours}
        yield from view.apps.wait_for_scripts([tracked, *filter(None, neighbours.values())])
        knowledge = self._refits.knowledge
        summary, runs = summarise(self._gather(tracked, node, records, neighbours), knowledge.predictor)
        script, command = view.apps.correction(tracked, report)
        more = {"id": job.id, "harm": harm_to(tracked), "script": script, "command": command}
        saved = saved_seconds(summary, records.decision, knowledge.for_showing(summary.app, job.user))
        last = {"saved_seconds": saved, "submitted": Submitted.of(job), "drawn": drawn(view, tracked, node)}
        summary = summary.model_copy(update=more | last)
        # An interactive job lasts for as long as a person sits at it.
        if not job.batch or ran_old_code(knowledge.forgotten, summary.app, job.start):
            summary, runs = summary.model_copy(update={"forgotten": True}), []
        if records.decision and records.decision.time >= (job.start or 0):
            summary = summary.model_copy(update={"saving": records.decision.saving})
        if job.batch:
            view.losses.note_ended(job.user, summary.app, attempt_of(summary))
        yield from StoreFinished(job.id, summary, runs).ask()
        self._refits.note_evidence()
        return True

    def _gather(
        self, tracked: TrackedJob, node: Node, records: Records, neighbours: dict[int, TrackedJob | None]
    ) -> Finished:
        apps, known_gpus, report = self._view.apps, self._view.gpus.known, records.report or JobReport()
        job, app = tracked.job, apps.of(tracked, report)
        gpus = known_gpus(job.raw_id, node, job)
        device, names = node.device_for(job.request, gpus), {}
        for key, neighbour in neighbours.items():
            stored = records.neighbours.get(key)
            if isinstance(stored, JobSummary):
                name, start = stored.app, stored.start
            else:
                name, start = (apps.of(neighbour, stored), neighbour.job.start) if neighbour else (None, None)
            is_forgotten = ran_old_code(self._refits.knowledge.forgotten, name, start)
            names[key] = UNKNOWN_APP if is_forgotten or not name else name
        on_device = {
            key
            for key, each in neighbours.items()
            if shares_device(device, gpus, known_gpus(key, node, each.job if each else None))
        }
        is_owners_word = app == f"{job.user}/{tracked.submission.given_app}"
        return Finished(job, node, device, app, is_owners_word, report, names, on_device)
