"""A figure with its 95% range."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from slurm_hetero.survey.history import Floats
from slurm_hetero.survey.pairs import CHANCE

NORMAL_REACH = float(-special.ndtri(CHANCE / 2))


class Range(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def exactly(cls, value: float) -> "Range":
        return cls(value, value, value)

    def onto(self, start: float, factor: float = 1, least: float = -math.inf) -> "Range":
        """Scaled by `factor`, and added to `start`."""
        value, *ends = (max(least, start + factor * each) for each in self)
        return Range(value, min(ends), max(ends))


def change(changes: Floats, per: Floats, covered: float, least_error: float, common_error: float = 0) -> Range:
    """From replays of samples: the change for each unit of `per`. The errors are those of the sum of the changes.

    The site's own history is one more throw of the dice, whose share of the noise is that which the samples `covered`.
    """
    count, total = len(per), max(float(per.sum()), 1e-9)
    value = float(changes.sum()) / total
    noise = max(least_error, float(np.std(changes - value * per, ddof=1)) * math.sqrt(count)) * math.sqrt(1 + covered)
    reach = math.hypot(special.stdtrit(count - 1, 1 - CHANCE / 2) * noise, NORMAL_REACH * common_error) / total
    return Range(value, value - reach, value + reach)
