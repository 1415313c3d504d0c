"""An app's time alone on a device, in each unit of work that it has been profiled or imported in."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slurm_hetero.model.run import CORE_WAIT, PROFILE, RATES, WALL, Run
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.evidence import Cell, Company, Evidence, Unit

Slowdown = Callable[[Unit, Company], LogEstimate]
_MEASURED_SPREAD = 0.01  # between repeats, before any are seen
_PRIOR_RUNS = 2


class SoloTime(NamedTuple):
    unit: Unit
    runs: int
    time: LogEstimate  # of the next run
    variance: float  # of its centre


def measured_times(evidence: Evidence, slowdown: Slowdown) -> Iterator[SoloTime]:
    units = [unit for unit in evidence.alone | evidence.beside if _says_a_time(unit)]
    repeats: dict[str, list[Cell]] = defaultdict(list)
    for unit in units:
        if unit.owner is None and unit in evidence.alone:
            repeats[unit.source].append(evidence.alone[unit])
    usual = {source: _pooled(cells, _MEASURED_SPREAD) for source, cells in repeats.items()}

    for unit in units:
        beside = ((cell, slowdown(unit, company)) for company, cell in evidence.beside.get(unit, {}).items())
        cells = [(evidence.alone[unit], LogEstimate(0.0, 0.0))] if unit in evidence.alone else [*beside]
        spread = _pooled([cells[0][0]], usual.get(unit.source, _MEASURED_SPREAD))
        runs, (centre, variance) = sum(cell.runs for cell, _ in cells), _combined(cells, spread)
        yield SoloTime(unit, runs, LogEstimate(centre, Z90 * math.sqrt(spread**2 + variance)), variance)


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
    return unit.source not in (CORE_WAIT, WALL, *RATES) and (unit.job is None or unit.source == PROFILE)


def _pooled(cells: list[Cell], prior: float) -> float:
    squares = sum((cell.runs - 1) * cell.spread**2 for cell in cells) + _PRIOR_RUNS * prior**2
    return math.sqrt(squares / (sum(cell.runs - 1 for cell in cells) + _PRIOR_RUNS))


def slowdown_of(unit: Unit, run: Run, slowdown: Slowdown) -> LogEstimate:
    apps = run.neighbours or run.host_neighbours
    return slowdown(unit, Company(tuple(sorted(apps)), bool(run.neighbours))) if apps else LogEstimate(0.0, 0.0)
