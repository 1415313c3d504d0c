"""One app's times in each of its units of work, and what they say of its devices."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.run import PROFILE, RATES, WALL
from slurm_hetero.predict.measures import SoloTime
from slurm_hetero.predict.speeds import Measure, Measures

Size = tuple[str, int | None]  # a kind of device, and a job's cores or GPUs there
_INPUT_SPREAD = 0.15  # how far a ratio of two devices, as it was once measured, may be from that for the app's jobs
_CONTRADICTION = 4.0  # standard deviations
_ENOUGH_APPS = 5


class Timed(NamedTuple):
    """In one unit of work."""

    source: str
    job: int | None
    owner: int | None
    by_size: Mapping[Size | None, Mapping[str, SoloTime]]  # and by device. None is each kind's most common size.


class AppTimes(NamedTuple):
    unit: Timed  # the one nearest to a whole job
    measures: Measures
    best_known: str
    span: float  # the log of its slowest time over its fastest, as far as that is sure. Below 0, nothing compares.
    wall_units: int  # how many of the measures are of wall times. They come first.


def size_on(device: str, cores: int | None, gpus: int | None) -> Size:
    """The cores that come with a GPU often depend on its model."""
    return kind_of(device), cores if is_cpu(device) else gpus


def app_times(times: Sequence[SoloTime]) -> dict[int | None, AppTimes]:
    """As all see the app, and as each user does on whose word it has runs."""
    found: dict[tuple[str, int | None, int | None], list[SoloTime]] = defaultdict(list)
    for each in times:
        found[each.unit.source, each.unit.job, each.unit.owner].append(each)
    units = sorted((Timed(*key, _by_size(own)) for key, own in found.items()), key=_order)
    owners = dict.fromkeys(unit.owner for unit in units)
    return {owner: _as_one([unit for unit in units if unit.owner in (None, owner)]) for owner in owners}


def site_measures(apps: Sequence[AppTimes]) -> list[Measures]:
    """Without wall times where other apps have surer measures: if long jobs go to fast devices, all walls err alike."""
    pairs = ({pair for unit in each.measures[each.wall_units :] for pair in _pairs(unit)} for each in apps)
    sure = {pair for pair, count in Counter(itertools.chain.from_iterable(pairs)).items() if count >= _ENOUGH_APPS}
    kept = (
        [
            unit
            for index, unit in enumerate(each.measures)
            if index >= each.wall_units or not sure.issuperset(_pairs(unit))
        ]
        for each in apps
    )
    return [own for own in kept if any(len(unit) > 1 for unit in own)]


def _pairs(devices: Iterable[str]) -> Iterable[tuple[str, str]]:
    return itertools.combinations(sorted(devices), 2)


def _order(unit: Timed) -> tuple[object, ...]:
    source = unit.source
    return source != WALL, source != "", source in RATES, source == PROFILE, unit.owner is None, -(unit.job or 0)


def _by_size(times: Iterable[SoloTime]) -> dict[Size | None, dict[str, SoloTime]]:
    sized = [(size_on(each.unit.device, each.unit.cores, each.unit.gpus), each) for each in times]
    runs = Counter[Size]()
    for size, each in sized:
        runs[size] += each.runs
    usual = {size[0]: size for size, _ in reversed(runs.most_common())}
    by_size: dict[Size | None, dict[str, SoloTime]] = {}
    for size, each in sorted(sized, key=lambda each: each[1].runs):
        by_size.setdefault(None if size == usual[size[0]] else size, {})[each.unit.device] = each
    return by_size


def _as_one(units: Sequence[Timed]) -> AppTimes:
    measures, precisions = _measures(units), defaultdict[str, float](float)
    for device, measure in (each for unit in measures for each in unit.items()):
        precisions[device] += 1 / measure.variance
    span = max((_span(unit.values()) for unit in measures if len(unit) > 1), default=-1.0)
    wall_units = sum(len(unit.by_size) for unit in units if unit.source == WALL)
    return AppTimes(units[0], measures, max(precisions, key=precisions.__getitem__), span, wall_units)


def _measures(units: Sequence[Timed]) -> Measures:
    """Wall times check what jobs print. But it takes many of them to outweigh a measured ratio of two devices."""
    has_walls, measures = units[0].source == WALL, list[dict[str, Measure]]()
    for unit in units:
        is_printed = unit.source in RATES and unit.owner is not None
        more = _INPUT_SPREAD**2 / 2 if has_walls and unit.source != WALL and not is_printed else 0.0
        for size in sorted(unit.by_size, key=bool):
            times = unit.by_size[size].items()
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


def _span(measures: Iterable[Measure]) -> float:
    ends = [(centre - math.sqrt(variance), centre + math.sqrt(variance)) for centre, variance in measures]
    return max(0.0, max(low for low, _ in ends) - min(high for _, high in ends))
