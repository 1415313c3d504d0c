"""How each app's time differs between kinds of node."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slurm_hetero.survey.history import History, Integers
from slurm_hetero.survey.pairs import FEWEST_PAIRS, Ratio, groups, log_ratios, ratio_of, which_are_sure

_MOST_KINDS = 8  # of one app: those that it ran on most


class Difference(NamedTuple):
    app: int
    route: int | None  # None if the jobs' requests differed, so that their owner chose the kind
    unit: int
    slower: int
    faster: int
    ratio: Ratio
    hours: float  # of the jobs that it was found from
    sure: bool = False


def differences(history: History) -> list[Difference]:
    found = list(_compare(history, by_route=True))
    known = {(each.app, frozenset((each.slower, each.faster))) for each in found}
    others = _compare(history, by_route=False)
    found += [each for each in others if (each.app, frozenset((each.slower, each.faster))) not in known]
    sure = which_are_sure([each.ratio for each in found])
    return [each._replace(sure=is_sure) for each, is_sure in zip(found, sure, strict=True)]


def _compare(history: History, by_route: bool) -> Iterator[Difference]:
    keys = (history.app, history.unit, history.route) if by_route else (history.app, history.unit)
    hours = history.hours
    for jobs in groups(history, np.flatnonzero(history.timed), *keys, series=history.size):
        kinds, first = history.kind[jobs], jobs[0]
        who = int(history.app[first]), int(history.route[first]) if by_route else None, int(history.unit[first])
        for one, other in itertools.combinations(_usual(kinds), 2):
            both = jobs[(kinds == one) | (kinds == other)]
            if ratio := ratio_of(log_ratios(history, both, history.size, history.kind[both] == one)):
                found = (one, other, ratio) if ratio.value >= 1 else (other, one, ratio.inverse())
                yield Difference(*who, *found, float(hours[both].sum()))


def _usual(kinds: Integers) -> list[int]:
    counts = np.bincount(kinds)
    return [int(kind) for kind in np.argsort(-counts, kind="stable")[:_MOST_KINDS] if counts[kind] >= FEWEST_PAIRS]
