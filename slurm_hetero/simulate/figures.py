"""What a schedule earns."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from slurm_hetero.simulate.hardware import Outcome, Result
from slurm_hetero.simulate.scenario import Scenario


@dataclass(frozen=True)
class Figures:
    turnaround: float
    stretch: float
    slowdown_p99: float
    fairness: float
    overtaken: float
    added_wait_p99: float
    lost_jobs: int
    wasted_hours: float  # of whole nodes, in attempts that were lost or requeued


def slowdowns(result: Result) -> dict[Outcome, float]:
    return {each: (each.end - each.start) / each.alone for each in result.finished}


def figures(scenario: Scenario, result: Result) -> Figures:
    outcomes, slowed = result.finished, [*slowdowns(result).values()]
    first_attempts = {each.job: each for each in reversed(result.outcomes)}.values()
    wasted = (each for each in result.outcomes if not each.fate.is_final)
    overtaken, later_start = 0.0, math.inf
    for each in sorted(first_attempts, key=lambda each: (-each.job.submit, -each.start)):
        overtaken, later_start = max(overtaken, each.start - later_start), min(later_start, each.start)
    return Figures(
        turnaround=statistics.fmean(each.end - each.job.submit for each in outcomes),
        stretch=statistics.fmean((each.end - each.job.submit) / scenario.best_seconds(each.job) for each in outcomes),
        slowdown_p99=float(np.quantile(slowed, 0.99, method="lower")),
        fairness=result.fair_seconds / result.shared_seconds if result.shared_seconds else 1.0,
        overtaken=overtaken,
        added_wait_p99=float(np.quantile(result.added_waits or [0.0], 0.99, method="lower")),
        lost_jobs=sum(each.fate.is_loss for each in result.outcomes),
        wasted_hours=math.fsum((each.end - each.start) * each.job.slots / each.node.slots for each in wasted) / 3600,
    )
