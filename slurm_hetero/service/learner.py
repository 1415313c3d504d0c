"""Refits in a thread of its own, so that no decision waits for a fit."""

import logging
import sys
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property

from slurm_hetero.outage import Outage
from slurm_hetero.predict.accuracy import Accuracy, accuracy
from slurm_hetero.predict.experience import Experience
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.store.history import History

log = logging.getLogger(__name__)
_LOOK_SECONDS = 10  # for what another process has stored
_SWITCH_SECONDS = 0.0005  # the longest that a fit holds the interpreter while a decision wants it
_REST_PER_SECOND_OF_FIT = 9


@dataclass(frozen=True)
class Knowledge:
    predictor: Predictor = field(default_factory=Predictor)
    experience: Experience = field(default_factory=Experience)
    accuracy: Accuracy | None = None

    @cached_property
    def for_placing(self) -> Predictor:
        """The predictor is still fitted and checked while it is not used, so it can earn its way back."""
        return self.predictor.spreading() if self.accuracy and self.accuracy.worse_than_nothing else self.predictor


class Learner:
    def __init__(self, history: History, metrics: Metrics) -> None:
        self.knowledge = Knowledge()
        self._metrics = metrics
        self._summaries, self._runs = history.summaries(), history.runs()
        self._news = threading.Event()
        self._stale = False

    def start(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        threading.Thread(target=self._keep_fitting, name="learner", daemon=True).start()

    def wake(self) -> None:
        self._news.set()

    def _keep_fitting(self) -> None:
        outage = Outage(log, self._metrics.count_error)
        while True:
            self._news.clear()
            started = time.monotonic()
            with outage.of("learning", Exception):
                self._fit()
            time.sleep(_REST_PER_SECOND_OF_FIT * (time.monotonic() - started))
            self._news.wait(_LOOK_SECONDS)

    def _fit(self) -> None:
        self._stale |= self._summaries.refresh()
        self._stale |= self._runs.refresh()
        if self._stale:
            summaries, runs = self._summaries.items, self._runs.items
            experience = Experience(summaries)
            self.knowledge = Knowledge(Predictor(runs, experience.features), experience, accuracy(summaries))
            self._metrics.accuracy = self.knowledge.accuracy
            self._metrics.model_runs.set(len(runs))
            self._stale = False
