"""Matches waiting jobs to the slots that are free, or soon will be, at the least total cost."""

import statistics
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from slurm_hetero.place.host import Host
from slurm_hetero.place.options import Options
from slurm_hetero.place.score import Score
from slurm_hetero.place.weights import WEIGHTS

# Each outweighs any sum of those before it.
_MOST_REGRET, _TRIAL, _NO_SLOT, _FAULT, _NO_WAY_TO_WAIT, _NEVER = 1e3, 1e4, 1e6, 1e8, 1e10, 1e12
_HORIZON = 2  # times the median wait


def usable(options: Options, patience_left: float) -> list[Score]:
    return [*options.rooms, *(each for each in options.waits if each.wait <= patience_left and not each.fault)]


def match(window: Sequence[Options], patience_left: Sequence[float], patience: float) -> list[Score | None]:
    """Each job's slot, and no node twice. None for a job that had better wait for a slot not yet in sight."""
    columns: dict[Host, int] = {}
    cells: dict[tuple[int, int], tuple[float, Score | None]] = {}
    for row, (options, left) in enumerate(zip(window, patience_left, strict=True)):
        scores, later = usable(options, left), _later(options, len(window), patience) if left > 0 else None
        least = min([each.cost for each in scores] or [later or 0.0])
        scale = 0.01 * min([each.solo.likely for each in scores] or [1.0]) ** -WEIGHTS.length
        waiting = 1e-4 * (len(window) - row)  # between equals, the earlier job starts first
        for each in scores:
            cost = min(_MOST_REGRET, (each.cost - least) * scale) + (0 if each.has_room else waiting)
            cost += _FAULT * bool(each.fault) - _TRIAL * each.trial
            key = row, len(window) + columns.setdefault(each.host, len(columns))
            if key not in cells or cost < cells[key][0]:
                cells[key] = cost, each
        if later is not None:
            cells[row, row] = min(_MOST_REGRET, (later - least) * scale) + waiting, None
        else:
            cells[row, row] = (_NO_SLOT if options.parking or not options.rooms else _NO_WAY_TO_WAIT) + waiting, None
    costs = np.full((len(window), len(window) + len(columns)), _NEVER)
    for place, (cost, _) in cells.items():
        costs[place] = cost
    return [cells[row, column][1] for row, column in enumerate(linear_sum_assignment(costs)[1].tolist())]


def _later(options: Options, jobs: int, patience: float) -> float | None:
    """The cost of a usual slot, once every job in the matching has had one. None unless slots free that often."""
    waits = sorted(each.wait for each in options.waits)
    if jobs < 2 or len(waits) < 2 or waits[0] > patience:
        return None
    horizon = _HORIZON * statistics.median(waits)
    return statistics.median(each.running_cost for each in options.waits) + WEIGHTS.wait * horizon
