"""An app's time alone on a device, from its jobs' rates of progress. Most count in the same step, and some do not."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from slurm_hetero.model.run import Run
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.evidence import Unit
from slurm_hetero.predict.measures import Slowdown, SoloTime, slowdown_of
from slurm_hetero.predict.speeds import Measure

_LATEST, _SEGMENTS = 8, 3  # jobs, and of each the segments with the fewest neighbours
_SEGMENT_SPREAD, _JOB_SPREAD, _ODD_SPREAD = 0.05, 0.03, 0.7
_ODD_SHARES, _THEIR_ODDS = np.array([0.08, 0.8]), np.array([0.97, 0.03])  # a few apps have no usual step
_TRIED = np.array([-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0])  # standard deviations from each job


def rate_time(unit: Unit, runs: Sequence[Run], slowdown: Slowdown) -> SoloTime:
    jobs: dict[int | None, list[Run]] = defaultdict(list)
    for index, run in enumerate(reversed(runs)):
        if (job := -1 - index if run.job is None else run.job) in jobs or len(jobs) < _LATEST:
            jobs[job].append(run)
    rates, doubts = zip(*(_of_job(unit, own, slowdown) for own in jobs.values()), strict=True)
    centre, variance = _usual(rates)
    variance += min(doubts) / 2  # errors about the app's own slowdown do not average out
    return SoloTime(unit, len(jobs), LogEstimate(centre, Z90 * math.sqrt(_SEGMENT_SPREAD**2 + variance)), variance)


def _of_job(unit: Unit, runs: Sequence[Run], slowdown: Slowdown) -> tuple[Measure, float]:
    """With the least variance of a slowdown that was taken off."""
    quietest = sorted(runs, key=lambda run: (len(run.neighbours), len(run.host_neighbours)))[:_SEGMENTS]
    slowed = [slowdown_of(unit, run, slowdown) for run in quietest]
    doubts = [(each.reach / Z90) ** 2 for each in slowed]
    weights = [1 / (_SEGMENT_SPREAD**2 + doubt) for doubt in doubts]
    values = [math.log(run.seconds) - each.centre for run, each in zip(quietest, slowed, strict=True)]
    return Measure(statistics.fmean(values, weights), 1 / sum(weights) + _JOB_SPREAD**2), min(doubts)


def _usual(rates: Sequence[Measure]) -> Measure:
    """The mean and variance of the usual step's rate, where any of the jobs may be an odd one."""
    if len(rates) == 1:
        return Measure(rates[0].centre, rates[0].variance + float(_ODD_SHARES @ _THEIR_ODDS) * _ODD_SPREAD**2)
    centres, variances = np.array(rates).T
    around = (centres[:, None] + np.sqrt(variances)[:, None] * _TRIED, centres.mean() + _ODD_SPREAD * _TRIED)
    tried = np.sort(np.concatenate([each.ravel() for each in around]))
    squares, wide = (tried[:, None] - centres) ** 2, variances + _ODD_SPREAD**2
    if_usual = np.exp(-squares / variances / 2) / np.sqrt(variances)
    if_odd = 1 / np.sqrt(wide) / (1 + squares / wide / 4) ** 2  # with long tails: a step may be of any size
    likely = (if_usual + _ODD_SHARES[:, None, None] * (if_odd - if_usual)).prod(axis=2)
    weights = _THEIR_ODDS @ likely * np.gradient(tried)
    mean = float(weights @ tried / weights.sum())
    return Measure(mean, max(float(weights @ (tried - mean) ** 2 / weights.sum()), 1 / (1 / variances).sum()))
