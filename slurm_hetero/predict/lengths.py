"""What a job's time limit says of its length. People and scripts tend to overshoot by a factor of their own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from slurm_hetero.predict.estimate import Z90, LogEstimate

_PRIOR_SHARE, _PRIOR_SPREAD = math.log(0.5), 1.0
_PRIOR_JOBS = 2  # what the wider group's figure counts as
_FEWEST_TO_COMPARE = 5
_CLEARLY_BETTER = 0.8


class Length(NamedTuple):
    """A finished job: the logs of its time limit, and of its time alone on the slowest device that its app has used."""

    user: int
    app: str
    limit: float
    seconds: float


class LengthModel:
    """The share of its limit that a job uses: its app's, drawn toward its owner's, drawn toward everyone's."""

    def __init__(self, jobs: Iterable[Length] = ()) -> None:
        by_app: dict[tuple[int, str], list[Length]] = defaultdict(list)
        for job in jobs:
            by_app[job.user, job.app].append(job)
        shares = {key: [job.seconds - job.limit for job in own] for key, own in by_app.items()}
        by_user: dict[int, list[float]] = defaultdict(list)
        for (user, _), own in shares.items():
            by_user[user] += own
        everyone = [share for own in shares.values() for share in own]
        self._anyone = _drawn_toward(everyone, LogEstimate(_PRIOR_SHARE, Z90 * _PRIOR_SPREAD))
        self._users = {user: _drawn_toward(own, self._anyone) for user, own in by_user.items()}
        self._apps = {key: _drawn_toward(own, self._users[key[0]]) for key, own in shares.items()}
        self._telling = {
            key
            for key, own in by_app.items()
            if len(own) >= _FEWEST_TO_COMPARE
            and _spread(shares[key]) < _CLEARLY_BETTER * _spread([job.seconds for job in own])
        }

    def share(self, user: int, app: str | None) -> LogEstimate:
        return self._apps.get((user, app or "")) or self._users.get(user, self._anyone)

    def limit_tells_more(self, user: int, app: str) -> bool:
        """Whether this user's limits for the app follow their jobs' lengths, so that they beat its usual time."""
        return (user, app) in self._telling


def _drawn_toward(values: list[float], prior: LogEstimate) -> LogEstimate:
    if not values:
        return prior
    trust = len(values) / (len(values) + _PRIOR_JOBS)
    centre = prior.centre + trust * (statistics.median(values) - prior.centre)
    return LogEstimate(centre, math.sqrt(trust * (Z90 * _spread(values)) ** 2 + (1 - trust) * prior.reach**2))


def _spread(values: list[float]) -> float:
    """As a standard deviation, but from the mean distance to the median, which an odd job moves less."""
    middle = statistics.median(values)
    return 1.25 * statistics.fmean([abs(value - middle) for value in values])
