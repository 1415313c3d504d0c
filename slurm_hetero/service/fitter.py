"""What runs in the fitting process."""

import functools
import os
import time
from collections.abc import Sequence

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.run import Run
from slurm_hetero.predict.comparison import Comparison
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.learner import Learner
from slurm_hetero.scheduler.instructions import Fitted
from slurm_hetero.service.comparing import Comparing
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.history import History, trust_of


class Fitter:
    def __init__(self, history: History, keep_seconds: float) -> None:
        self._summaries, self._runs, self._traits = history.summaries(), history.runs(), history.all_traits()
        self._forgotten, self._learner = history.forgotten(), Learner(keep_seconds)
        self.comparing = Comparing(keep_seconds)
        self._warm_start = history.warm_start()

    def refit(self, running: Sequence[Run] = (), may_fit: bool = True) -> Knowledge | None:
        for summary in self._summaries.read_on():
            self._learner.add_summary(summary.stored, summary.item)
            self.comparing.entrants.add(summary.item)
        for run in self._runs.read_on():
            self._learner.add_run(run.stored, run.item, trust_of(run))
        for traits in self._traits.read_on():
            self._learner.add_traits(traits.stored, traits.item)
        if warm := self._warm_start.news():
            self._learner.start_from(warm)
        self._learner.forget(self._forgotten.news())
        return self._learner.refit(time.time(), running, may_fit)


@functools.cache
def _fitter(url: str, keep_seconds: float) -> Fitter:
    os.nice(5)
    return Fitter(History(Connection(url), keep_seconds), keep_seconds)


def comparison(url: str, keep_seconds: float) -> Comparison | None:
    return _fitter(url, keep_seconds).comparing.latest()


def fit(url: str, keep_seconds: float, running: Sequence[Run], may_fit: bool) -> Fitted | HeteroError:
    fitter, started = _fitter(url, keep_seconds), time.process_time()
    try:
        return Fitted(fitter.refit(running, may_fit), time.process_time() - started)
    except HeteroError as error:
        return error
