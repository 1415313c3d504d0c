"""Boils runs down to what the models need: a time for each app on each device, and a slowdown for each company."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from slurm_hetero.model.run import CORE_WAIT, PROFILE, RATES, TIMEOUT, WALL, Run
from slurm_hetero.predict.sizes import excess_of, laws_of
from slurm_hetero.predict.steps import split_by_step

_WALL_WEIGHT = 0.25  # inputs vary between jobs, so a ratio of wall times says less than a measured rate
RATE_SPREAD = 0.1  # of a measured rate about the model. Wall times that spread more count for less again.
_PRIOR_WALL_SPREAD, _PRIOR_REPEATS = 0.2, 2
_UNCHECKED_STEP = 0.6  # taken off the weight of rates from different jobs, of which one may count in other steps
_MOST_SQUARE = 8.0
_BLOCK = 5  # runs; a change in an app shows once it has most of the newest block
_SMALLEST_CHANGE = 0.1
_MOST_COMPANIES = 24  # that stand in for a solo run
_Heard = tuple[int | None, str]  # by whom, and the app


class Unit(NamedTuple):
    """Runs that share a unit of work, so that their times compare."""

    owner: int | None
    app: str
    device: str
    source: str
    job: int | None
    cores: int | None
    gpus: int | None


class Cell(NamedTuple):
    """Repeats of one run, in log seconds."""

    centre: float
    spread: float  # as a standard deviation; 0 for a single run
    runs: int
    since: float  # older runs were of the app before it changed


class Company(NamedTuple):
    apps: tuple[str, ...]
    same_device: bool = True  # or else they share only the host


class Wall(NamedTuple):
    """The errors of a ratio of wall times, as variances."""

    own: float
    alone: float  # of the solo time, which all ratios of the unit share
    unit: int


class Ratio(NamedTuple):
    owner: int | None
    app: str
    device: str
    neighbours: tuple[str, ...]
    log_slowdown: float
    weight: float
    unanchored: int  # -1, or a number shared by ratios that are all off by the same unknown solo time
    wall: Wall | None = None  # if it is a ratio of wall times


@dataclass
class Evidence:
    alone: dict[Unit, Cell] = field(default_factory=dict)
    beside: dict[Unit, dict[Company, Cell]] = field(default_factory=dict)  # those with most runs, and those first
    wall_variances: dict[_Heard, float] = field(default_factory=dict)
    ratios: list[Ratio] = field(default_factory=list)
    host_ratios: list[Ratio] = field(default_factory=list)


def gather(runs: Iterable[Run]) -> Evidence:
    runs = [run for run in runs if run.source != TIMEOUT]
    evidence, laws, units = Evidence(), laws_of(runs), defaultdict[tuple[object, ...], list[Run]](list)
    for run in runs:
        if run.source == WALL and (excess := excess_of(laws, run.owner, run.app, run.size, run.limit)):
            run = replace(run, seconds=run.seconds / math.exp(excess))
        job = run.job is not None if run.source in RATES else run.job
        units[run.owner, run.app, run.device, run.source, job, run.cores, run.gpus].append(run)
    evidence.wall_variances = _wall_variances(units.values())
    for members in units.values():
        first = members[0]
        unit = Unit(first.owner, first.app, first.device, first.source, first.job, first.cores, first.gpus)
        is_by_jobs = unit.source in RATES and unit.job is not None
        usual, others = split_by_step(members) if is_by_jobs else ([], [members])
        if usual:
            _add_unit(evidence, unit._replace(job=None), usual)
        for own in others:
            _add_unit(evidence, unit._replace(job=own[0].job), own)
    # Beside an app's rates, the ratios of its wall times are only noise.
    pooled = (unit for unit in evidence.beside if unit.source in RATES and unit.job is None)
    rated = {(unit.app, unit.device) for unit in pooled if is_own(unit.owner, unit.app)}
    for ratios in (evidence.ratios, evidence.host_ratios):
        ratios[:] = [each for each in ratios if not (each.wall and (each.app, each.device) in rated)]
    return evidence


def is_own(owner: int | None, app: str) -> bool:
    return app.startswith(f"{owner}/")


def heard_by(owner: int | None, app: str) -> int | None:
    """The one user for whom a run counts, or None for all. A user's word on a shared app is for them alone."""
    return None if is_own(owner, app) else owner


def _wall_variances(units: Iterable[Sequence[Run]]) -> dict[_Heard, float]:
    """Of each app's log wall times in one company, drawn toward that of all apps."""
    squares, repeats = defaultdict[_Heard, float](float), defaultdict[_Heard, int](int)
    shared_squares, shared_repeats = _PRIOR_REPEATS * _PRIOR_WALL_SPREAD**2, _PRIOR_REPEATS
    for runs in (runs for runs in units if runs[0].source == WALL):
        last: dict[object, float] = {}
        app = heard_by(runs[0].owner, runs[0].app), runs[0].app
        squares[app] += 0
        for run in runs:
            if before := last.get(company := (run.neighbours, run.host_neighbours)):
                square = min(_MOST_SQUARE, math.log(run.seconds / before) ** 2 / 2)
                squares[app], repeats[app] = squares[app] + square, repeats[app] + 1
                if run.owner is None:
                    shared_squares, shared_repeats = shared_squares + square, shared_repeats + 1
            last[company] = run.seconds
    usual = _PRIOR_REPEATS * shared_squares / shared_repeats
    return {app: (own + usual) / (repeats[app] + _PRIOR_REPEATS) for app, own in squares.items()}


def _add_unit(evidence: Evidence, unit: Unit, runs: Sequence[Run]) -> None:
    if len(runs) == 1 and unit.job is not None and unit.source not in (PROFILE, CORE_WAIT):
        return  # one segment of one job compares with nothing, and there are many such
    solo = [(run.time, math.log(run.seconds)) for run in runs if not (run.neighbours or run.host_neighbours)]
    since, now, before = -math.inf, 0.0, 0.0
    if solo:
        cell = evidence.alone[unit] = cell_of(solo)
        since, now = cell.since, cell.centre
        before = statistics.median([value for time, value in solo if time is not None and time < since] or [now])
    companies: dict[tuple[tuple[str, ...], bool], list[tuple[float | None, float]]] = defaultdict(list)
    for run in runs:
        # Beside a neighbour on the same accelerator, what the host's others add is too small to tell.
        if apps := run.neighbours or run.host_neighbours:
            # Compare each run with the app as it was then.
            baseline = before if run.time is not None and run.time < since else now
            companies[apps if len(apps) == 1 else tuple(sorted(apps)), bool(run.neighbours)].append(
                (run.time, math.log(run.seconds) - baseline)
            )
    cells = {Company(*company): cell_of(values) for company, values in companies.items()}

    unanchored, wall = -1, None
    if cells:
        most_run = sorted(cells.items(), key=lambda entry: -entry[1].runs)[:_MOST_COMPANIES]
        evidence.beside[unit] = {company: cell._replace(centre=cell.centre + now) for company, cell in most_run}
    if not solo and unit.source != CORE_WAIT:
        unanchored = len(evidence.beside)
        if len(cells) < 2:
            return
    for company, cell in cells.items():
        weight = float(cell.runs)
        if unit.source in RATES and unit.job is None and runs[0].job is not None:
            weight -= _UNCHECKED_STEP
        if unit.source == WALL:
            variance = evidence.wall_variances[heard_by(unit.owner, unit.app), unit.app]
            wall = Wall(variance / cell.runs, variance / max(1, len(solo)), len(evidence.beside))
            weight = min(_WALL_WEIGHT * cell.runs, RATE_SPREAD**2 / (wall.own + wall.alone))
        ratios = evidence.ratios if company.same_device else evidence.host_ratios
        ratios.append(Ratio(unit.owner, unit.app, unit.device, company.apps, cell.centre, weight, unanchored, wall))


def cell_of(timed_values: list[tuple[float | None, float]]) -> Cell:
    if len(timed_values) == 1:
        return Cell(timed_values[0][1], 0.0, 1, -math.inf)
    values, since = [value for _, value in timed_values], -math.inf
    timed = sorted(((time, value) for time, value in timed_values if time is not None), reverse=True)
    if len(timed) > _BLOCK and timed[0][0] > timed[-1][0]:
        current = _since_last_change([value for _, value in timed])
        if current < len(timed):
            values, since = [value for _, value in timed[:current]], timed[current - 1][0]
    middle, spread = statistics.median(values), _spread(values)
    if spread > RATE_SPREAD:  # among noisy values, a mean with the outliers drawn in wastes fewer of them
        middle += statistics.fmean([max(-2 * spread, min(2 * spread, each - middle)) for each in values])
    return Cell(middle, spread, len(values), since)


def _since_last_change(newest_first: list[float]) -> int:
    """How many of the newest values belong together. Medians of blocks keep a lone outlier from ending them."""
    steps = [abs(after - before) for before, after in pairwise(newest_first)]
    tolerance = max(_SMALLEST_CHANGE, 3 * statistics.median(steps))
    level = statistics.median(newest_first[:_BLOCK])
    for start in range(_BLOCK - 2, len(newest_first) - 2):
        older = statistics.median(newest_first[start : start + _BLOCK])
        if abs(older - level) > tolerance:
            changed = (index for index in range(start, start + _BLOCK) if abs(newest_first[index] - level) > tolerance)
            return next(changed, start)
    return len(newest_first)


def _spread(values: list[float]) -> float:
    """From the 80th percentile of deviations, which the odd outlier does not reach."""
    if len(values) == 2:
        return abs(values[0] - values[1]) / math.sqrt(2)
    centre = statistics.median(values)
    deviations = sorted(abs(value - centre) for value in values)
    return deviations[math.ceil(0.8 * len(values)) - 1] / 1.28
