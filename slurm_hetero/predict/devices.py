"""What all apps together say about devices: how long an app takes on one that it has not run on."""

import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from slurm_hetero.model.device import kind_of
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.features import Array

Times = Mapping[str, Mapping[str, float]]  # log seconds, by app and device

SAME_KIND_SPREAD, OTHER_KIND_SPREAD, _APP_SPREAD = 0.5, 1.0, 2.0  # before any data, as standard deviations
PRIOR_APPS = 2  # how many apps those count as
_FEWEST_APPS_FOR_FEATURES = 8
_SPARSITY = 0.05
_NEW_GROUP_INFLATION = 1.5  # errors on the apps that a regression was fitted to understate those on new ones


class DeviceModel:
    """log seconds = the app's level + the device's offset, each with a sparse linear term in the app's features."""

    def __init__(self, times: Times, features: Mapping[str, Array], shared: Container[str]) -> None:
        """Only the `shared` apps say how long an app runs. The others' units may be anything."""
        self._features = features
        self._offsets = _device_offsets(times)
        levels = {app: statistics.fmean(t - self._offsets[d] for d, t in own.items()) for app, own in times.items()}
        by_device: dict[str, dict[str, float]] = defaultdict(dict)
        for app, own in times.items():
            for device, seconds in own.items() if len(own) > 1 else ():
                by_device[device][app] = seconds - levels[app] - self._offsets[device]
        self._tilts = {device: _regression(rest, features) for device, rest in by_device.items()}
        levels = {app: level for app, level in levels.items() if app in shared}
        self._mean_level = statistics.fmean(levels.values()) if levels else 0.0
        self.uses_features = sum(app in features for app in levels) >= _FEWEST_APPS_FOR_FEATURES
        self._level = _regression({app: level - self._mean_level for app, level in levels.items()}, features)

        level_errors = [level - self._mean_level - self._level(features.get(app)) for app, level in levels.items()]
        squares: dict[frozenset[str], list[float]] = defaultdict(list)
        for app, own in times.items():
            rest = {device: seconds - self._offset(features.get(app), device) for device, seconds in own.items()}
            for one, other in combinations(rest, 2):
                squares[frozenset((one, other))].append((rest[one] - rest[other]) ** 2)
        self._squares = {pair: (sum(each), len(each)) for pair, each in squares.items()}
        total = sum((level - self._mean_level) ** 2 for level in levels.values())
        self._unknown_spread = _blend(total, len(levels), _APP_SPREAD)
        self._described_spread = _NEW_GROUP_INFLATION * _blend(
            sum(error**2 for error in level_errors), len(levels), _APP_SPREAD
        )

    def from_other_devices(self, app: str, device: str, known: Mapping[str, LogEstimate]) -> LogEstimate:
        """Each device that the app has run on gives a guess, and those most like this one count most."""
        own, guesses, reaches = self._features.get(app), [], []
        for other, time in known.items():
            prior = SAME_KIND_SPREAD if kind_of(other) == kind_of(device) else OTHER_KIND_SPREAD
            spread = _blend(*self._squares.get(frozenset((device, other)), (0.0, 0)), prior)
            guesses.append(time.centre - self._offset(own, other) + self._offset(own, device))
            reaches.append(math.hypot(time.reach, Z90 * spread))
        return LogEstimate(statistics.fmean(guesses, [reach**-2 for reach in reaches]), min(reaches))

    def without_runs(self, features: Array | None, device: str) -> LogEstimate:
        spread = self._unknown_spread if features is None else min(self._described_spread, self._unknown_spread)
        centre = self._mean_level + self._level(features) + self._offset(features, device)
        return LogEstimate(centre, Z90 * math.hypot(spread, SAME_KIND_SPREAD))

    def compares(self, one: str, other: str) -> bool:
        """Whether any app has run on devices of both kinds. If not, their ratio is only the prior's."""
        return any(set(map(kind_of, pair)) == {kind_of(one), kind_of(other)} for pair in self._squares)

    def has_compared(self, one: str, other: str) -> bool:
        linked = {one}
        while more := {each for pair in self._squares if pair & linked for each in pair} - linked:
            linked |= more
        return other in linked

    def of_any_app(self, device: str) -> LogEstimate:
        own = [each for pair, each in self._squares.items() if device in pair]
        spread = _blend(sum(each[0] for each in own), sum(each[1] for each in own), OTHER_KIND_SPREAD)
        return LogEstimate(self._offset(None, device), Z90 * spread / math.sqrt(2))

    def beside_slowest(self, device: str) -> float:
        """The log of any app's time on this device over its time on the slowest."""
        return self._offset(None, device) - max(self._offsets.values(), default=0.0)

    def _offset(self, features: Array | None, device: str) -> float:
        if device in self._offsets:
            return self._offsets[device] + (self._tilts[device](features) if device in self._tilts else 0)
        # A new model starts from the older ones of its kind.
        alike = [other for other in self._offsets if kind_of(other) == kind_of(device)] or list(self._offsets)
        return statistics.fmean(self._offset(features, other) for other in alike) if alike else 0.0


def _blend(squares: float, count: int, prior: float) -> float:
    return math.sqrt((squares + PRIOR_APPS * prior**2) / (count + PRIOR_APPS))


def _device_offsets(times: Times) -> dict[str, float]:
    """Least squares over the apps that have run on several devices, with a pull toward each kind's mean."""
    devices = {device: index for index, device in enumerate(sorted({d for own in times.values() for d in own}))}
    normal, right = np.zeros((len(devices), len(devices))), np.zeros(len(devices))
    for own in times.values():
        if len(own) > 1:
            where, values = [devices[device] for device in own], np.array(list(own.values()))
            normal[np.ix_(where, where)] += np.eye(len(own)) - 1 / len(own)
            right[where] += values - values.mean()
    kinds = np.array([kind_of(device) for device in devices])
    same_kind = (kinds[:, None] == kinds[None, :]).astype(float)
    prior = np.linalg.inv(2 * same_kind + 2 * np.eye(len(devices)))
    return dict(zip(devices, np.linalg.solve(normal + prior, right).tolist(), strict=True))


@dataclass(frozen=True)
class _Line:
    slopes: Array | None = None
    intercept: float = 0.0
    low: Array | float = -math.inf  # it is not followed beyond its data
    high: Array | float = math.inf

    def __call__(self, own: Array | None) -> float:
        if own is None or self.slopes is None:
            return 0.0
        return float(own.clip(self.low, self.high) @ self.slopes + self.intercept)


def _regression(targets: Mapping[str, float], features: Mapping[str, Array]) -> _Line:
    apps = [app for app in targets if app in features]
    values = np.array([targets[app] for app in apps])
    if len(apps) < _FEWEST_APPS_FOR_FEATURES or values.std() < 1e-9:
        return _Line()
    # Importing these takes longer than a fit without features does.
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import Lasso

    matrix = np.array([features[app] for app in apps])
    unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), unchecked:
        model = Lasso(alpha=_SPARSITY * values.std()).fit(matrix, values)
    return _Line(model.coef_, float(model.intercept_), matrix.min(axis=0), matrix.max(axis=0))
