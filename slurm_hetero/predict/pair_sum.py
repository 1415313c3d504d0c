"""From pairs to any number of neighbours, and back.

Each neighbour adds its own excess slowdown, and the sum is scaled by (number of neighbours) ^ exponent. The exponent
starts at 0, and is learned for each device from runs with three or more jobs.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.evidence import Ratio
from slurm_hetero.predict.pairs import MOST_ROWS, PRIOR, PairModel

_MOST_NEIGHBOURS_READ = 2 * MOST_ROWS
_MOST_BLAMED = 4  # of one run's neighbours
_LEAST_EXCESS = 0.02  # below this, a ratio of excesses is noise
_PRIOR_RUNS = 0.5
_AT_ONCE = 5000  # runs, which bounds the memory
_Load = Callable[[str, str, str], float]


class PairSum:
    def __init__(self, ratios: Sequence[Ratio], pairs: PairModel, load: _Load) -> None:
        self._exponents: dict[str, float] = {}
        self._exponent = 0.0
        rises = (
            (ratio, sum(max(0.0, each) for each in excesses))
            for ratio, excesses, are_known in _expected(ratios, pairs, load)
            if are_known
        )
        self._learn_exponents(rises)

    def as_pairs(self, ratios: Sequence[Ratio], pairs: PairModel, load: _Load) -> Iterator[Ratio]:
        """Each run's slowdown, shared out among its neighbours."""
        for ratio, excesses, _ in _expected(ratios, pairs, load):
            yield from self._share_out(ratio, excesses)

    def combine(self, device: str, pairs: Sequence[LogEstimate]) -> LogEstimate:
        if len(pairs) <= 1:
            return pairs[0] if pairs else LogEstimate(0.0, 0.0)
        scale = self._scale(device, len(pairs))
        excesses = [math.expm1(pair.centre) for pair in pairs]
        slowdown = _summed(excesses, scale)
        # Errors about the one app are shared by all of its pairs, and those about each neighbour are not.
        errors = [scale * (1 + excess) * pair.reach for excess, pair in zip(excesses, pairs, strict=True)]
        error = math.sqrt((sum(errors) ** 2 + sum(each**2 for each in errors)) / 2)
        return LogEstimate(math.log(slowdown), error / slowdown)

    def slowdown(self, device: str, excesses: Sequence[float]) -> float:
        return _summed(excesses, self._scale(device, len(excesses)))

    def _scale(self, device: str, neighbours: int) -> float:
        return float(neighbours ** self._exponents.get(device, self._exponent))

    def _learn_exponents(self, rises: Iterable[tuple[Ratio, float]]) -> None:
        seen: dict[str, list[float]] = defaultdict(list)
        for ratio, expected in rises:
            if expected > _LEAST_EXCESS:
                observed = max(math.expm1(ratio.log_slowdown), _LEAST_EXCESS)
                seen[ratio.device].append(math.log(observed / expected) / math.log(len(ratio.neighbours)))

        def shrunk(values: list[float], prior: float) -> float:
            weight = len(values) / (len(values) + _PRIOR_RUNS)
            return prior + weight * (float(np.clip(np.median(values), -1.5, 1.5)) - prior)

        if everywhere := [value for values in seen.values() for value in values]:
            self._exponent = shrunk(everywhere, 0.0)
            self._exponents = {device: shrunk(values, self._exponent) for device, values in seen.items()}

    def _share_out(self, ratio: Ratio, excesses: list[float]) -> Iterator[Ratio]:
        """What the pairs fail to explain goes to each neighbour in proportion to its expected part."""
        count = len(excesses)
        scale, slowdown = self._scale(ratio.device, count), math.exp(ratio.log_slowdown)
        parts = [abs(excess) + _LEAST_EXCESS / count for excess in excesses]
        missing = (slowdown - _summed(excesses, scale)) / scale / sum(parts)
        copies = Counter(ratio.neighbours)
        blamed = {name: (part, excess) for name, part, excess in zip(ratio.neighbours, parts, excesses, strict=True)}
        for name in sorted(blamed, key=lambda name: -blamed[name][0] * copies[name])[:_MOST_BLAMED]:
            part, excess = blamed[name]
            value = math.log(max(1 + excess + missing * part, min(slowdown, 1 + excess, 1.0)))
            weight = min(1.0, ratio.weight) * (copies[name] * part / sum(parts)) ** 2
            yield ratio._replace(neighbours=(name,), log_slowdown=value, weight=weight)


def _expected(ratios: Sequence[Ratio], pairs: PairModel, load: _Load) -> Iterator[tuple[Ratio, list[float], bool]]:
    """With the excess that each neighbour would cause alone, and whether the model knows all of those pairs."""
    ratios = ratios[:: max(1, math.ceil(sum(len(each.neighbours) for each in ratios) / _MOST_NEIGHBOURS_READ))]
    for first in range(0, len(ratios), _AT_ONCE):
        some = ratios[first : first + _AT_ONCE]
        flat = [(ratio.app, neighbour, ratio.device) for ratio in some for neighbour in ratio.neighbours]
        learned, loads = pairs.rough(*zip(*flat, strict=True)), np.array([load(*pair) for pair in flat])
        excesses = np.expm1(loads * np.where(unknown := np.isnan(learned), PRIOR.centre, learned)).tolist()
        starts = np.cumsum([0, *(len(ratio.neighbours) for ratio in some[:-1])])
        for ratio, start, lacks in zip(some, starts.tolist(), np.logical_or.reduceat(unknown, starts), strict=True):
            yield ratio, excesses[start : start + len(ratio.neighbours)], not lacks


def _summed(excesses: Sequence[float], scale: float) -> float:
    """Speed-ups are averaged: they come from how the job is spread out, which more neighbours do not repeat."""
    losses = gains = 0.0
    for each in excesses:
        if each > 0:
            losses += each
        else:
            gains += each
    return 1 + scale * losses + gains / len(excesses)
