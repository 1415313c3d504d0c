"""Compares two conditions, such as two kinds of node, on pairs of like jobs.

An app's jobs change in size from day to day, and a batch of them tends to land in one place. Means would take that for
an effect of the place. So a job is compared only with the next like job, if that one had the other condition.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from slurm_hetero.survey.history import Flags, Floats, History, Integers

FEWEST_PAIRS = 8
LEAST_RATIO = 1.05
_LONGEST_GAP_SECONDS = 7 * 86400
LEAST_SPREAD = 0.02  # times come in whole seconds, so equal ones are no proof of precision
CHANCE = 0.05


class Ratio(NamedTuple):
    """Of two times, with its 95% interval."""

    value: float
    low: float
    high: float
    pairs: int
    chance: float  # of so large a difference, were there none

    def inverse(self) -> "Ratio":
        return self._replace(value=1 / self.value, low=1 / self.high, high=1 / self.low)


def groups(history: History, jobs: Integers, *keys: Integers, series: Integers) -> Iterator[Integers]:
    """The jobs with equal keys, if they are enough. Each group is in order of series, and then of submission."""
    jobs = jobs[np.lexsort([column[jobs] for column in (history.submit, series, *reversed(keys))])]
    edges = np.flatnonzero(np.any([np.diff(key[jobs]) for key in keys], axis=0)) + 1
    edges = np.concatenate([[0], edges, [len(jobs)]])
    for index in np.flatnonzero(np.diff(edges) >= 2 * FEWEST_PAIRS):
        yield jobs[edges[index] : edges[index + 1]]


def firsts_of_pairs(history: History, jobs: Integers, series: Integers, condition: Integers | Flags) -> Integers:
    """The places in `jobs` at which the next like job had another condition. No job is in two pairs."""
    is_near = (np.diff(series[jobs]) == 0) & (np.diff(history.submit[jobs]) <= _LONGEST_GAP_SECONDS)
    changes = np.flatnonzero(is_near & (condition[1:] != condition[:-1]))
    starts_a_run = np.diff(changes, prepend=-2) > 1
    firsts: Integers = changes[(changes - np.maximum.accumulate(np.where(starts_a_run, changes, 0))) % 2 == 0]
    return firsts


def log_ratios(history: History, jobs: Integers, series: Integers, has_it: Flags) -> Floats:
    """For each pair, the time with the condition over that without."""
    first = firsts_of_pairs(history, jobs, series, has_it)
    steps: Floats = np.diff(np.log(history.seconds[jobs]))[first]
    return np.where(has_it[first], -steps, steps)


def ratio_of(logs: Floats) -> Ratio | None:
    if (count := len(logs)) < FEWEST_PAIRS:
        return None
    mean, error = float(logs.mean()), max(LEAST_SPREAD, float(logs.std(ddof=1))) / math.sqrt(count)
    reach = error * special.stdtrit(count - 1, 1 - CHANCE / 2)
    chance = 2 * special.stdtr(count - 1, -abs(mean) / error)
    return Ratio(math.exp(mean), math.exp(mean - reach), math.exp(mean + reach), count, chance)


def which_are_sure(ratios: Sequence[Ratio]) -> list[bool]:
    """Of many comparisons, some differ by chance. This keeps those to one in twenty of the ones that it calls sure."""
    chances = stats.false_discovery_control([each.chance for each in ratios])
    large = (max(each.value, 1 / each.value) >= LEAST_RATIO for each in ratios)
    return [bool(is_large and chance <= CHANCE) for is_large, chance in zip(large, chances, strict=True)]
