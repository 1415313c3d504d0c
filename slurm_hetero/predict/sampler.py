"""Gibbs sampling for a Bayesian low-rank model of one app beside another.

    value = sensitivity[app] + pressure[neighbour] + tastes[app] · traits[neighbour] + noise

An app on a device has one vector: its sensitivity and tastes, then its pressure and traits. That vector is the
app's own, shared by all devices, plus the device's term, plus a small part of its own. The first two are linear in
the app's features. Their covariances are learned, so what an app suffers also says what it causes. Noise is
Student's t, with a scale for each app in each role, which makes outliers harmless. A sweep is linear in the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from slurm_hetero.predict.features import Array

if TYPE_CHECKING:
    from scipy import sparse

Indexes = NDArray[np.intp]

HALF = 5  # one additive term and four that multiply
WIDTH = 2 * HALF
_VICTIM, _NEIGHBOUR = slice(0, HALF), slice(HALF, WIDTH)
_TAIL = 3.0  # degrees of freedom
_SCALE_SHAPE = 2.0
_APP_SCATTER, _DEVICE_SCATTER = 0.3, 0.2
_INTERCEPT_PRECISION = 0.3
_MOST_ROWS_AT_ONCE = 20_000  # all the products of a row take 200 bytes


@dataclass(frozen=True)
class Problem:
    """Rows name two members; a member is an app on a device. Values have about mean 0 and variance 1."""

    victims: Indexes
    neighbours: Indexes
    values: Array
    weights: Array
    groups: Indexes  # rows with the same number from 0 up share an unknown offset
    firmness: Array  # by group: the precision with which that offset is known to be 0
    noises: Array  # the variance of a row's error, where that is known and not learned; otherwise 0
    app_of: Indexes  # by member
    device_of: Indexes
    features: Array  # by app; the first column is all ones


@dataclass(frozen=True)
class Draw:
    members: Array
    apps: Array
    app_terms: Array  # features × WIDTH
    device_terms: Array  # devices × features × WIDTH
    app_surprises: Array  # 2 × WIDTH: random departures from those terms, for each role of a newcomer
    device_surprises: Array
    victim_noise: Array  # the noise's scale is the product of the two
    neighbour_noise: Array
    usual_noise: float


def interaction(victims: Array, neighbours: Array) -> Array:
    """The model's value, for vectors in the last axis. Each may be only the half for its role."""
    product: Array = np.einsum("...k,...k->...", victims[..., 1:HALF], neighbours[..., 1 - HALF :])
    return victims[..., 0] + neighbours[..., -HALF] + product


class _Regression:
    """Ridge regression on features that stay the same at every sweep. scikit-learn's takes 70 times as long a sweep."""

    def __init__(self, features: Array) -> None:
        self.features = features
        shrinkage = np.ones(features.shape[1])
        shrinkage[0] = _INTERCEPT_PRECISION
        covariance = np.linalg.inv(features.T @ features + np.diag(shrinkage))
        self._solver, self._root = covariance @ features.T, np.linalg.cholesky(covariance)
        self._pull = np.sqrt(shrinkage)[:, None]

    def draw(self, targets: Array, noise: Array) -> tuple[Array, Array]:
        """The coefficients, and the residuals with the coefficients' own beneath them."""
        terms = self._solver @ targets + self._root @ noise
        return terms, np.concatenate([targets - self.features @ terms, terms * self._pull])


class Chain:
    def __init__(self, problem: Problem, seed: int, view: Array) -> None:
        """`view` is 1 for each feature to use, and 0 for the others."""
        problem = replace(problem, features=problem.features * view)
        self._problem, self._view, self._random = problem, view[:, None], np.random.default_rng(seed)
        members, rows = len(problem.app_of), len(problem.values)
        self._members = 0.1 * self._random.normal(size=(members, WIDTH))
        self._apps = np.zeros((len(problem.features), WIDTH))
        self._on_device = [np.flatnonzero(problem.device_of == each) for each in range(problem.device_of.max() + 1)]
        self._by_app = _Regression(problem.features)
        self._by_device = [_Regression(problem.features[problem.app_of[members]]) for members in self._on_device]
        self._app_terms = np.zeros((problem.features.shape[1], WIDTH))
        self._device_terms = np.zeros((len(self._on_device), *self._app_terms.shape))
        self._device_part = np.zeros_like(self._members)
        self._app_precision, self._device_precision = 4 * np.eye(WIDTH), 10 * np.eye(WIDTH)
        self._noise_precision = 5.0
        self._row_trust, self._victim_trust, self._neighbour_trust = np.ones(rows), np.ones(members), np.ones(members)
        self._values, self._is_learned = problem.values, problem.noises == 0
        self._known_precision = 1 / (problem.noises + self._is_learned)
        self._sum_by_victim = _summing_matrix(problem.victims, members)
        self._sum_by_neighbour = _summing_matrix(problem.neighbours, members)
        self._sum_by_app = _summing_matrix(problem.app_of, len(self._apps))

    def draws(self, sweeps: int, kept: int) -> Iterator[Draw]:
        """Evenly spaced, after the first quarter of the sweeps."""
        keep = set(np.linspace(sweeps - 1, sweeps // 4, kept).astype(int).tolist())
        problem = self._problem
        for sweep in range(sweeps):
            precision = self._precision()
            self._sweep_role(_VICTIM, _NEIGHBOUR, problem.neighbours, self._sum_by_victim, precision)
            self._sweep_role(_NEIGHBOUR, _VICTIM, problem.victims, self._sum_by_neighbour, precision)
            self._sweep_priors()
            self._sweep_noise(precision)
            if sweep in keep:
                yield self._snapshot()

    def _precision(self) -> Array:
        problem = self._problem
        trust = self._victim_trust[problem.victims] * self._neighbour_trust[problem.neighbours]
        learned = self._noise_precision * problem.weights * self._row_trust * trust
        return np.where(self._is_learned, learned, self._known_precision)

    def _sweep_role(
        self, own: slice, other: slice, partners: Indexes, summing: sparse.csr_array, weights: Array
    ) -> None:
        """Given the partners' halves, each member's half is a Bayesian linear regression."""
        design = self._members[partners, other]
        targets = self._values - design[:, 0]
        design[:, 0] = 1
        parts = np.hsplit(design, HALF) if len(design) > _MOST_ROWS_AT_ONCE else [design]
        sums = [
            summing @ np.einsum("ri,rj->rij", part * weights[:, None], design).reshape(len(design), -1)
            for part in parts
        ]
        gram = np.concatenate(sums, axis=1).reshape(-1, HALF, HALF)
        design *= weights[:, None]
        design *= targets[:, None]
        mean, prior = self._apps[self._problem.app_of] + self._device_part, self._device_precision
        pull = mean[:, own] @ prior[own, own] - (self._members[:, other] - mean[:, other]) @ prior[other, own]
        self._members[:, own] = self._normal(gram + prior[own, own], summing @ design + pull)

    def _sweep_priors(self) -> None:
        problem = self._problem
        pull = (self._sum_by_app @ (self._members - self._device_part)) @ self._device_precision
        pull += problem.features @ self._app_terms @ self._app_precision
        counts = np.bincount(problem.app_of)
        for count in np.unique(counts):
            alike = counts == count
            root = np.linalg.cholesky(np.linalg.inv(self._app_precision + count * self._device_precision))
            self._apps[alike] = (pull[alike] @ root + self._random.normal(size=(alike.sum(), WIDTH))) @ root.T

        departures, residuals = self._members - self._apps[problem.app_of], []
        devices, features, _ = self._device_terms.shape
        noise = self._scatter(devices * features, self._device_precision).reshape(self._device_terms.shape)
        for device, (members, regression) in enumerate(zip(self._on_device, self._by_device, strict=True)):
            self._device_terms[device], residual = regression.draw(departures[members], noise[device])
            self._device_part[members] = regression.features @ self._device_terms[device]
            residuals.append(residual)
        self._device_precision = self._wishart(np.concatenate(residuals), _DEVICE_SCATTER)
        self._app_terms, residual = self._by_app.draw(self._apps, self._scatter(features, self._app_precision))
        self._app_precision = self._wishart(residual, _APP_SCATTER)

    def _sweep_noise(self, precision: Array) -> None:
        problem, gamma = self._problem, self._random.gamma
        fitted = interaction(self._members[problem.victims, _VICTIM], self._members[problem.neighbours, _NEIGHBOUR])
        if (grouped := problem.groups >= 0).any():
            groups, weights = problem.groups[grouped], precision[grouped]
            total = np.bincount(groups, weights) + problem.firmness + 1e-9
            offsets = np.bincount(groups, weights * (problem.values - fitted)[grouped]) / total
            offsets += self._random.normal(size=len(total)) / np.sqrt(total)
            self._values = problem.values.copy()
            self._values[grouped] -= offsets[groups]
        squares, counted = self._is_learned * problem.weights * (self._values - fitted) ** 2, 1.0 * self._is_learned

        def member_trust(summing: sparse.csr_array, partner_trust: Array) -> Array:
            misfit = summing @ (self._noise_precision * self._row_trust * partner_trust * squares)
            return np.asarray(gamma(_SCALE_SHAPE + summing @ counted / 2, 1 / (_SCALE_SHAPE + misfit / 2)))

        self._victim_trust = member_trust(self._sum_by_victim, self._neighbour_trust[problem.neighbours])
        self._neighbour_trust = member_trust(self._sum_by_neighbour, self._victim_trust[problem.victims])
        squares *= self._victim_trust[problem.victims] * self._neighbour_trust[problem.neighbours]
        self._row_trust = gamma((_TAIL + 1) / 2, 2 / (_TAIL + self._noise_precision * squares))
        self._noise_precision = float(gamma(1 + counted.sum() / 2, 1 / (0.02 + self._row_trust @ squares / 2)))

    def _wishart(self, residuals: Array, prior_scatter: float) -> Array:
        scatter = residuals.T @ residuals + prior_scatter * np.eye(WIDTH)
        rows = self._scatter(len(residuals) + WIDTH + 2, scatter)
        return rows.T @ rows

    def _scatter(self, count: int, precision: Array) -> Array:
        return self._random.normal(size=(count, WIDTH)) @ np.linalg.cholesky(np.linalg.inv(precision)).T

    def _normal(self, precisions: Array, pulls: Array) -> Array:
        """One draw from each normal distribution with this precision, and mean precision⁻¹ · pull."""
        noise = np.linalg.cholesky(precisions) @ self._random.normal(size=(*pulls.shape, 1))
        return np.asarray(np.linalg.solve(precisions, pulls[..., None] + noise)[..., 0], np.float64)

    def _snapshot(self) -> Draw:
        usual = self._noise_precision**-0.5
        return Draw(
            self._members.copy(),
            self._apps.copy(),
            self._app_terms * self._view,
            self._device_terms * self._view,
            self._scatter(2, self._app_precision),
            self._scatter(2, self._device_precision),
            usual * self._victim_trust**-0.5,
            self._neighbour_trust**-0.5,
            usual,
        )


def _summing_matrix(owners: Indexes, count: int) -> sparse.csr_array:
    from scipy import sparse  # it takes longer to load than a fit with no pairs does

    return sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), shape=(count, len(owners)))
