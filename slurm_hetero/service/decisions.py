"""Stores and counts decisions. A waiting job is decided at every pass, so only a change is news."""

import logging
import re
from collections.abc import Container

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.device import kind_of
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.store.history import History

log = logging.getLogger(__name__)
REFUSED = "Slurm refused the change, so it chooses by itself"


class Decisions:
    def __init__(self, history: History, metrics: Metrics) -> None:
        self._history, self._metrics = history, metrics
        self._last: dict[str, tuple[str, ...]] = {}
        self._unsaved: dict[str, Decision] = {}

    def observe_seconds(self, seconds: float) -> None:
        self._metrics.decision_seconds.observe(seconds)

    def record(self, decision: Decision) -> None:
        chosen = decision.chosen if decision.outcome != "left" else None
        gist = (decision.outcome, decision.why, *((chosen.node, chosen.device) if chosen else ()))
        if self._last.get(decision.job) != gist:
            self._last[decision.job] = gist
            self._unsaved[decision.job] = decision
            self._metrics.decisions.labels(decision.outcome, kind_of(chosen.device) if chosen else "").inc()
            if decision.outcome == "failed_open":
                self._metrics.fail_opens.labels("refused" if decision.why == REFUSED else "no_state").inc()
            log.info("job %s: %s", decision.job, ", ".join(gist))

    def has(self, job: str) -> bool:
        return job in self._last

    def save(self) -> None:
        """Called after a pass, so that a slow Redis holds up no job."""
        if self._unsaved:
            self._history.put_decisions(self._unsaved.values())
            self._unsaved.clear()

    def forget_all_but(self, alive: Container[int]) -> None:
        self._last = {name: gist for name, gist in self._last.items() if int(re.split("[_+]", name)[0]) in alive}
        self._unsaved = {name: decision for name, decision in self._unsaved.items() if name in self._last}
