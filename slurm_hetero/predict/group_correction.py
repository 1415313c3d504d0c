"""What happens among three and more jobs that the sum of their pairs does not show, such as a cache that overflows."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slurm_hetero.predict.estimate import LogEstimate

MOST_RUNS = 3000
_PRIOR_REACH, _PRIOR_RUNS = 0.3, 5
_MOST_TIMES = 4
_DAMPING = 1.5
_FOLDS, _FEWEST_RUNS = 4, 12
_Effects = Sequence[float]  # an app suffers, and scales the sum; it presses, and amplifies the sum
_NO_EFFECTS = 0.0, 0.0, 0.0, 0.0


class GroupRun(NamedTuple):
    app: str
    device: str
    neighbours: Sequence[str]
    summed: float  # the log slowdown that its pairs add up to
    seen: float
    weight: float


class GroupCorrection:
    """A ridge regression of what is left, on the app, its neighbours and the summed slowdown."""

    def __init__(self, runs: Sequence[GroupRun] = ()) -> None:
        self._effects: dict[str, dict[str | None, _Effects]] = {}  # by device and app. None is any app.
        self._reach = _PRIOR_REACH
        self._few_runs = _PRIOR_RUNS / (_PRIOR_RUNS + sum(min(1.0, run.weight) for run in runs))
        if len(runs) >= _FEWEST_RUNS:
            self._fit(runs)

    def centre(self, app: str | None, device: str, neighbours: Sequence[str | None], summed: float) -> float:
        if (effects := self._effects.get(device)) is None:
            return 0.0
        suffers, scales, presses, amplifies = _values(len(neighbours), summed)
        own, anyones = effects.get(app, _NO_EFFECTS), effects[None]
        centre = suffers * (own[0] + anyones[0]) + scales * (own[1] + anyones[1])
        for name in neighbours:
            if others := effects.get(name):
                centre += presses * others[2] + amplifies * others[3]
        return centre

    def extra(self, app: str | None, device: str, neighbours: Sequence[str | None], summed: float) -> LogEstimate:
        centre = self.centre(app, device, neighbours, summed)
        # Until a site shows otherwise, a group may be as mild as its worst pair, or as bad as n times their sum.
        at_worst = math.log1p(min(_MOST_TIMES, len(neighbours)) * abs(math.expm1(summed)))
        law = max(0.0, at_worst - math.log1p(abs(math.expm1(summed))))
        return LogEstimate(centre, max(self._reach * _scatter(len(neighbours), summed), self._few_runs * law))

    def _fit(self, runs: Sequence[GroupRun]) -> None:
        from scipy import sparse  # it takes longer to load than a fit with no groups does
        from scipy.sparse.linalg import lsqr

        columns: dict[tuple[str, str | None, int], int] = {}
        cells = [
            (value, row, columns.setdefault(term, len(columns)))
            for row, run in enumerate(runs)
            for term, value in _terms(run)
        ]
        values, *places = zip(*cells, strict=True)
        matrix = sparse.csr_array((values, places), shape=(len(runs), len(columns)))
        left = np.array([run.seen - run.summed for run in runs]).clip(-2, 2)
        scatters = np.array([_scatter(len(run.neighbours), run.summed) for run in runs])
        trust = np.sqrt([min(1.0, run.weight) for run in runs])

        def fitted(weights: np.ndarray) -> np.ndarray:
            return np.asarray(lsqr(matrix * weights[:, None], left * weights, damp=_DAMPING)[0])

        # Runs that the first fit misses by far count less in the second.
        weights = trust / np.sqrt(np.maximum(1, np.abs(left - matrix @ fitted(trust)) / (_PRIOR_REACH / 4)))
        found = dict(zip(columns, fitted(weights).tolist(), strict=True))
        for device, app in {term[:2] for term in columns}:
            self._effects.setdefault(device, {})[app] = [found.get((device, app, role), 0.0) for role in range(4)]
        folds, errors = np.arange(len(runs)) % _FOLDS, np.zeros(len(runs))
        for fold in range(_FOLDS):
            errors += (folds == fold) * (left - matrix @ fitted(weights * (folds != fold)))
        seen, count = float(np.quantile(np.abs(errors) * trust / scatters, 0.9)), float(trust @ trust)
        self._reach = (count * seen + _PRIOR_RUNS * _PRIOR_REACH) / (count + _PRIOR_RUNS)


def _values(neighbours: int, summed: float) -> _Effects:
    """What each effect is multiplied by. Each grows with the group, and none beyond what a few neighbours give."""
    size, each = min(2.0, math.log2(neighbours)), min(1.0, 3 / neighbours)
    return size, size * summed, size * each, size * each * summed / 2


def _terms(run: GroupRun) -> Iterator[tuple[tuple[str, str | None, int], float]]:
    for role, value in enumerate(_values(len(run.neighbours), run.summed)):
        yield from (((run.device, name, role), value) for name in ((run.app, None) if role < 2 else run.neighbours))


def _scatter(neighbours: int, summed: float) -> float:
    return math.sqrt(math.log(neighbours)) * (0.4 + 0.7 * min(1.0, abs(summed)))
