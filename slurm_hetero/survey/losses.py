"""The jobs that were lost to their model: it was too slow for their limit, or they could not run on it."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from slurm_hetero.model.job import AT_ONCE_SECONDS
from slurm_hetero.survey.history import Ending, Flags, Floats, Integers
from slurm_hetero.survey.models import Speeds
from slurm_hetero.survey.parts import Part
from slurm_hetero.survey.ranges import NORMAL_REACH, Range

_RERUN_SECONDS, _RERUN_JOBS = 3 * 86400, 200  # within which an owner has tried again
_LEEWAY = 1.25  # for the doubt in an app's ratio
_UNFIT = 6, 1  # the beta distribution of the share of an app's jobs that fail on a model which does not suit it
_BUGS_CLUMP = 4  # the lower, the more an app's own failures come together
_BY_CHANCE = 0.8  # so many apps may seem unfit for a model by chance
_ROUNDS = 50


@dataclass(frozen=True)
class Losses:
    timeouts: Integers  # on a model that is surely slower than another
    failures: Integers  # at once
    reruns: dict[int, int]  # of those jobs, on another model
    unfit: Floats  # for each app and model, the chance that it cannot run there
    blame: Floats  # for each job, the chance that it was lost to its model
    count: Range

    def run_again(self, jobs: Integers) -> Integers:
        return jobs[np.isin(jobs, list(self.reruns))]


def losses_of(part: Part, speeds: Speeds) -> Losses:
    history, jobs = part.history, part.jobs[~part.history.interactive[part.jobs]]
    crashed = (history.ending == Ending.FAILED) & (history.seconds <= AT_ONCE_SECONDS)
    is_slow = (speeds.slower[part.model[jobs]] & part.fits[jobs]).any(axis=1)
    timeouts, failures = jobs[(history.ending[jobs] == Ending.TIMEOUT) & is_slow], jobs[crashed[jobs]]
    times = {app: speeds.of_app(app) for app in np.unique(history.app[timeouts]).tolist()}

    def needed_a_faster(lost: int, later: Integers) -> Flags:
        own, here = times[history.app[lost]], part.model[lost]
        would_take = history.seconds[later] * own[here] / own[part.model[later]]
        is_like = (history.size[later] == history.size[lost]) | (history.seconds[later] < history.seconds[lost])
        found: Flags = speeds.slower[here, part.model[later]] & is_like & (_LEEWAY * would_take > history.seconds[lost])
        return found

    worked = jobs[~crashed[jobs] & (history.ending[jobs] != Ending.TIMEOUT)]
    reruns = _reruns(part, timeouts, worked, needed_a_faster)
    blame = np.zeros(len(history.start))
    blame[list(reruns)] = 1
    others = np.setdiff1d(jobs[~crashed[jobs]], list(reruns.values()))
    reruns |= _reruns(part, failures, others, lambda lost, later: part.model[later] != part.model[lost])
    shape, cells = (len(history.apps), len(part.kinds)), history.app * len(part.kinds) + part.model
    tried, failed = (np.bincount(cells[each], minlength=math.prod(shape)).reshape(shape) for each in (jobs, failures))
    unfit = _chances_of_unfit(tried, failed)
    blame[failures] = unfit.flat[cells[failures]]
    reach = NORMAL_REACH * math.sqrt((failed**2 * unfit * (1 - unfit)).sum())
    total, single = (
        float(blame.sum()),
        _single_failures(*((each * (1 - unfit)).sum(axis=0) for each in (tried, failed))),
    )
    return Losses(timeouts, failures, reruns, unfit, blame, Range(total, max(0, total - reach), total + reach + single))


def _reruns(part: Part, lost: Integers, later: Integers, suits: Callable[[int, Integers], Flags]) -> dict[int, int]:
    """For each lost job, the next of its app and size that suits, if there is one. No job is the rerun of two."""
    history, found = part.history, dict[int, int]()
    by_app: dict[tuple[int, float], list[int]] = defaultdict(list)
    for job in lost[np.argsort(history.end[lost], kind="stable")].tolist():
        by_app[history.app[job], history.slots[job]].append(job)
    later = later[np.lexsort((history.submit[later], history.app[later]))]
    apps = history.app[later]
    for (app, slots), own in by_app.items():
        left = later[apps.searchsorted(app) : apps.searchsorted(app, "right")]
        left = left[history.slots[left] == slots]
        submits, is_free = history.submit[left], np.ones(len(left), dtype=bool)
        for job in own:
            first, last = submits.searchsorted([history.end[job], history.end[job] + _RERUN_SECONDS])
            places = first + np.flatnonzero(is_free[first:last])[:_RERUN_JOBS]
            if len(places := places[suits(job, left[places])]):
                found[job], is_free[places[0]] = int(left[places[0]]), False
    return found


def _chances_of_unfit(tried: Integers, failed: Integers) -> Floats:
    """Apps fail by their own bugs too. How many are unfit for a model is fitted, so a site with none is shown none."""

    def elsewhere(counts: Floats) -> Floats:
        others: Floats = counts.sum(axis=1, keepdims=True) - counts
        return others

    chances, share = np.zeros(tried.shape), np.full(tried.shape[1], 0.1)
    tells = (tried > 0) & (elsewhere(1.0 * (tried - failed)) > 0)  # the app has worked on another model
    by_model = stats.betabinom.logpmf(failed[tells], tried[tells], *_UNFIT)
    for _ in range(_ROUNDS):
        bugs, chances_for_bugs = failed * (1 - chances), tried * (1 - chances)
        usual = (bugs.sum() + 0.5) / (chances_for_bugs.sum() + 1)
        own = ((elsewhere(bugs) + _BUGS_CLUMP * usual) / (elsewhere(chances_for_bugs) + _BUGS_CLUMP))[tells]
        by_bugs = stats.betabinom.logpmf(failed[tells], tried[tells], _BUGS_CLUMP * own, _BUGS_CLUMP * (1 - own))
        odds = np.exp(np.clip(by_model - by_bugs, -30, 30)) * (share / (1 - share))[np.nonzero(tells)[1]]
        chances[tells] = odds / (1 + odds)
        share = np.maximum(0, chances.sum(axis=0) - _BY_CHANCE) / (tells.sum(axis=0) + 1)
    return np.where(tried > 0, chances, share)


def _single_failures(tried: Floats, failed: Floats) -> float:
    """The odd job is too large for a model that suits its app. At most, those are all that exceed the best rate."""
    best = ((failed + 1) / (tried + 1)).argmin() if len(tried) else None
    return 0 if best is None else float(np.maximum(0, failed - tried * failed[best] / max(1, tried[best])).sum())
