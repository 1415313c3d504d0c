"""What an app's features say of its times, before it has run on a device."""

import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slurm_hetero.model.device import kind_of
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.speeds import SAME_KIND_SPREAD

_APP_SPREAD, _PRIOR_APPS = 2.0, 2  # of apps' log times before any data, and how many apps that counts as
_FEWEST_APPS_FOR_FEATURES = 8
_SPARSITY = 0.05
_NEW_GROUP_INFLATION = 1.5  # errors on the apps that a regression was fitted to understate those on new ones


class FeatureModel:
    """An app's level, and its tilt toward each device, as sparse linear terms in its features."""

    def __init__(
        self, levels: Mapping[str, float], tilts: Mapping[str, Mapping[str, float]], features: Mapping[str, Array]
    ) -> None:
        """Both are by app, and are what is left of its log times after the site's usual time on each device."""
        by_device: dict[str, dict[str, float]] = defaultdict(dict)
        for app, own in tilts.items():
            for device, tilt in own.items():
                by_device[device][app] = tilt - statistics.fmean(own.values())
        lines = {device: _regression(apps, features) for device, apps in by_device.items()}
        self._tilts = {device: line for device, line in lines.items() if line.slopes is not None}
        self._mean_level = statistics.fmean(levels.values()) if levels else 0.0
        rest = {app: level - self._mean_level for app, level in levels.items()}
        self._level = _regression(rest, features)
        self._unknown_spread = _spread([*rest.values()])
        errors = [level - self._level(features.get(app)) for app, level in rest.items()]
        self._described_spread = min(self._unknown_spread, _NEW_GROUP_INFLATION * _spread(errors))

    def level(self, features: Array | None) -> LogEstimate:
        spread = self._unknown_spread if features is None else self._described_spread
        return LogEstimate(self._mean_level + self._level(features), Z90 * math.hypot(spread, SAME_KIND_SPREAD))

    def tilt(self, features: Array | None, device: str) -> float:
        if features is None or not self._tilts:
            return 0.0
        if device in self._tilts:
            return self._tilts[device](features)
        alike = [line(features) for other, line in self._tilts.items() if kind_of(other) == kind_of(device)]
        return statistics.fmean(alike or [0.0])


def _spread(values: Sequence[float]) -> float:
    return math.sqrt((sum(each**2 for each in values) + _PRIOR_APPS * _APP_SPREAD**2) / (len(values) + _PRIOR_APPS))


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
