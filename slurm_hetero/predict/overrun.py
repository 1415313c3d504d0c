"""The chance that a job outlasts its time limit.

Many jobs end early and some run nearly to their limit, which no bell curve fits. So lengths are kept as histograms of
the share of the limit that a job would use on a device of usual speed.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import NormalDist

import numpy as np

from slurm_hetero.predict.attempts import LATEST, Attempt
from slurm_hetero.predict.features import Array

Slowness = Callable[[str], float]  # the log of a device's time over that of the usual one
_LOWEST, _STEP, _BINS = -10.0, 0.125, 100
_LOG_SHARES = _LOWEST + _STEP * np.arange(_BINS)
_SPREAD = 0.2  # of like jobs' lengths, and of a ratio of two devices
_NEAR = np.exp(-0.5 * ((_LOG_SHARES[:, None] - _LOG_SHARES) / _SPREAD) ** 2)
_NEAR /= _NEAR.sum(axis=1, keepdims=True)
_FADING = 0.85  # for each later job
_LIMITS_DIFFER = 1.5  # short limits are run into far more often than long ones
_PRIOR_JOBS, _FAILED_JOB = 0.5, 0.25  # what each counts as. A job that fails may have far to go.
_SLACK = 0.5  # the power of a rise in its limit that is taken for mere slack
_NEVER_SURE = 1e-5
# Public traces: the median job uses a few percent of its limit, and the spread is very wide.
ANY_SITE: Array = np.exp(-0.5 * ((_LOG_SHARES + 3.5) / 2.5) ** 2) * (_LOG_SHARES < 0) + _NEVER_SURE
ANY_SITE /= ANY_SITE.sum()


class Habits:
    """What a group of apps shows of a new one. Each counts once, and the more the nearer its limit is."""

    def __init__(self, apps: Iterable[Sequence[Attempt]], slowness: Slowness) -> None:
        counts: dict[float, Array] = defaultdict(lambda: np.zeros(_BINS))
        for own in ([each for each in attempts[-LATEST:] if each.limit] for attempts in apps):
            for each in own:
                counts[round(math.log(each.limit or 1), 1)][_bin(each, slowness, each.limit or 1)] += 1 / len(own)
        self._log_limits, self._shares = np.array([*counts]), np.reshape([*counts.values()], (-1, _BINS)) @ _NEAR

    @property
    def apps(self) -> float:
        return float(self._shares.sum())

    def under(self, limit: float, prior: Array, prior_apps: float) -> Array:
        if not len(self._log_limits):
            return prior
        nearness = np.exp(-_LIMITS_DIFFER * np.abs(self._log_limits - math.log(limit)))
        return _scaled(nearness @ self._shares + prior_apps * prior)


def of_next_job(attempts: Sequence[Attempt], slowness: Slowness, limit: float, prior: Array) -> Array:
    """From its app's own times, whatever limits those had."""
    longest = max((each.limit or limit for each in attempts[-LATEST:]), default=limit)
    if places := max(0, round(_SLACK * math.log(limit / longest) / _STEP)):  # it asks for more than it used to
        prior = _scaled(np.bincount((np.arange(_BINS) - places).clip(0), prior, _BINS) + _NEVER_SURE)
    ended, cut_short = np.zeros(_BINS), np.zeros(_BINS)
    for age, each in enumerate(reversed(attempts[-LATEST:])):
        weight = _FADING**age * (_FAILED_JOB if each.is_whole and each.failure and not each.worked else 1)
        (ended if each.is_whole else cut_short)[_bin(each, slowness, limit)] += weight
    # One that was cut short counts as far as a new job would have ended by then.
    longer = prior[::-1].cumsum()[::-1]
    return _scaled(prior * (_PRIOR_JOBS + (cut_short * (1 - longer) / longer).cumsum()) + ended @ _NEAR)


def chance_of_overrun(shares: Array, slowness: float) -> float:
    return float(shares @ _overruns(round(slowness, 2)))


@functools.lru_cache(maxsize=4096)
def _overruns(slowness: float) -> Array:
    return np.array(list(map(NormalDist(-slowness, _SPREAD).cdf, _LOG_SHARES.tolist())))


def _bin(attempt: Attempt, slowness: Slowness, limit: float) -> int:
    log_share = math.log(max(1.0, attempt.seconds) / limit) - slowness(attempt.device)
    return max(0, min(_BINS - 1, round((log_share - _LOWEST) / _STEP)))


def _scaled(counts: np.ndarray) -> Array:
    return np.asarray(counts / counts.sum(), np.float64)
