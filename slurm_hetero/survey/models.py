"""Each model's speed at this site, from the pairs of like jobs of all apps together.

An app's log time on a model is the model's own, plus a normal deviation of the app's. Their spread is fitted by REML.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from slurm_hetero.survey.history import Flags, Floats, Integers
from slurm_hetero.survey.pairs import CHANCE, FEWEST_PAIRS, LEAST_RATIO, LEAST_SPREAD, Ratio, firsts_of_pairs
from slurm_hetero.survey.parts import Part

_SPREADS = (0.0, *np.geomspace(0.02, 1, 12))
_SURE_LIKELIHOOD = 3.0  # the log of its ratio, for a spread against none
_PRIOR_PAIRS = 4  # with the site's noise, beside an app's own
_WIDEST_ERROR = 0.4
_PRIOR_VARIANCE = 0.7  # of a model's log time. Models of one site differ by up to five times or so.


class _Evidence(NamedTuple):
    """Of each app's log times on the models."""

    precision: Floats
    score: Floats


@dataclass(frozen=True)
class Speeds:
    logs: Floats  # of the usual app's time on each model
    covariance: Floats
    pairs: Integers  # with a job on each model
    spread: float  # of the apps' deviations
    apps_differ: bool  # surely, in which model suits them
    _rows: dict[int, int]  # by app
    _evidence: _Evidence

    @cached_property
    def errors(self) -> Floats:
        """Of the log ratio between each two models."""
        own = self.covariance.diagonal()
        errors: Floats = np.sqrt(np.maximum(0, own[:, None] + own - 2 * self.covariance))
        return errors

    @cached_property
    def compared(self) -> Flags:
        """For each two models: whether their ratio is known at all."""
        enough = self.pairs >= FEWEST_PAIRS
        compared: Flags = (self.errors < _WIDEST_ERROR) & enough & enough[:, None] | np.eye(len(enough), dtype=bool)
        return compared

    @cached_property
    def slower(self) -> Flags:
        """For each two models: whether the first is surely slower than the second."""
        gaps = self.logs[:, None] - self.logs
        tests = max(2, int(self.compared.sum()) - len(gaps))
        slower: Flags = self.compared & (
            gaps > np.maximum(math.log(LEAST_RATIO), -special.ndtri(CHANCE / tests) * self.errors)
        )
        return slower

    @property
    def differ(self) -> bool:
        return self.apps_differ or bool(self.slower.any())

    def error_of(self, shift: Floats) -> float:
        """Of the hours that are saved, if so many more are spent on each model. `shift` sums to zero."""
        return math.sqrt(max(0, float(shift @ self.covariance @ shift)))

    def ratio(self, model: int, other: int) -> Ratio:
        gap, error = self.logs[model] - self.logs[other], self.errors[model, other]
        reach, chance = -special.ndtri(CHANCE / 2) * error, 2 * special.ndtr(-abs(gap) / error) if error else 1
        return Ratio(math.exp(gap), math.exp(gap - reach), math.exp(gap + reach), int(self.pairs[model]), chance)

    def of_app(self, app: int, chance: np.random.Generator | None = None) -> Floats:
        """Its time on each model: the likeliest, or a draw from what its jobs leave open."""
        count, variance = len(self.logs), self.spread**2 * self.differ
        row = self._rows.get(app)
        precision, score = (
            (np.zeros((count, count)), np.zeros(count)) if row is None else (each[row] for each in self._evidence)
        )
        left = variance * np.linalg.inv(np.eye(count) + variance * precision)
        own = left @ (score - precision @ self.logs)
        times: Floats = np.exp(self.logs + (chance.multivariate_normal(own, left) if chance else own))
        return times


def model_speeds(part: Part) -> Speeds:
    first, second = _pairs(part)
    history, count = part.history, len(part.kinds)
    apps, rows = np.unique(history.app[first], return_inverse=True)
    is_rising = part.model[first] < part.model[second]
    first, second = np.where(is_rising, first, second), np.where(is_rising, second, first)
    one, other, logs = part.model[first], part.model[second], np.log(history.seconds[second] / history.seconds[first])
    weights = 1 / _noise(rows, (rows * count + one) * count + other, logs)
    evidence = _Evidence(np.zeros((len(apps), count, count)), np.zeros((len(apps), count)))
    for here, there, sign in ((one, other, -1), (other, one, 1)):
        np.add.at(evidence.precision, (rows, here, here), weights)
        np.add.at(evidence.precision, (rows, here, there), -weights)
        np.add.at(evidence.score, (rows, here), sign * weights * logs)
    fits = [(*_fit(evidence, spread), spread) for spread in _SPREADS]
    likelihood, mean, covariance, spread = max(fits, key=lambda fit: fit[0])
    pairs = np.bincount(np.concatenate([one, other]), minlength=count)
    apps_differ = likelihood - fits[0][0] > _SURE_LIKELIHOOD and spread >= math.log(LEAST_RATIO)
    return Speeds(mean, covariance, pairs, spread, apps_differ, dict(zip(apps.tolist(), itertools.count())), evidence)


def _pairs(part: Part) -> tuple[Integers, Integers]:
    """An owner may send larger jobs to one model. So pairs with two requests count only for an app with no others."""
    history, found = part.history, list[Integers]()
    jobs = part.jobs[history.timed[part.jobs]]
    like = history.app * (history.size.max() + 1) + history.size
    for series in (like * len(history.routes) + history.route, like):
        jobs = jobs[np.lexsort((history.submit[jobs], series[jobs]))]
        places = firsts_of_pairs(history, jobs, series, part.model[jobs])
        found.append(jobs[np.array([places, places + 1])])
        jobs = jobs[~np.isin(history.app[jobs], history.app[jobs[places]])]
    first, second = np.concatenate(found, axis=1)
    return first, second


def _noise(apps: Integers, cells: Integers, logs: Floats) -> Floats:
    """The variance of each pair's log ratio. A cell is one app on two models."""
    _, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    squares, freedom = (logs - (np.bincount(cells, logs) / counts)[cells]) ** 2, 1 - 1 / counts[cells]
    of_site = (
        squares.sum() / freedom.sum() if freedom.sum() >= FEWEST_PAIRS - 1 else 1 + (logs**2).sum() / max(1, len(logs))
    )
    own = (np.bincount(apps, squares) + _PRIOR_PAIRS * of_site) / (np.bincount(apps, freedom) + _PRIOR_PAIRS)
    variances: Floats = np.maximum(LEAST_SPREAD**2, own[apps])
    return variances


def _fit(evidence: _Evidence, spread: float) -> tuple[float, Floats, Floats]:
    """The log likelihood of that spread, and the models' log times with their covariance."""
    precision, score = evidence
    identity = np.eye(score.shape[1])
    widened = identity + spread**2 * precision
    shrunk = np.linalg.solve(widened, score[..., None])[..., 0]
    total = np.linalg.solve(widened, precision).sum(axis=0) + identity / _PRIOR_VARIANCE
    covariance = np.linalg.inv(total).astype(float)
    mean = covariance @ shrunk.sum(axis=0)
    explained = spread**2 * (score * shrunk).sum() + mean @ shrunk.sum(axis=0)
    return float(explained - np.linalg.slogdet(widened)[1].sum() - np.linalg.slogdet(total)[1]) / 2, mean, covariance
