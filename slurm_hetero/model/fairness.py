"""How evenly slowdown falls on a group of jobs. 1 is even."""

import bisect
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple


def fairness(slowdowns: Sequence[float]) -> float:
    return min(slowdowns) / max(slowdowns)


def jain_index(slowdowns: Sequence[float]) -> float:
    speeds = [1 / slowdown for slowdown in slowdowns]
    return sum(speeds) ** 2 / (len(speeds) * sum(speed**2 for speed in speeds))


class Span(NamedTuple):
    start: float
    end: float
    slowdown: float


def fairness_over_time(jobs: Iterable[Span]) -> tuple[float, float]:
    """The mean fairness among the jobs that run at once, and the time for which several do."""
    events = sorted(
        each for start, end, slowdown in jobs if end > start for each in ((start, 1, slowdown), (end, 0, slowdown))
    )
    running: list[float] = []
    total = shared = 0.0
    for (now, starts, slowdown), (following, _, _) in pairwise(events):
        bisect.insort(running, slowdown) if starts else running.remove(slowdown)
        if len(running) > 1:
            total, shared = total + (following - now) * running[0] / running[-1], shared + following - now
    return total / shared if shared else 1.0, shared
