"""Predictions are made on a log scale, where errors are about even on both sides."""

import math
from dataclasses import dataclass
from typing import NamedTuple

Z90 = 1.645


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

    def plain(self) -> Estimate:
        value, low, high = (self.centre + side * self.reach for side in (0, -1, 1))
        return Estimate(*(math.exp(max(-700.0, min(700.0, each))) for each in (value, low, high)))
