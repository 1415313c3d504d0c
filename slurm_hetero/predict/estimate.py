"""Predictions are made on a log scale, where errors are about even on both sides."""

import math
from dataclasses import dataclass
from typing import NamedTuple

Z90 = 1.645
_MOST_SPEED_UP = 0.45  # a log: by this much at most may a neighbour that was not known to do so speed a job up


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its 90% interval."""

    value: float
    low: float
    high: float


class LogEstimate(NamedTuple):
    centre: float
    reach: float  # half the width of the 90% interval

    def times(self, other: "LogEstimate") -> "LogEstimate":
        return LogEstimate(self.centre + other.centre, math.hypot(self.reach, other.reach))

    def slowed(self, slowdown: "LogEstimate") -> Estimate:
        """A slowdown can be far above 1, and not far below. So a wide interval keeps its width, and leans upward."""
        lowest = min(0.0, slowdown.centre) - _MOST_SPEED_UP
        return self.times(slowdown).plain(max(0.0, lowest - slowdown.centre + slowdown.reach))

    def plain(self, lean: float = 0.0) -> Estimate:
        value, low, high = self.centre, self.centre - self.reach + lean, self.centre + self.reach + lean
        return Estimate(*(math.exp(max(-700.0, min(700.0, each))) for each in (value, low, high)))
