"""How evenly slowdown falls on a group of jobs. 1 is even."""

from collections.abc import Sequence


def fairness(slowdowns: Sequence[float]) -> float:
    return min(slowdowns) / max(slowdowns)


def jain_index(slowdowns: Sequence[float]) -> float:
    speeds = [1 / slowdown for slowdown in slowdowns]
    return sum(speeds) ** 2 / (len(speeds) * sum(speed**2 for speed in speeds))
