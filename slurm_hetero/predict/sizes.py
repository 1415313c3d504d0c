"""How much of a job's time its size explains: --hetero-size if it has one, and otherwise its time limit."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_hetero.model.run import WALL, Run

Points = Sequence[tuple[float, float]]  # the logs of a size and of a time, from jobs that are otherwise alike
_PRIOR_SQUARES = 2.0  # what it counts as, that time is in proportion to --hetero-size
_PRIOR_SPREAD, _PRIOR_JOBS = 0.3, 2  # of times about a law
_BEYOND = math.log(2)  # how far a limit is followed past those that the app has had


class Law(NamedTuple):
    """time ∝ size ^ power"""

    usual: float  # the log of a size
    power: float
    low: float = -math.inf
    high: float = math.inf

    def excess(self, size: float) -> float:
        """The log of such a job's time over that of the usual job."""
        return max(-20.0, min(20.0, self.power * (max(self.low, min(self.high, math.log(size))) - self.usual)))


Laws = Mapping[tuple[int | None, str, bool], Law]  # by owner, app, and whether it is by --hetero-size


def laws_of(runs: Iterable[Run]) -> Laws:
    points: dict[tuple[int | None, str, bool], dict[object, list[tuple[float, float]]]] = defaultdict(dict)
    for run in runs:
        if run.source == WALL and (size := run.size or run.limit):
            alike = points[run.owner, run.app, run.size is not None].setdefault((run.device, run.cores, run.gpus), [])
            alike.append((math.log(size), math.log(run.seconds)))
    return {key: (_by_size if key[2] else by_limit)([*own.values()]) for key, own in points.items()}


def excess_of(laws: Laws, owner: int | None, app: str, size: float | None, limit: float | None) -> float:
    law, amount = laws.get((owner, app, size is not None)), size or limit
    return law.excess(amount) if law and amount else 0.0


def by_limit(groups: Sequence[Points]) -> Law:
    """Most limits are habits, so one explains nothing until the app's own times clearly follow it."""
    limits = [limit for points in groups for limit, _ in points]
    squares, products, time_squares = _sums(groups) if min(limits) < max(limits) else (0.0, 0.0, 0.0)
    if squares < 1e-9 or products <= 0:
        return Law(limits[0], 0.0)
    explained = products**2 / squares
    noise = (time_squares - explained + _PRIOR_JOBS * _PRIOR_SPREAD**2) / (len(limits) - len(groups) - 1 + _PRIOR_JOBS)
    power = min(1.0, products / squares * max(0.0, 1 - 2 * noise / explained))
    return Law(statistics.fmean(limits), power, min(limits) - _BEYOND, max(limits) + _BEYOND)


def _by_size(groups: Sequence[Points]) -> Law:
    squares, products, _ = _sums(groups)
    power = max(0.0, min(3.0, (products + _PRIOR_SQUARES) / (squares + _PRIOR_SQUARES)))
    return Law(statistics.fmean([size for points in groups for size, _ in points]), power)


def _sums(groups: Iterable[Points]) -> tuple[float, float, float]:
    """About each group's means: the squares of sizes, their products with times, and the squares of times."""
    squares = products = time_squares = 0.0
    for points in groups:
        usual_size, usual_time = map(statistics.fmean, zip(*points, strict=True))
        for size, time in points:
            squares += (size - usual_size) ** 2
            products += (size - usual_size) * (time - usual_time)
            time_squares += (time - usual_time) ** 2
    return squares, products, time_squares
