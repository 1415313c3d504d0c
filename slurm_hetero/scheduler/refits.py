"""When a fit is asked for, and what is done about one that hangs. Whatever happens, the last model goes on serving."""

import math
from collections.abc import Callable, Sequence

from slurm_hetero.model.forgetting import Forgotten, is_dropped
from slurm_hetero.model.run import Run
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.scheduler.instructions import EndFit, Fit, Steps
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox

_LOOK_SECONDS = 10  # for what another process has stored
_REST_PER_SECOND_OF_FIT = 9
_LONGEST_REST_FOR_UPDATES = 30.0
_FIRST_TIMEOUT_SECONDS = 600.0  # the first fit reads all that is stored
_SHORTEST_TIMEOUT_SECONDS, _LONGEST_TIMEOUT_SECONDS = 60.0, 3600.0
_TIMEOUT_PER_SECOND_OF_FIT = 10  # the fitter yields to all other work


class Refits:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self.knowledge = outbox, Knowledge()
        self._fitted, self._hidden = self.knowledge, dict[str, float]()  # the apps that it has yet to forget
        self._timeout, self._longest_fit = _FIRST_TIMEOUT_SECONDS, 0.0
        self._fits_from = self._rests_until = self._next_look = -math.inf
        self._fitting = self.has_fitted = False

    def note_evidence(self) -> None:
        self._next_look = -math.inf

    def forget_apps(self, forgotten: Forgotten) -> None:
        """At once, since a fit can be minutes away."""
        known = self.knowledge.forgotten
        if news := {app: time for app, time in forgotten.items() if not is_dropped(known, app, time)}:
            self._hidden |= news
            self.knowledge = self._fitted.without(self._hidden)
            self.note_evidence()

    def forget_times(self) -> None:
        self._fits_from = self._rests_until = self._next_look = -math.inf

    def ask_if_due(self, running: Callable[[], Sequence[Run]]) -> None:
        if not self._fitting and self._outbox.now >= max(self._rests_until, self._next_look):
            self._outbox.run(self._refit(running), "learning")

    def _refit(self, running: Callable[[], Sequence[Run]]) -> Steps[None]:
        asked, hidden_then = self._outbox.now, dict(self._hidden)
        question = Fit(running(), may_fit=asked >= self._fits_from, timeout=self._timeout)
        self._fitting, self._next_look = True, asked + _LOOK_SECONDS
        try:
            knowledge, seconds = yield from question.ask()
        except NoAnswer:
            if self._outbox.now >= asked + self._timeout:  # the next gets longer, in case it was only slow
                self._timeout = min(_LONGEST_TIMEOUT_SECONDS, 2 * self._timeout)
                self._outbox.put(EndFit())
            self._rests_until = self._outbox.now + 1
            raise
        finally:
            self._fitting = False
        self.has_fitted = True
        self._rests_until = self._outbox.now + _REST_PER_SECOND_OF_FIT * seconds
        if question.may_fit:  # news must not wait out the rest after a long fit
            self._fits_from = self._rests_until
            self._rests_until = min(self._fits_from, self._outbox.now + _LONGEST_REST_FOR_UPDATES)
        self._longest_fit = max(self._longest_fit, seconds)
        self._timeout = max(_SHORTEST_TIMEOUT_SECONDS, _TIMEOUT_PER_SECOND_OF_FIT * self._longest_fit)
        if knowledge:
            left_out = {**hidden_then, **knowledge.forgotten}
            self._hidden = {app: time for app, time in self._hidden.items() if not is_dropped(left_out, app, time)}
            self._fitted, self.knowledge = knowledge, knowledge.without(self._hidden)
