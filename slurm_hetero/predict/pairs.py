"""The slowdown of one app beside one other, from the posterior draws of `sampler`."""

import copy
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slurm_hetero.model.device import kind_of
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.sampler import WIDTH, Chain, Indexes, Problem, interaction

Expected = Callable[[str | None, str | None, str], float]  # for an app, its neighbour and their device
PRIOR = LogEstimate(math.log(1.3), 0.97)  # log slowdown beside a busy neighbour, at sites where it is weak or strong
_PRIOR_SPREAD = 0.365  # among the pairs of one site, as a standard deviation
MOST_ROWS = 250_000  # beyond this, the model is fitted to a sample that favours the most trusted
_PRIOR_ROWS = 2
_FEW_ROWS = 10  # so many may have missed the pairs that suffer most
_LEAST_REAL = 0.03  # of the rows' variance, however noisy they are said to be
_T90 = 2.35  # the noise's 95th percentile, in units of its scale
_ROW_SWEEPS = 3_000_000  # the budget of one fit
_MOST_REMEMBERED = 200_000
_MOST_NUMBERS_KEPT = 8_000_000
_MOST_FEATURES = 8
_LANDMARKS = 32
_ROWS_FOR_RANGE = 50
_MOST_TABLED = 256  # apps on one device whose pairs are worked out with the fit, so that no decision waits for them


class PairRow(NamedTuple):
    app: str
    neighbour: str
    device: str
    value: float  # log slowdown
    weight: float
    group: int = -1  # rows with the same number from 0 up are off by the same unknown amount
    offset: float = math.inf  # the variance of that amount
    noise: float = 0.0  # the variance of its own error, if that is known to be large


class _Table(NamedTuple):
    places: dict[str | None, int]  # by app
    centres: Array
    reaches: Array


class PairModel:
    def __init__(self, rows: Iterable[PairRow], features: Mapping[str, Array], expected: Expected) -> None:
        """The model learns what `expected` leaves unexplained."""
        self._expected = expected
        self._members: dict[tuple[str, str], int] = {}
        self._apps: dict[str, int] = {}
        self._devices: dict[str, int] = {}
        self._tables: dict[str, _Table] = {}
        self._features = _compact(features)
        self._no_features = np.eye(len(next(iter(self._features.values()), [1])))[0]
        if problem := self._problem(rows):
            self._fit(problem)

    def knows(self, app: str | None) -> bool:
        return app in self._apps

    def predict(self, app: str | None, neighbour: str | None, device: str) -> LogEstimate:
        centre, reach = self._unexplained(app, neighbour, device)
        return LogEstimate(centre + self._expected(app, neighbour, device), reach)

    def _unexplained(self, app: str | None, neighbour: str | None, device: str) -> LogEstimate:
        if not self._members:
            return PRIOR
        if (table := self._tables.get(device)) and app in table.places and neighbour in table.places:
            cell = table.places[app], table.places[neighbour]
            return LogEstimate(table.centres.item(cell), table.reaches.item(cell))
        return self._remembered(app, neighbour, device)

    @functools.cached_property
    def _remembered(self) -> Callable[[str | None, str | None, str], LogEstimate]:
        """Several threads ask. The copy avoids a cycle, which would keep an old model's draws in memory."""
        return functools.lru_cache(_MOST_REMEMBERED)(copy.copy(self)._predict)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_remembered"}

    def rough(self, apps: Sequence[str], neighbours: Sequence[str], devices: Sequence[str]) -> Array:
        """Centres only, for many pairs at once, from a few draws. NaN where either app has no runs on the device."""
        victims, partners = (
            np.array([self._members.get(key, -1) for key in zip(names, devices, strict=True)], dtype=np.intp)
            for names in (apps, neighbours)
        )
        if not self._members:
            return np.full(len(apps), np.nan)
        draws = range(0, self._member_draws.shape[1], math.ceil(self._member_draws.shape[1] / 8))
        total = sum(
            interaction(self._member_draws[victims, each], self._member_draws[partners, each]) for each in draws
        )
        centres = self._centre + np.array(list(map(self._expected, apps, neighbours, devices)))
        return np.where((victims < 0) | (partners < 0), np.nan, centres + self._scale * total / len(draws))

    def _fit(self, problem: Problem) -> None:
        # Little data needs few sweeps, and much data, which pins the model down, needs few too.
        rows = len(problem.values)
        sweeps, chains = max(20, min(250, 4 * rows, _ROW_SWEEPS // rows)), 2 if 60 <= rows <= 10_000 else 1
        kept = max(8, min(96, sweeps // 2, _MOST_NUMBERS_KEPT // (chains * WIDTH * len(self._members))))
        draws = [
            draw for seed in range(chains) for draw in Chain(problem, seed, _view(problem, seed)).draws(sweeps, kept)
        ]
        self._even = np.full(len(draws), 1 / len(draws))
        self._member_draws = np.stack([draw.members for draw in draws], axis=1)
        self._app_draws = np.stack([draw.apps for draw in draws], axis=1)
        self._app_terms = np.stack([draw.app_terms for draw in draws])
        self._device_terms = np.stack([draw.device_terms for draw in draws], axis=1)
        self._app_surprises = np.stack([draw.app_surprises for draw in draws], axis=1)
        self._device_surprises = np.stack([draw.device_surprises for draw in draws], axis=1)
        self._victim_noise = np.mean([draw.victim_noise for draw in draws], axis=0)
        self._neighbour_noise = np.mean([draw.neighbour_noise for draw in draws], axis=0)
        self._usual_noise = float(np.mean([draw.usual_noise for draw in draws]))
        rows_of = np.bincount(np.concatenate([problem.victims, problem.neighbours]))
        names = [app for app, _ in self._members]
        for device, index in self._devices.items():
            members = np.flatnonzero(problem.device_of == index)
            members = members[np.argsort(-rows_of[members], kind="stable")[:_MOST_TABLED]]
            places: dict[str | None, int] = {names[member]: place for place, member in enumerate(members.tolist())}
            self._tables[device] = _Table(places, *self._every_pair(members))

    def _every_pair(self, members: Indexes) -> tuple[Array, Array]:
        vectors = self._member_draws[members]
        centres, spreads = np.empty((2, len(members), len(members)))
        for place, victim in enumerate(vectors):
            values = interaction(victim, vectors)
            centres[place], spreads[place] = self._centres(values), values.std(axis=1)
        noise = np.outer(self._victim_noise[members], self._neighbour_noise[members])
        return centres, self._reaches(spreads, noise)

    def _centres(self, values: Array) -> Array:
        """From draws in the last axis."""
        low, high = ((bound - self._centre) / self._scale for bound in self._range)
        return np.asarray(self._centre + self._scale * (np.minimum(np.maximum(values, low), high) @ self._even))

    def _reaches(self, spread: Array | float, noise: Array | float) -> Array:
        seen = self._scale * np.hypot(Z90 * spread, _T90 * noise)
        return np.asarray(np.hypot(math.sqrt(1 - self._few_rows**2) * seen, self._few_rows * PRIOR.reach))

    def _problem(self, rows: Iterable[PairRow]) -> Problem | None:
        names, table = _tabled(rows, self._expected)
        self._few_rows = _FEW_ROWS / (_FEW_ROWS + float(table[:, 4].sum()))
        if not len(table):
            return None
        table = _at_most(table, MOST_ROWS)
        order = np.lexsort(table.T[::-1])  # the order of a file must not change the answer
        apps, others, devices, values, weights, groups, offsets, noises = (column[order] for column in table.T)
        del table
        members, groups = self._members, groups.astype(np.intp)

        def numbered(role: Array) -> Indexes:
            keys = ((names[int(app)], names[int(device)]) for app, device in zip(role, devices, strict=True))
            return np.fromiter((members.setdefault(key, len(members)) for key in keys), np.intp)

        victims, neighbours = numbered(apps), numbered(others)
        app_of = np.array([self._apps.setdefault(app, len(self._apps)) for app, _ in members])
        device_of = np.array([self._devices.setdefault(device, len(self._devices)) for _, device in members])

        # Outliers must not set the scale either.
        anchored, grouped = (groups < 0) | np.isfinite(offsets), groups >= 0
        middle = np.median(values[anchored]) if anchored.any() else PRIOR.centre
        bound = 4 * max(
            _PRIOR_SPREAD, float(np.quantile(np.abs(values - middle)[anchored], 0.8)) if anchored.any() else 0
        )
        tame, counted = values[anchored].clip(middle - bound, middle + bound), weights[anchored]
        # A product of terms can overshoot, so with enough rows, answers stay within what has been seen.
        self._range = (float(tame.min()), float(tame.max())) if len(tame) >= _ROWS_FOR_RANGE else (-math.inf, math.inf)
        total = counted.sum() + _PRIOR_ROWS
        self._centre = float((counted @ tame + _PRIOR_ROWS * PRIOR.centre) / total)
        squares = counted @ (tame - self._centre) ** 2
        squares = max(_LEAST_REAL * squares, squares - counted @ (noises + np.where(grouped, offsets, 0))[anchored])
        self._scale = math.sqrt((squares + _PRIOR_ROWS * _PRIOR_SPREAD**2) / total)
        _, groups[grouped] = np.unique(groups[grouped], return_inverse=True)
        means = np.bincount(groups[grouped], values[grouped]) / np.bincount(groups[grouped])
        values[~anchored] += self._centre - means[groups[~anchored]]
        firmness = np.zeros(len(means))
        firmness[groups[grouped]] = self._scale**2 / offsets[grouped]
        features = np.array([self._features.get(app, self._no_features) for app in self._apps])
        return Problem(
            victims,
            neighbours,
            (values - self._centre) / self._scale,
            weights,
            groups,
            firmness,
            noises / self._scale**2,
            app_of,
            device_of,
            features,
        )

    def _predict(self, app: str | None, neighbour: str | None, device: str) -> LogEstimate:
        (victim, victim_surprise), (partner, partner_surprise) = (
            self._vector(app, device, 0),
            self._vector(neighbour, device, 1),
        )
        first, second = self._members.get((app or "", device)), self._members.get((neighbour or "", device))
        # A decision asks for dozens of these, and NumPy's clip, mean and std take several times as long.
        values = interaction(victim, partner)
        centre = float(self._centres(values))
        if first is None or second is None:
            values = interaction(victim + victim_surprise, partner + partner_surprise)
        spread = math.sqrt(max(0.0, float(values @ values) / len(values) - float(values @ self._even) ** 2))
        noise = self._usual_noise if first is None else self._victim_noise[first]
        noise *= 1 if second is None else self._neighbour_noise[second]
        return LogEstimate(centre, float(self._reaches(spread, noise)))

    def _vector(self, app: str | None, device: str, role: int) -> tuple[Array, Array | float]:
        """Draws of a member's vector, and of how far off they may be for one with no runs."""
        if (app, device) in self._members:
            return self._member_draws[self._members[app or "", device]], 0.0
        if (member := self._members.get((app or "", kind_of(device)))) is not None:
            return self._member_draws[member], self._device_surprises[role]
        features, surprise = self._features.get(app or "", self._no_features), self._device_surprises[role]
        if app in self._apps:
            own = self._app_draws[self._apps[app or ""]]
        else:
            own, surprise = features @ self._app_terms, surprise + self._app_surprises[role]
        if device in self._devices:
            return own + features @ self._device_terms[self._devices[device]], surprise
        # A new model starts from the older ones of its kind, and may turn out like any of them.
        alike = [index for name, index in self._devices.items() if kind_of(name) == kind_of(device)]
        terms = features @ self._device_terms[alike or list(self._devices.values())]
        draws = np.arange(terms.shape[1])
        return own + terms.mean(axis=0), 1.5 * surprise + terms[draws % len(terms), draws] - terms.mean(axis=0)


def _tabled(rows: Iterable[PairRow], expected: Expected) -> tuple[list[str], Array]:
    """In a third of their memory, and less what is expected. Each name becomes its place among the sorted names."""
    seen: dict[str, int] = defaultdict(lambda: len(seen))
    numbers = (
        (seen[app], seen[neighbour], seen[device], value - expected(app, neighbour, device), *rest)
        for app, neighbour, device, value, *rest in rows
    )
    table = np.fromiter(numbers, (float, len(PairRow._fields)))
    names = sorted(seen)
    places = np.argsort([seen[name] for name in names])
    for column in table.T[:3]:
        column[:] = places[column.astype(np.intp)]
    return names, table


def _at_most(table: Array, count: int) -> Array:
    if len(table) <= count:
        return table
    # A row's chance falls with the number that its app has, so that a rare app keeps its own.
    apps, weights = table[:, 0].astype(np.intp), table[:, 4]
    order = np.argsort(np.random.default_rng(0).exponential(size=len(table)) / (weights / np.bincount(apps)[apps]))
    return table[np.sort(order[:count])]


def _compact(features: Mapping[str, Array]) -> dict[str, Array]:
    """A column of ones, the features' main directions, and as many again that say which apps are near each other.

    scikit-learn's TruncatedSVD and Nystroem predict no better. Loading them makes a small fit take 1.4 times as long,
    and 1.7 times the memory.
    """
    if not features:
        return {}
    matrix = np.array(list(features.values()))
    straight = np.zeros((len(matrix), _MOST_FEATURES))
    directions = np.linalg.eigh(matrix.T @ matrix)[1][:, -_MOST_FEATURES:]
    straight[:, : directions.shape[1]] = matrix @ directions / max(1e-9, math.sqrt((matrix**2).sum(axis=1).mean()))
    landmarks = straight[:: math.ceil(len(matrix) / _LANDMARKS)]
    nearness = _nearness(straight, landmarks)
    strengths, shapes = np.linalg.eigh(_nearness(landmarks, landmarks))
    curved = np.zeros_like(straight)
    curved[:, : len(strengths)] = (1.5 * nearness @ shapes / np.sqrt(strengths.clip(1e-6)))[:, -_MOST_FEATURES:]
    return dict(zip(features, np.column_stack([np.ones(len(matrix)), straight, curved]), strict=True))


def _nearness(points: Array, others: Array) -> Array:
    return np.asarray(np.exp(-0.5 * ((points[:, None] - others) ** 2).sum(axis=2)))


def _view(problem: Problem, chain: int) -> Array:
    """Chains take turns at seeing the straight features and the curved, so that their errors differ."""
    view = np.ones(problem.features.shape[1])
    view[slice(1, 1 + _MOST_FEATURES) if chain % 2 else slice(1 + _MOST_FEATURES, None)] = 0
    return view
