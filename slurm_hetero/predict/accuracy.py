"""How well the predictor has done on jobs that it had not yet seen."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from slurm_hetero.model.run import CORE_WAIT, WALL, Check, JobSummary, Run
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor, company

_WINDOW = 200  # jobs
_MOST_OF_ONE_USER = 50  # so that one user's odd jobs do not switch the predictor off for all
_FEWEST_TO_JUDGE = 20
_MOST_ERROR = 1.0  # one wild job counts as no more than this


@dataclass(frozen=True)
class Accuracy:
    jobs: int
    error: float
    error_ignoring_neighbours: float
    coverage: float

    @property
    def worse_than_nothing(self) -> bool:
        return self.jobs >= _FEWEST_TO_JUDGE and self.error > self.error_ignoring_neighbours


def check(predictor: Predictor, runs: Sequence[Run]) -> Check | None:
    """Predicts a finished job's most telling run with neighbours. A run on its owner's word is no test."""
    usable = [run for run in runs if (run.neighbours or run.host_neighbours) and run.owner is None]
    for run in (run for run in usable if run.source == CORE_WAIT):
        slowdown = predictor.slowdown(run.app, run.device, company_in(run))
        return Check(actual=run.seconds, predicted=slowdown.value, low=slowdown.low, high=slowdown.high, alone=1)
    for run in (run for run in usable if run.source == WALL and predictor.has_times(run.app)):
        beside, alone = (
            predictor.seconds(run.app, run.device, each, cores=run.cores) for each in (company_in(run), ())
        )
        return Check(actual=run.seconds, predicted=beside.value, low=beside.low, high=beside.high, alone=alone.value)
    return None


def accuracy(summaries: Sequence[JobSummary]) -> Accuracy | None:
    """Over the latest jobs. `summaries` are oldest first."""
    checks: list[Check] = []
    by_user: Counter[int] = Counter()
    for summary in reversed(summaries):
        if summary.check and by_user[summary.user] < _MOST_OF_ONE_USER:
            by_user[summary.user] += 1
            checks.append(summary.check)
            if len(checks) == _WINDOW:
                break
    return accuracy_of(checks)


def accuracy_of(checks: Sequence[Check]) -> Accuracy | None:
    if not checks:
        return None
    return Accuracy(
        jobs=len(checks),
        error=statistics.fmean(_error(each.predicted, each.actual) for each in checks),
        error_ignoring_neighbours=statistics.fmean(_error(each.alone, each.actual) for each in checks),
        coverage=statistics.fmean(each.low <= each.actual <= each.high for each in checks),
    )


def company_in(run: Run) -> list[Neighbour]:
    return company(run.neighbours) + company(run.host_neighbours, same_device=False)


def _error(guess: float, actual: float) -> float:
    return min(_MOST_ERROR, abs(guess / actual - 1))
