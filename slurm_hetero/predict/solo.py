"""How long an app takes on a device with nothing beside it."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from slurm_hetero.model.run import PROFILE, RATES, WALL
from slurm_hetero.predict.devices import DeviceModel
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.evidence import Evidence, is_own
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.measures import Slowdown, SoloTime, solo_times
from slurm_hetero.predict.speeds import Measure, Speed, Speeds
from slurm_hetero.predict.user_influence import apps_heard

_Key = tuple[int | None, str]  # an app as all see it, or as one user does
_ByCores = dict[int | None, SoloTime]  # None is the size with the most runs
_INPUT_SPREAD = 0.15  # how far a ratio of two devices, as it was once measured, may be from that for the app's jobs
_CONTRADICTION = 4.0  # standard deviations


class _Measured(NamedTuple):
    """An app's times in one unit of work."""

    source: str
    job: int | None
    owner: int | None
    by_device: dict[str, _ByCores]


class _Known(NamedTuple):
    times: dict[str, dict[int | None, LogEstimate]]  # by device and cores
    doubts: dict[str, float]
    source: str  # of the unit that the times are in
    owner: int | None  # likewise


class SoloModel:
    def __init__(self, evidence: Evidence, features: Mapping[str, Array], slowdown: Slowdown) -> None:
        units = _units(evidence, slowdown)
        measures = {key: _measures(own) for key, own in units.items()}
        most_run = sorted(units, key=lambda key: -sum(len(each) for each in measures[key] if len(each) > 1))
        comparing = [key for key in most_run if any(len(each) > 1 for each in measures[key])]
        # An app counts once: as its owner sees it if it is theirs, and otherwise as all do.
        theirs = {app for owner, app in units if is_own(owner, app)}
        heard = apps_heard({key: max(map(_span, measures[key])) for key in comparing if _speaks_for(*key, theirs)})
        speeds = Speeds(measures, heard)
        self._known = {key: _in_one_unit(own[0], speeds.of(key)) for key, own in units.items()}
        times = {
            key[1]: {device: sizes[None].centre for device, sizes in self._known[key].times.items()}
            for key in (*(key for key in units if key[0] is None), *heard)
        }
        self.devices = DeviceModel(times, features, {app for owner, app in units if owner is None})

    def has_times(self, app: str | None, user: int | None) -> bool:
        return (None, app) in self._known or (user, app) in self._known

    def times_whole_jobs(self, app: str, user: int | None) -> bool:
        """Otherwise its times are for a count of progress, and say nothing of how long a job is."""
        return self._of(app, user).source not in RATES

    def level_owner(self, app: str, user: int | None) -> int | None:
        """On whose word the length of its usual job rests."""
        return self._of(app, user).owner

    def timed_devices(self, app: str, user: int | None) -> frozenset[str]:
        return frozenset(self._of(app, user).times) if self.has_times(app, user) else frozenset()

    def predict(self, app: str, device: str, user: int | None, cores: int | None) -> LogEstimate:
        """For an app that has times."""
        known = {each: sizes.get(cores, sizes[None]) for each, sizes in self._of(app, user).times.items()}
        return known.get(device) or self.devices.from_other_devices(app, device, known)

    def doubt(self, app: str, device: str, user: int | None) -> float:
        """Of its log time there, against that on its best known device, as a standard deviation."""
        known = self._of(app, user)
        if device in known.doubts:
            return known.doubts[device]
        exact = {each: LogEstimate(0.0, Z90 * doubt) for each, doubt in known.doubts.items()}
        return self.devices.from_other_devices(app, device, exact).reach / Z90

    def _of(self, app: str, user: int | None) -> _Known:
        return self._known.get((user, app)) or self._known[None, app]


def _span(measures: Mapping[str, Measure]) -> float:
    return max(measures.values()).centre - min(measures.values()).centre


def _speaks_for(owner: int | None, app: str, theirs: set[str]) -> bool:
    return app not in theirs if owner is None else is_own(owner, app)


def _units(evidence: Evidence, slowdown: Slowdown) -> dict[_Key, list[_Measured]]:
    """The unit nearest to a whole job comes first. A user has the shared ones too."""
    found: dict[_Key, dict[tuple[str, int | None], _Measured]] = defaultdict(dict)
    for each in sorted(solo_times(evidence, slowdown), key=lambda each: each.runs):
        owner, app, device, source, job, cores, _ = each.unit
        measured = found[owner, app].setdefault((source, job), _Measured(source, job, owner, {}))
        sizes = measured.by_device.setdefault(device, {})
        sizes[cores] = sizes[None] = each

    def order(unit: _Measured) -> tuple[object, ...]:
        source = unit.source
        return source != WALL, source != "", source in RATES, source == PROFILE, unit.owner is None, -(unit.job or 0)

    return {
        (owner, app): sorted(
            [*own.values(), *(found.get((None, app), {}) if owner is not None else {}).values()], key=order
        )
        for (owner, app), own in found.items()
    }


def _measures(units: list[_Measured]) -> list[dict[str, Measure]]:
    """Wall times check what jobs print. But it takes many of them to outweigh a measured ratio of two devices."""
    has_walls, measures = units[0].source == WALL, list[dict[str, Measure]]()
    for unit in units:
        is_printed = unit.source in RATES and unit.owner is not None
        more = _INPUT_SPREAD**2 / 2 if has_walls and unit.source != WALL and not is_printed else 0.0
        times = ((device, sizes[None]) for device, sizes in unit.by_device.items())
        own = {device: Measure(each.time.centre, each.variance + more + 1e-6) for device, each in times}
        if not (has_walls and is_printed and _contradict(own, measures[0])):
            measures.append(own)
    return measures


def _contradict(rates: Mapping[str, Measure], walls: Mapping[str, Measure]) -> bool:
    gaps = [
        (rates[each].centre - walls[each].centre, rates[each].variance + walls[each].variance)
        for each in rates.keys() & walls
    ]
    return any(
        abs(one[0] - other[0]) > _CONTRADICTION * math.sqrt(one[1] + other[1] + _INPUT_SPREAD**2)
        for one, other in itertools.combinations(gaps, 2)
    )


def _in_one_unit(unit: _Measured, speeds: Mapping[str, Speed]) -> _Known:
    """The speeds say how the devices compare, and the unit gives them their level."""
    usual = {device: sizes[None] for device, sizes in unit.by_device.items()}
    weights = [1 / (each.variance + 1e-6) for each in usual.values()]
    level = statistics.fmean([each.time.centre - speeds[device].log_seconds for device, each in usual.items()], weights)
    reach = statistics.fmean([each.time.reach for each in usual.values()], weights)
    times: dict[str, dict[int | None, LogEstimate]] = {}
    for device, (log_seconds, doubt) in speeds.items():
        if device in usual:
            shift = level + log_seconds - usual[device].time.centre
            times[device] = {
                cores: LogEstimate(each.time.centre + shift, reach if unit.source == WALL else each.time.reach)
                for cores, each in unit.by_device[device].items()
            }
        else:
            times[device] = {None: LogEstimate(level + log_seconds, math.hypot(reach, Z90 * doubt))}
    return _Known(times, {device: each.doubt for device, each in speeds.items()}, unit.source, unit.owner)
