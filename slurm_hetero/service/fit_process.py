"""Answers `Fit` through a process of its own: in a thread, a fit would hold up every decision."""

from collections.abc import Sequence

from slurm_hetero.model.base import HeteroError
from slurm_hetero.outage import Outage
from slurm_hetero.predict.comparison import Comparison
from slurm_hetero.scheduler.instructions import Fit, Fitted
from slurm_hetero.service.workers import Post, WorkQueue, answer
from slurm_hetero.worker_process import WorkerProcess


class FitProcess:
    def __init__(self, redis_url: str, keep_seconds: float, outage: Outage, post: Post) -> None:
        self._arguments, self._post = (redis_url, keep_seconds), post
        self.comparison: Comparison | None = None  # that process reads every summary in any case
        self._process = WorkerProcess("slurm_hetero.service.fitter")
        self._queue = WorkQueue("fitter", self._work, outage)

    def ask(self, question: Fit) -> None:
        self._queue.put(question)

    def kill(self) -> None:
        self._process.kill()

    def _work(self, questions: Sequence[Fit]) -> None:
        self._post(answer(questions[0], lambda: self._fit(questions[0])))

    def _fit(self, question: Fit) -> Fitted:
        try:
            fitted: Fitted | HeteroError = self._process.call(
                "fit", *self._arguments, question.running, question.may_fit
            )
            self.comparison = self._process.call("comparison", *self._arguments)
        except ChildProcessError as error:
            raise HeteroError(f"the fitting process {error}. It will be started again") from error
        if isinstance(fitted, HeteroError):
            raise fitted
        return fitted
