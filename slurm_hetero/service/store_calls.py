"""Answers the scheduler's questions for the store, and saves its decisions, all in the order given."""

import contextlib
from collections.abc import Sequence
from functools import partial

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.sample import JobReport
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.instructions import FetchRecords, Records, StoreFinished
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.workers import Post, WorkQueue, answer
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore

_MOST_UNSAVED = 20_000  # decisions, through an outage
_AT_ONCE = 500
_Item = Decision | FetchRecords | StoreFinished | None


class StoreCalls:
    def __init__(self, live: LiveStore, history: History, metrics: Metrics, outage: Outage, post: Post) -> None:
        self._live, self._history, self._metrics, self._outage, self._post = live, history, metrics, outage, post
        self._unsaved: dict[str, Decision] = {}
        self._queue = WorkQueue[_Item]("store", self._work, outage, batch=_AT_ONCE)

    def put(self, item: Decision | FetchRecords | StoreFinished) -> None:
        self._queue.put(item)

    def save_again(self) -> None:
        """Call it when Redis has answered."""
        if self._unsaved:
            self._queue.put(None)

    def _work(self, items: Sequence[_Item]) -> None:
        for decision in (each for each in items if isinstance(each, Decision)):
            if len(self._unsaved) < _MOST_UNSAVED:
                self._unsaved[decision.job] = decision
        with self._outage.of("decisions", StoreError) if self._unsaved else contextlib.nullcontext():
            while some := list(self._unsaved.values())[:_AT_ONCE]:
                self._history.put_decisions(some)
                for decision in some:
                    del self._unsaved[decision.job]
        for item in items:
            if isinstance(item, FetchRecords):
                self._post(answer(item, partial(self._records, item)))
            elif isinstance(item, StoreFinished):
                self._post(answer(item, partial(self._store, item)))

    def _records(self, question: FetchRecords) -> Records:
        """Older records than the job are of earlier jobs with the same ids."""
        job, node = question.job, question.node
        since = job.start or 0
        report, decision = self._live.report(node, job.raw_id, since), self._history.decision(job.id)
        neighbours: dict[int, JobSummary | JobReport] = {}
        for key in report.neighbours if report else ():
            summary = self._history.summary(key)
            if found := summary if summary and summary.end >= since else self._live.report(node, key, since):
                neighbours[key] = found
        return Records(report, decision if decision and job.predates(decision.time) else None, neighbours)

    def _store(self, question: StoreFinished) -> bool:
        if is_new := self._history.add_finished(question.summary, question.runs, question.job):
            self._metrics.count_finished(question.summary, question.runs)
        return is_new
