"""An app's time alone on a device, in each unit of work that it has runs in."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slurm_hetero.model.run import CORE_WAIT, PROFILE, RATES, WALL
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.evidence import Cell, Company, Evidence, Unit, heard_by

Slowdown = Callable[[Unit, Company], LogEstimate]
_RATE_SPREAD, _MEASURED_SPREAD = 0.05, 0.01  # between repeats, before any are seen
_PRIOR_RUNS = 2
_MOST_COMPANIES = 24  # that stand in for a solo run
_ODD_INPUT, _ODD_STEP = 0.8, 0.1  # variances: a lone job may be far larger than the others, or count in other steps


class SoloTime(NamedTuple):
    unit: Unit
    runs: int
    time: LogEstimate  # of the next run
    variance: float  # of its centre


def solo_times(evidence: Evidence, slowdown: Slowdown) -> Iterator[SoloTime]:
    repeats: dict[str, list[Cell]] = defaultdict(list)
    for unit, cell in evidence.alone.items():
        if unit.owner is None and cell.runs > 1 and unit.source not in (WALL, *RATES):
            repeats[unit.source].append(cell)
    usual = {source: _pooled(cells, _MEASURED_SPREAD) for source, cells in repeats.items()}

    for unit in filter(_says_a_time, evidence.alone | evidence.beside):
        alone, is_by_jobs = evidence.alone.get(unit), unit.source in RATES and unit.owner is not None
        prior = _RATE_SPREAD if is_by_jobs else usual.get(unit.source, _MEASURED_SPREAD)
        cells = [(alone, LogEstimate(0.0, 0.0))] if alone else []
        if unit.source == WALL or not alone:  # wall times are too noisy to do without any
            most_run = sorted(evidence.beside.get(unit, {}).items(), key=lambda entry: -entry[1].runs)
            cells += [(cell, slowdown(unit, company)) for company, cell in most_run[:_MOST_COMPANIES]]
        if unit.source == WALL:
            spread = math.sqrt(evidence.wall_variances[heard_by(unit.owner, unit.app), unit.app])
        else:
            spread = _pooled([cells[0][0]], prior)
        runs, (centre, variance) = sum(cell.runs for cell, _ in cells), _combined(cells, spread)
        reach = Z90 * math.sqrt(spread**2 + variance)
        variance += _ODD_INPUT / runs**2 if unit.source == WALL else _ODD_STEP / runs**3 if is_by_jobs else 0
        yield SoloTime(unit, runs, LogEstimate(centre, reach), variance)


def _combined(cells: list[tuple[Cell, LogEstimate]], spread: float) -> tuple[float, float]:
    """Each cell without its slowdown. Those far from the others count as if they were nearer."""
    guesses = [cell.centre - slowed.centre for cell, slowed in cells]
    variances = [spread**2 / cell.runs + (slowed.reach / Z90) ** 2 for cell, slowed in cells]
    weights, middle = [1 / each for each in variances], statistics.median(guesses)
    bounds = [2 * math.sqrt(each + spread**2) for each in variances]
    tame = [max(middle - bound, min(middle + bound, guess)) for guess, bound in zip(guesses, bounds, strict=True)]
    shared = min((slowed.reach / Z90) ** 2 for _, slowed in cells) / 2  # errors about the app itself do not average out
    return statistics.fmean(tame if len(cells) > 2 else guesses, weights), 1 / sum(weights) + shared


def _says_a_time(unit: Unit) -> bool:
    """A unit of work that holds for one job alone says nothing of the next. A profile at least compares devices."""
    return unit.source != CORE_WAIT and (unit.job is None or unit.source == PROFILE)


def _pooled(cells: list[Cell], prior: float) -> float:
    squares = sum((cell.runs - 1) * cell.spread**2 for cell in cells) + _PRIOR_RUNS * prior**2
    return math.sqrt(squares / (sum(cell.runs - 1 for cell in cells) + _PRIOR_RUNS))
