"""How well the predictor has done on jobs that it had not yet seen."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from slurm_hetero.model.device import is_cpu
from slurm_hetero.model.job import Job
from slurm_hetero.model.run import CORE_WAIT, GPU_WORK, INSTRUCTIONS_RETIRED, WALL, Check, JobSummary, Run
from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor, company

_WINDOW = 200  # jobs
_MOST_OF_ONE_USER = 50  # so that one user's odd jobs do not switch the predictor off for all
_FEWEST_TO_JUDGE = 20
_MOST_ERROR = 1.0  # one wild job counts as no more than this
_STANDARD_ERRORS = 3.0  # the judgement is made again after every job, so the usual 2 would be passed by chance
_SMALLEST_DIFFERENCE = 0.02
_WAITED = 1.05


@dataclass(frozen=True)
class Accuracy:
    jobs: int
    error: float
    error_ignoring_neighbours: float
    coverage: float
    worse_than_nothing: bool  # by more than noise


def check(predictor: Predictor, job: Job, runs: Sequence[Run], whole_slowdown: LogEstimate) -> Check | None:
    """Sets the slowdown that placement prices beside the best measure of it. A run on its owner's word is no test."""
    runs = [run for run in runs if run.owner is None]
    alone = {run.source: run.seconds for run in runs if not company_in(run)}

    def checked(run: Run, solo: LogEstimate, slowdown: LogEstimate | None = None) -> Check:
        guess = solo.slowed(slowdown or predictor.log_slowdown(run.app, run.device, company_in(run), job.user))
        return Check(
            actual=run.seconds, predicted=guess.value, low=guess.low, high=guess.high, alone=solo.plain().value
        )

    shared = [run for run in runs if company_in(run)]
    for run in shared:
        if run.source in (INSTRUCTIONS_RETIRED, GPU_WORK) and run.source in alone:
            return checked(run, LogEstimate(math.log(alone[run.source]), 0.0))
    for run in shared:
        # A job that did not wait for a core may yet have been slowed through its memory or its GPU.
        if run.source == CORE_WAIT and is_cpu(run.device) and run.seconds > _WAITED:
            return checked(run, LogEstimate(0.0, 0.0))
    for run in shared:
        known = run.source == WALL and predictor.has_times(run.app, job.user)
        if known and (solo := predictor.job_seconds(job, run.app, run.device)):
            return checked(run, LogEstimate(math.log(solo.value), math.log(solo.high / solo.value)), whole_slowdown)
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
        worse_than_nothing=_is_worse_than_nothing(checks),
    )


def _is_worse_than_nothing(checks: Sequence[Check]) -> bool:
    """A paired test, on a log scale: relative errors would favour whichever guess is lower."""
    if len(checks) < _FEWEST_TO_JUDGE:
        return False
    gaps = [abs(math.log(each.predicted / each.actual)) - abs(math.log(each.alone / each.actual)) for each in checks]
    gaps = [max(-_MOST_ERROR, min(_MOST_ERROR, gap)) for gap in gaps]
    mean = statistics.fmean(gaps)
    noise = math.sqrt(statistics.fmean((gap - mean) ** 2 for gap in gaps) / (len(gaps) - 1))
    return mean > max(_SMALLEST_DIFFERENCE, _STANDARD_ERRORS * noise)


def company_in(run: Run) -> list[Neighbour]:
    return company(run.neighbours) + company(run.host_neighbours, same_device=False)


def _error(guess: float, actual: float) -> float:
    return min(_MOST_ERROR, abs(guess / actual - 1))
