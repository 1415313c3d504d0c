"""How long an app takes on a device with nothing beside it."""

import copy
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from slurm_hetero.model.run import RATES, TIMEOUT, WALL, Run
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.evidence import Evidence, Unit, is_own
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.from_features import FeatureModel
from slurm_hetero.predict.measures import Slowdown, SoloTime, measured_times
from slurm_hetero.predict.rates import rate_time
from slurm_hetero.predict.sizes import Laws, excess_of, laws_of
from slurm_hetero.predict.speeds import Measures, SiteSpeeds, Speeds
from slurm_hetero.predict.units import AppTimes, Size, app_times, site_measures, size_on
from slurm_hetero.predict.user_influence import apps_heard
from slurm_hetero.predict.walls import Noise, noise_of, wall_times, walls_of

_STALE = 0.1  # the share of the apps that compare devices which may change, before the site's speeds are refitted
_WELL_KNOWN = 0.2**2  # the variance of an app's ratio, for it to show what its features mean


class _Known(NamedTuple):
    times: AppTimes
    speeds: Speeds
    devices: frozenset[str]  # on which it has been timed
    levels: Mapping[Size | None, LogEstimate]  # what turns its speeds into times


class SoloModel:
    def __init__(
        self, runs: Sequence[Run], evidence: Evidence, features: Mapping[str, Array], slowdown: Slowdown, past: Measures
    ) -> None:
        self._past = past
        self._features, self._measured = features, _by_app(measured_times(evidence, slowdown))
        self._apps: dict[str, dict[int | None, AppTimes]] = {}  # as all see each, or as one user does
        self._laws: Laws = {}
        self._noise: Noise | None = None
        self._take_in(self._measured.keys(), runs, slowdown)
        heard = self._fit_site(None)
        levels = {app: self._level(self._of(app, None)) for app, own in self._apps.items() if None in own}
        tilts = {app: self._tilts(self._of(app, owner)) for owner, app in heard if app in features}
        self._described = FeatureModel(levels, {app: own for app, own in tilts.items() if len(own) > 1}, features)

    def updated(self, runs: Mapping[str, Sequence[Run]], slowdown: Slowdown) -> "SoloModel":
        """With all the runs of the apps that have had jobs since."""
        new = copy.copy(self)
        new._take_in(runs.keys(), [run for own in runs.values() for run in own], slowdown)
        views = [each for app in runs for each in new._apps[app].values()]
        new._unheard = self._unheard | {app for app in runs if any(each.span >= 0 for each in new._apps[app].values())}
        if len(new._unheard) > _STALE * self._heard or not all(map(self._is_familiar, views)):
            new._fit_site(self.site)
        else:
            new._known = {key: known for key, known in self._known.items() if key[1] not in runs}
        return new

    def has_times(self, app: str | None, user: int | None) -> bool:
        return None in (views := self._apps.get(app or "", {})) or user in views

    def times_whole_jobs(self, app: str, user: int | None) -> bool:
        """Otherwise its times are for a count of progress, and say nothing of how long a job is."""
        return self._view(app, user).unit.source not in RATES

    def knows_sizes(self, app: str, user: int | None) -> bool:
        return (self._view(app, user).unit.owner, app, True) in self._laws

    def excess(self, app: str, user: int | None, size: float | None, limit: float | None) -> float:
        """The log of such a job's time over that of the app's usual job."""
        return excess_of(self._laws, self._view(app, user).unit.owner, app, size, limit)

    def timed_devices(self, app: str, user: int | None) -> frozenset[str]:
        return self._of(app, user).devices if self.has_times(app, user) else frozenset()

    def predict(
        self, app: str | None, device: str, user: int | None, cores: int | None = None, gpus: int | None = None
    ) -> LogEstimate:
        """For an app with neither times nor features, this is any app's time, with an interval to match."""
        centre = self.relative(app, device, user, cores, gpus)
        if app is None or not self.has_times(app, user):
            return self._described.level(self._features.get(app or "")).times(LogEstimate(centre, 0.0))
        known, size = self._of(app, user), size_on(device, cores, gpus)
        unit, group = known.times.unit, size if size in known.levels else None
        if (timed := unit.by_size[group].get(device)) is None:
            reach = math.hypot(known.levels[group].reach, Z90 * self.doubt(app, device, user))
        else:
            reach = known.levels[group].reach if unit.source == WALL else timed.time.reach
        return LogEstimate(known.levels[None].centre + centre, reach)

    def relative(
        self, app: str | None, device: str, user: int | None, cores: int | None = None, gpus: int | None = None
    ) -> float:
        """Its log time, on the scale on which the site's usual app has `site.of_any_app`."""
        features = self._features.get(app or "")
        if app is None or not self.has_times(app, user):
            return self.site.of_any_app.log_seconds(device) + self._described.tilt(features, device)
        known = self._of(app, user)
        centre = known.speeds.log_seconds(device)
        if device not in known.devices and features is not None:
            tilts = [self._described.tilt(features, each) for each in sorted(known.devices)]
            centre += self._described.tilt(features, device) - statistics.fmean(tilts)
        usual = known.levels[None]
        return centre + known.levels.get(size_on(device, cores, gpus), usual).centre - usual.centre

    def speeds(self, app: str | None, user: int | None) -> Speeds:
        return self._of(app, user).speeds if app and self.has_times(app, user) else self.site.of_any_app

    def doubt(self, app: str, device: str, user: int | None) -> float:
        """Of its log time there, against that on its best known device, as a standard deviation."""
        known = self._of(app, user)
        return math.sqrt(known.speeds.variance(device, known.times.best_known))

    def _is_familiar(self, times: AppTimes) -> bool:
        """Whether the site knows its devices, and has compared those that it compares."""
        pairs = (pair for unit in times.measures for pair in pairwise(unit))
        return _devices(times) <= self.site.places.keys() and all(self.site.has_compared(*pair) for pair in pairs)

    def _take_in(self, apps: Collection[str], runs: Sequence[Run], slowdown: Slowdown) -> None:
        walls, rates = _units_of_jobs(runs)
        self._laws = {**self._laws, **laws_of(runs)}
        alone = walls_of(walls, self._laws, slowdown)
        self._noise = self._noise or noise_of(alone)
        of_jobs = _by_app([*wall_times(alone, self._noise), *(rate_time(*each, slowdown) for each in rates.items())])
        times = {app: [*self._measured.get(app, ()), *of_jobs.get(app, ())] for app in (*apps, *of_jobs)}
        self._apps = self._apps | {app: app_times(own) for app, own in times.items()}

    def _fit_site(self, earlier: SiteSpeeds | None) -> list[tuple[int | None, str]]:
        """An app counts once: as its owner sees it if it is theirs, and otherwise as all do."""
        views, devices = {}, set[str]()
        for app, own in self._apps.items():
            devices.update(*(unit for each in own.values() for unit in each.measures))
            owner = next((owner for owner in own if is_own(owner, app)), None)
            if owner in own and own[owner].span >= 0:
                views[owner, app] = own[owner]
        most_run = sorted(views, key=lambda key: -sum(map(len, views[key].measures)))
        heard = apps_heard({key: views[key].span for key in most_run})
        self.site = SiteSpeeds(devices, site_measures([views[key] for key in heard]), earlier, self._past)
        self._heard, self._unheard = len(heard), frozenset[str]()
        self._known: dict[tuple[int | None, str], _Known] = {}  # each is worked out when it is first asked for
        return heard

    def _view(self, app: str, user: int | None) -> AppTimes:
        return self._apps[app].get(user) or self._apps[app][None]

    def _of(self, app: str, user: int | None) -> _Known:
        owner = user if user in self._apps[app] else None
        if (known := self._known.get((owner, app))) is None:
            times = self._view(app, user)
            speeds = self.site.of(times.measures)
            levels = {size: _level_of(own, speeds) for size, own in times.unit.by_size.items()}
            known = self._known[owner, app] = _Known(times, speeds, _devices(times), levels)
        return known

    def _level(self, known: _Known) -> float:
        gaps = (known.speeds.log_seconds(each) - self.site.of_any_app.log_seconds(each) for each in known.devices)
        return known.levels[None].centre + statistics.fmean(gaps)

    def _tilts(self, known: _Known) -> dict[str, float]:
        return {
            device: known.speeds.log_seconds(device) - self.site.of_any_app.log_seconds(device)
            for device in sorted(known.devices)
            if known.speeds.variance(device, known.times.best_known) < _WELL_KNOWN
        }


def _units_of_jobs(runs: Iterable[Run]) -> tuple[dict[Unit, list[Run]], dict[Unit, list[Run]]]:
    """Those of wall times, with the timeouts, and those of rates."""
    found: dict[tuple[int | None, str, str, str, None, int | None, int | None], list[Run]] = defaultdict(list)
    for run in runs:
        if (source := WALL if run.source == TIMEOUT else run.source) == WALL or source in RATES:
            found[run.owner, run.app, run.device, source, None, None if run.gpus else run.cores, run.gpus].append(run)
    units = {Unit(*key): own for key, own in found.items()}
    walls = {unit: own for unit, own in units.items() if unit.source == WALL}
    return walls, {unit: own for unit, own in units.items() if unit not in walls}


def _by_app(times: Iterable[SoloTime]) -> dict[str, list[SoloTime]]:
    by_app: dict[str, list[SoloTime]] = {}
    for each in times:
        by_app.setdefault(each.unit.app, []).append(each)
    return by_app


def _devices(times: AppTimes) -> frozenset[str]:
    return frozenset[str]().union(*times.measures)


def _level_of(times: Mapping[str, SoloTime], speeds: Speeds) -> LogEstimate:
    weights = [1 / (each.variance + 1e-6) for each in times.values()]
    levels = [each.time.centre - speeds.log_seconds(device) for device, each in times.items()]
    reach = statistics.fmean([each.time.reach for each in times.values()], weights)
    return LogEstimate(statistics.fmean(levels, weights), reach)
