"""Keeps the comparison of placed and held-out jobs up to date, for the metrics."""

import math
import time

from slurm_hetero.predict.comparison import Comparison, Entrants, compare

_MOST_SUBMISSIONS = 200_000  # the newest, which bounds the memory
_REST_PER_SUBMISSION = 0.003  # seconds: about a thousand times what each takes


class Comparing:
    def __init__(self, keep_seconds: float) -> None:
        self.entrants, self._keep_seconds = Entrants(), keep_seconds
        self._latest: Comparison | None = None
        self._due = -math.inf

    def latest(self) -> Comparison | None:
        """None while no job has been drawn."""
        if time.monotonic() >= self._due:
            self.entrants.keep(time.time() - self._keep_seconds, _MOST_SUBMISSIONS)
            self._latest = compare(self.entrants.all) if self.entrants.all else None
            self._due = time.monotonic() + _REST_PER_SUBMISSION * len(self.entrants.all)
        return self._latest
