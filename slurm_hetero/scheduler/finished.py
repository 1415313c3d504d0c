"""Has each finished job, marked or not, stored as a summary and runs. A job is kept until the store has taken it."""

import itertools
from collections.abc import Callable, Iterable

from slurm_hetero.model.forgetting import ran_old_code
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Node
from slurm_hetero.model.run import UNKNOWN_APP, JobSummary
from slurm_hetero.model.sample import JobReport
from slurm_hetero.place.host import shares_device
from slurm_hetero.predict.runs import Finished, summarise
from slurm_hetero.predict.saving import saved_seconds
from slurm_hetero.scheduler.added_wait import AddedWait
from slurm_hetero.scheduler.instructions import FetchRecords, Records, Steps, StoreFinished
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.refits import Refits
from slurm_hetero.scheduler.view import View

_REPORT_WAIT_SECONDS = 30
_JOBS_AT_ONCE = 200
_MOST_KEPT = 100_000  # through an outage


class FinishedJobs:
    def __init__(
        self, outbox: Outbox, view: View, refits: Refits, added_wait: AddedWait, awaits_shadow: Callable[[Job], bool]
    ) -> None:
        self._outbox, self._view, self._refits, self._awaits_shadow = outbox, view, refits, awaits_shadow
        self._added_wait = added_wait
        self._due: dict[tuple[int, int | None], Job] = {}  # an id ends twice after a requeue
        self._in_hand: dict[tuple[int, int | None], Job] = {}

    def note_finished(self, jobs: Iterable[Job]) -> None:
        for job in sorted(jobs, key=lambda job: job.end or 0):
            if job.batch_node in self._view.nodes and len(self._due) < _MOST_KEPT:
                self._due[job.raw_id, job.end] = job

    def unstored(self) -> Iterable[Job]:
        return itertools.chain(self._due.values(), self._in_hand.values())

    def after_pass(self) -> None:
        ready = (key for key, job in self._due.items() if not self._awaits_shadow(job))
        keys = list(itertools.islice(ready, max(0, _JOBS_AT_ONCE - len(self._in_hand))))
        self._view.apps.fetch(self._due[key] for key in keys)
        for key in keys:
            job = self._in_hand[key] = self._due.pop(key)
            self._outbox.run(self._store_or_keep(job), "history")

    def _store_or_keep(self, job: Job) -> Steps[None]:
        key = job.raw_id, job.end
        try:
            if not (yield from self._store(job)):
                self._due[key] = job
        except NoAnswer:
            self._due[key] = job
            raise
        finally:
            self._in_hand.pop(key, None)

    def _store(self, job: Job) -> Steps[bool]:
        """False if its agent's report may yet come."""
        view, asked = self._view, self._outbox.now
        if (node := view.nodes.get(job.batch_node or "")) is None:
            return True
        records = yield from FetchRecords(job, node.name).ask()
        if records.report is None and node.name in view.readings and asked < (job.end or 0) + _REPORT_WAIT_SECONDS:
            return False
        report = records.report or JobReport()
        neighbours = {key: view.jobs.by_raw_id.get(key) for key in report.neighbours}
        yield from view.apps.wait_for_scripts([job, *filter(None, neighbours.values())])
        knowledge = self._refits.knowledge
        summary, runs = summarise(self._gather(job, node, records, neighbours), knowledge.predictor)
        script, command = view.apps.correction(job, report)
        more = {"id": job.id, "harm": self._added_wait.harm_to(job), "script": script, "command": command}
        saved = saved_seconds(summary, records.decision, knowledge.for_showing(summary.app, job.user))
        summary = summary.model_copy(update=more | {"saved_seconds": saved})
        if ran_old_code(knowledge.forgotten, summary.app, job.start):
            summary, runs = summary.model_copy(update={"forgotten": True}), []
        if records.decision and records.decision.time >= (job.start or 0):
            summary = summary.model_copy(update={"saving": records.decision.saving})
        yield from StoreFinished(job.id, summary, runs).ask()
        self._refits.note_evidence()
        return True

    def _gather(self, job: Job, node: Node, records: Records, neighbours: dict[int, Job | None]) -> Finished:
        apps, known_gpus, report = self._view.apps, self._view.gpus.known, records.report or JobReport()
        gpus, app = known_gpus(job.raw_id, node, job), apps.of(job, report)
        device, names = node.device_for(job.request, gpus), {}
        for key, neighbour in neighbours.items():
            stored = records.neighbours.get(key)
            if isinstance(stored, JobSummary):
                name, start = stored.app, stored.start
            else:
                name, start = (apps.of(neighbour, stored), neighbour.start) if neighbour else (None, None)
            is_forgotten = ran_old_code(self._refits.knowledge.forgotten, name, start)
            names[key] = UNKNOWN_APP if is_forgotten or not name else name
        on_device = {
            key for key, each in neighbours.items() if shares_device(device, gpus, known_gpus(key, node, each))
        }
        return Finished(job, node, device, app, apps.is_claimed(job, app), report, names, on_device)
