"""How long an app takes on a device beside its neighbours."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import Ridge

from slurm_hetero.model.run import CORE_WAIT, UNKNOWN_APP, WALL, Run

Features = Mapping[str, Mapping[str, float]]  # by app
_Terms = dict[str, float]

_Z90 = 1.645
_PRIOR_EXCESS = 0.3  # what a node full of busy neighbours adds to a busy job, before any runs
_LEAST_SLOWDOWN = 0.5
_WALL_WEIGHT = 0.2  # inputs vary between jobs, so a ratio of wall times says less than a measured wait
_SPREAD_OF_ONE_RUN = 0.5  # standard deviations of log seconds
_SPREAD_ON_NEW_DEVICE = 1.0


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its 90% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Neighbour:
    app: str | None
    share: float  # of the node's cores
    pressure: float | None = None  # measured now


class Predictor:
    """Fitted once, when it is made, and never changed: a newer one replaces it whole."""

    def __init__(self, runs: Sequence[Run] = (), features: Features | None = None) -> None:
        self._features = features or {}
        self._excess = _ridge(self._excess_rows(runs), alpha=0.5)
        self._log_seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        for run in runs:
            if run.source == WALL:
                slowdown = self.slowdown(run.app, run.device, _neighbours_of(run))
                self._log_seconds[run.app, run.device].append(math.log(run.seconds / slowdown))
        self._time = _ridge(
            [(_time_terms(*key), statistics.median(logs), 1.0) for key, logs in self._log_seconds.items()], alpha=1.0
        )

    def solo(self, app: str | None, device: str) -> Estimate | None:
        """Seconds alone. None for an app that has not run on any device."""
        if app is None or f"app {app}" not in self._time:
            return None
        if logs := self._log_seconds.get((app, device)):
            centre = statistics.median(logs)
            spread = math.sqrt((_SPREAD_OF_ONE_RUN**2 + sum((each - centre) ** 2 for each in logs)) / len(logs))
        else:
            centre, spread = _total(self._time, _time_terms(app, device)), _SPREAD_ON_NEW_DEVICE
        return Estimate(math.exp(centre), math.exp(centre - _Z90 * spread), math.exp(centre + _Z90 * spread))

    def slowdown(self, app: str | None, device: str, neighbours: Sequence[Neighbour]) -> float:
        prior, terms = self._excess_terms(app, device, neighbours)
        return max(_LEAST_SLOWDOWN, 1 + prior + _total(self._excess, terms))

    def _excess_terms(self, app: str | None, device: str, neighbours: Sequence[Neighbour]) -> tuple[float, _Terms]:
        """Each neighbour adds its own excess slowdown: a prior from the two jobs' loads, plus what runs have shown."""
        sensitivity = self._features.get(app or "", {}).get("sensitivity", 1.0)
        load = 0.0
        terms: _Terms = defaultdict(float)
        for neighbour in neighbours:
            usual = self._features.get(neighbour.app or "", {}).get("pressure", neighbour.share)
            pressure = usual if neighbour.pressure is None else neighbour.pressure
            load += sensitivity * pressure
            terms[f"device {device}"] += sensitivity * pressure
            terms[f"victim {app}"] += pressure / 2
            if neighbour.app not in (None, UNKNOWN_APP):
                terms[f"neighbour {neighbour.app}"] += sensitivity * pressure / 2
                terms[f"pair {app}+{neighbour.app}"] += pressure / 2
        return _PRIOR_EXCESS * load, terms

    def _excess_rows(self, runs: Sequence[Run]) -> list[tuple[_Terms, float, float]]:
        alone = defaultdict(list)
        for run in runs:
            if not run.neighbours:
                alone[run.app, run.device, run.source].append(run.seconds)
        solo = {key: statistics.median(seconds) for key, seconds in alone.items()}
        rows = []
        for run in runs:
            unit = solo.get((run.app, run.device, run.source), 1.0 if run.source == CORE_WAIT else None)
            if run.neighbours and unit:
                prior, terms = self._excess_terms(run.app, run.device, _neighbours_of(run))
                excess = min(run.seconds / unit, 2.0 + len(run.neighbours)) - 1
                rows.append((terms, excess - prior, _WALL_WEIGHT if run.source == WALL else 1.0))
        return rows


def _neighbours_of(run: Run) -> list[Neighbour]:
    return [Neighbour(app, 1 / (1 + len(run.neighbours))) for app in run.neighbours]


def _time_terms(app: str, device: str) -> _Terms:
    # A larger term is shrunk less: an app's own scale is nearly free, while devices start out alike.
    return {f"app {app}": 30.0, f"device {device}": 0.5}


def _ridge(rows: Iterable[tuple[_Terms, float, float]], alpha: float) -> _Terms:
    """Coefficients by name, from rows of terms, target and weight."""
    columns = list(zip(*rows, strict=True))
    if not columns:
        return {}
    terms, targets, weights = columns
    names = DictVectorizer()
    matrix = names.fit_transform(terms)
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    model = Ridge(alpha=alpha, fit_intercept=False, solver="lsqr", tol=1e-8).fit(matrix, targets, list(weights))
    return dict(zip(names.feature_names_, model.coef_.tolist(), strict=True))


def _total(coefficients: _Terms, terms: _Terms) -> float:
    return sum(coefficients.get(name, 0.0) * value for name, value in terms.items())
