"""What Redis holds at a site, and the learner that reads it."""

from collections.abc import Callable, Iterable

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.holdout import Holdout
from slurm_hetero.model.outlook import Channel, Notice, Trouble
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sample import JobReport, NodeSample
from slurm_hetero.model.trust import Trust
from slurm_hetero.predict.learner import Learner
from slurm_hetero.scheduler.instructions import FetchRecords, Records, StoreFinished
from slurm_hetero.simulate.timeline import Timeline


class SimulatedStore:
    def __init__(self, timeline: Timeline, keep_seconds: float) -> None:
        self._timeline, self.learner = timeline, Learner(keep_seconds)
        self.samples: dict[str, NodeSample] = {}
        self.new_samples: dict[str, NodeSample] = {}  # since the service last read them
        self.policies: dict[str, NodePolicy] = {}
        self.holdout = Holdout(key="simulated")
        self.decisions: dict[str, Decision] = {}
        self.summaries: dict[int, JobSummary] = {}
        self.notices: dict[tuple[int, int | None, Trouble, Channel], Notice] = {}  # that have been sent
        self._reports: dict[tuple[str, int], JobReport] = {}
        self.on_news: Callable[[], None] = lambda: None  # a sample must be read though Slurm shows no change

    def put_sample(self, node: str, sample: NodeSample) -> None:
        self.samples[node] = self.new_samples[node] = sample

    def put_report(self, node: str, raw_id: int, report: JobReport) -> None:
        self._reports[node, raw_id] = report

    def import_runs(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self.learner.add_run(self._timeline.now, run, Trust.VOUCHED)

    def records(self, question: FetchRecords) -> Records:
        job, node = question.job, question.node
        report = self._reports.get((node, job.raw_id))
        keys = report.neighbours if report else ()
        neighbours = {
            key: found for key in keys if (found := self.summaries.get(key) or self._reports.get((node, key)))
        }
        return Records(report, self.decisions.get(job.id), neighbours)

    def add_finished(self, question: StoreFinished) -> bool:
        summary, now = question.summary, self._timeline.now
        if summary.job in self.summaries and self.summaries[summary.job].end == summary.end:
            return False
        self.summaries[summary.job] = summary
        self.learner.add_summary(now, summary.for_learning())
        for run in question.runs:
            self.learner.add_run(now, run, Trust.OBSERVED)
        return True
