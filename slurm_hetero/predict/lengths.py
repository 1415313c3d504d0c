"""How long a user's next job will run: much as their latest jobs of that app did, or else as their others did."""

import copy
import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import AT_ONCE_SECONDS, Job
from slurm_hetero.model.run import NEAR_LIMIT, JobSummary
from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.sizes import Law, by_limit
from slurm_hetero.predict.walls import past

_LATEST = 30  # jobs. The nth latest counts as 1 / n.
_UNLIKE, _STOPPED = 0.2, 0.4  # the weight of a job with another limit or size, and of one that ended before its work
_TRIMMED = 0.35  # of the weight, at each end
_PRIOR_MISS, _PRIOR_JOBS = 0.4, 2  # the mean distance of a job's log seconds from the middle of its app's
_PRIOR_REACH, _PRIOR_CHECKS = 2.2, 20  # as a multiple of the expected miss, and how many checks that counts as
_MOST_CHECKS, _CHECKS_OF_ONE_USER = 300, 10
_NO_LIMIT_SECONDS, _PRIOR_SHARE, _MOST_SHARE, _PRIOR_APP_MISS = 7200.0, 0.5, 0.9, 0.8
_FEWEST_APPS = 8  # for the site's jobs to be more than a guess, and to give none of them away


class Request(NamedTuple):
    limit: float | None
    cores: int | None  # on all of its nodes
    gpus: int | None  # likewise

    @classmethod
    def of(cls, job: Job) -> "Request":
        accelerator = job.request.accelerator
        gpus = accelerator.count * job.node_count if accelerator and accelerator.name == "gpu" else None
        return cls(job.time_limit, job.request.cores * job.node_count, gpus)


_shared_request = functools.lru_cache(maxsize=1024)(Request)  # most jobs repeat one


class Length(NamedTuple):
    """A job that has ended."""

    app: str
    device: str
    request: Request
    start: int
    end: int
    seconds: float  # the log of them, as if it had been alone
    is_whole: bool  # or else it was cancelled, or failed by its own fault
    timed_out: bool

    @property
    def weight(self) -> float:
        return 1.0 if self.is_whole else _STOPPED


Normal = Callable[[Length], float]  # its log seconds on a device of the site's usual speed


class _Line(NamedTuple):
    """What a time limit says of an app that has not run."""

    limit: float
    seconds: float
    power: float
    without_limit: float
    miss: float

    def at(self, limit: float | None) -> float:
        return self.seconds + self.power * (math.log(limit) - self.limit) if limit else self.without_limit


class LengthModel:
    def __init__(self, jobs: Iterable[JobSummary], offset: Callable[[str], float], slowest: float) -> None:
        """`offset` is the log time of the site's usual app on a device, and `slowest` the greatest of those."""
        self._apps: dict[tuple[int, str], Sequence[Length]] = {}
        self._users: dict[int, Sequence[Length]] = {}
        self._take_in(jobs)
        offsets = {device: offset(device) for device in {job.device for own in self._apps.values() for job in own}}
        latest = [own[-1] for own in self._apps.values()]
        # A limit is meant for the devices on which jobs do run. Until some have, that may be the slowest.
        self._usual_device = _drawn_toward([offsets[job.device] for job in latest], slowest)
        self._line = _line(
            [(job.request.limit, job.seconds - offsets[job.device] + self._usual_device) for job in latest]
        )
        misses = (_miss_of(own, lambda job: job.seconds - offsets[job.device]) for own in self._apps.values())
        self._miss = _drawn_toward([each for each in misses if each is not None], _PRIOR_MISS)
        self._reach = _PRIOR_REACH
        self._reach = _reach_that_holds(list(self._checks(lambda job: job.seconds - offsets[job.device])))
        self.is_informed = len(latest) >= _FEWEST_APPS

    def updated(self, jobs: Iterable[JobSummary]) -> "LengthModel":
        """With the jobs that have ended since."""
        new = copy.copy(self)
        new._take_in(jobs)
        return new

    def latest(self, user: int, app: str | None) -> Sequence[Length]:
        return self._apps.get((user, app or ""), ())

    def like(self, jobs: Sequence[Length], request: Request, normal: Normal) -> LogEstimate:
        """From an app's `latest` jobs."""
        values = [normal(job) for job in jobs]
        if request.limit and (law := _law(jobs, values)).power:
            here = law.excess(request.limit)
            values = [
                value + (here - law.excess(job.request.limit) if job.request.limit else 0.0)
                for job, value in zip(jobs, values, strict=True)
            ]
            weights = _weights(jobs, request, _UNLIKE ** (1 - law.power))
        else:
            weights = _weights(jobs, request, _UNLIKE)
        values = _with_timeouts(jobs, values, weights)
        centre, (miss, repeats) = _middle(values, weights), _miss(values, weights)
        miss = (repeats * miss + _PRIOR_JOBS * self._miss) / (repeats + _PRIOR_JOBS)
        return LogEstimate(centre, self._reach * miss * math.sqrt(1 + 1 / (repeats + 1)))

    def of_new_app(self, user: int, request: Request, offset: Callable[[str], float]) -> LogEstimate:
        """From its time limit, and from how the user's other jobs have differed from what theirs said."""
        jobs, line = self._users.get(user, ()), self._line
        gaps = [job.seconds - offset(job.device) + self._usual_device - line.at(job.request.limit) for job in jobs]
        weights = _weights(jobs, request, _UNLIKE)
        trust = sum(weights) / (sum(weights) + _UNLIKE)
        centre = line.at(request.limit) + (trust * _middle(gaps, weights) if jobs else 0.0)
        centre = min(centre, math.log(_MOST_SHARE * request.limit) if request.limit else math.inf)
        return LogEstimate(centre - self._usual_device, _PRIOR_REACH * line.miss)

    def _checks(self, normal: Normal) -> Iterator[float]:
        """By how many expected misses it would have missed the site's latest jobs, from those that had ended before."""
        jobs = [(user, job) for user, own in self._users.items() for job in own[-_CHECKS_OF_ONE_USER:]]
        for user, job in sorted(jobs, key=lambda each: each[1].end)[-_MOST_CHECKS:]:
            if before := [each for each in self.latest(user, job.app) if each.end <= job.start and each is not job]:
                centre, reach = self.like(before, job.request, normal)
                gap = normal(job) - centre
                yield (max(0.0, gap) if job.timed_out else abs(gap)) * self._reach / reach

    def _take_in(self, jobs: Iterable[JobSummary]) -> None:
        apps, users = defaultdict[tuple[int, str], list[Length]](list), defaultdict[int, list[Length]](list)
        for job in jobs:
            if length := _length(job):
                apps[job.user, length.app].append(length)
                users[job.user].append(length)
        self._apps = self._apps | {key: _latest(self._apps.get(key, ()), own) for key, own in apps.items()}
        self._users = self._users | {key: _latest(self._users.get(key, ()), own) for key, own in users.items()}


def at_least(jobs: Sequence[Length], device: str, request: Request) -> float:
    """The log seconds that timeouts prove, if most jobs like this one on this very device have timed out."""
    here = [job for job in jobs if job.device == device]
    weights = _weights(here, request, _UNLIKE)
    bounds = sorted((job.seconds, weight) for job, weight in zip(here, weights, strict=True) if job.timed_out)
    left = sum(weights) / 2
    while bounds:
        bound, weight = bounds.pop()
        if (left := left - weight) < 0:
            return past(bound, -math.inf)
    return -math.inf


def _length(job: JobSummary) -> Length | None:
    """None for a crash, which says nothing of how long the work takes."""
    given, seconds = job.allocation, job.seconds or job.end - (job.start or job.end)
    limit = given.time_limit if given else job.features.get("asked_seconds")
    timed_out = job.failure is Failure.TIME_LIMIT or (not job.failure and seconds >= NEAR_LIMIT * (limit or math.inf))
    is_done = bool(job.seconds) and not job.failure
    held_its_slot = seconds > AT_ONCE_SECONDS and job.failure in (None, Failure.OWN)
    if job.app is None or seconds <= 0 or not (is_done or timed_out or held_its_slot):
        return None
    cores, gpus = (given.cores * given.nodes, given.gpus * given.nodes or None) if given else (None, None)
    request = _shared_request(limit, cores, gpus)
    slowdown = max(job.slowdown or 0, job.predicted_slowdown or 0) or 1
    if timed_out and job.seconds_left:  # its own progress told how long it would have taken
        seconds, timed_out, is_done = seconds + job.seconds_left, False, True
    alone = math.log(seconds / slowdown)
    return Length(job.app, job.device, request, job.start or job.end, job.end, alone, is_done or timed_out, timed_out)


def _latest(earlier: Iterable[Length], later: Iterable[Length]) -> list[Length]:
    """By their starts, since the short jobs of a sweep end first."""
    return sorted([*earlier, *later], key=lambda job: job.start)[-_LATEST:]


def _weights(jobs: Sequence[Length], request: Request, other_limit: float) -> list[float]:
    return [
        job.weight
        / (len(jobs) - index)
        * (1 if job.request.limit == request.limit else other_limit)
        * (1 if job.request[1:] == request[1:] else _UNLIKE)
        for index, job in enumerate(jobs)
    ]


def _law(jobs: Sequence[Length], values: Sequence[float]) -> Law:
    limits = ((job.request.limit, value) for job, value in zip(jobs, values, strict=True) if not job.timed_out)
    points = [(math.log(limit), value) for limit, value in limits if limit]
    return by_limit([points]) if points else Law(0.0, 0.0)


def _with_timeouts(jobs: Sequence[Length], values: Sequence[float], weights: Sequence[float]) -> list[float]:
    done = [0.0 if job.timed_out else weight for job, weight in zip(jobs, weights, strict=True)]
    if all(done):
        return list(values)
    usual = _middle(values, done) if any(done) else -math.inf
    return [past(value, usual) if job.timed_out else value for job, value in zip(jobs, values, strict=True)]


def _middle(values: Sequence[float], weights: Sequence[float]) -> float:
    """A weighted mean without the ends, which is nearly a median."""
    total = sum(weights)
    low, high, passed, summed = _TRIMMED * total, (1 - _TRIMMED) * total, 0.0, 0.0
    for value, weight in sorted(zip(values, weights, strict=True)):
        summed += value * max(0.0, min(passed + weight, high) - max(passed, low))
        passed += weight
    return summed / (high - low)


def _miss(values: Sequence[float], weights: Sequence[float]) -> tuple[float, float]:
    """Their mean distance from the middle that many more would show, and how many repeats that rests on."""
    count, centre = sum(weights) ** 2 / sum(each**2 for each in weights), _middle(values, weights)
    if count < 1 + 1e-9:
        return 0.0, 0.0
    miss = statistics.fmean([abs(value - centre) for value in values], weights)
    return miss * math.sqrt(count / (count - 1)), count - 1


def _miss_of(jobs: Sequence[Length], normal: Normal) -> float | None:
    if len(jobs) < 2:
        return None
    values = [normal(job) for job in jobs]
    law = _law(jobs, values)
    rest = [
        value - law.excess(job.request.limit or math.exp(law.usual)) for job, value in zip(jobs, values, strict=True)
    ]
    return _miss(rest, [job.weight for job in jobs])[0]


def _line(jobs: Sequence[tuple[float | None, float]]) -> _Line:
    """From the limit and the log seconds of one job of each app."""
    limited = [(math.log(limit), seconds) for limit, seconds in jobs if limit]
    usual = statistics.fmean([limit for limit, _ in limited] or [0.0])
    share = _drawn_toward([seconds - limit for limit, seconds in limited], math.log(_PRIOR_SHARE))
    squares = sum((limit - usual) ** 2 for limit, _ in limited)
    products = sum((limit - usual) * seconds for limit, seconds in limited)
    power = max(0.0, min(1.0, (products + _FEWEST_APPS) / (squares + _FEWEST_APPS)))
    unlimited = [seconds for limit, seconds in jobs if not limit]
    line = _Line(usual, usual + share, power, _drawn_toward(unlimited, math.log(_PRIOR_SHARE * _NO_LIMIT_SECONDS)), 0)
    return line._replace(
        miss=_drawn_toward([abs(seconds - line.at(limit)) for limit, seconds in jobs], _PRIOR_APP_MISS)
    )


def _reach_that_holds(misses: Sequence[float]) -> float:
    """Nine in ten of them."""
    shown = sorted(misses)[int(0.9 * len(misses))] if misses else 0.0
    return (len(misses) * shown + _PRIOR_CHECKS * _PRIOR_REACH) / (len(misses) + _PRIOR_CHECKS)


def _drawn_toward(values: Sequence[float], prior: float) -> float:
    return (sum(values) + _PRIOR_JOBS * prior) / (len(values) + _PRIOR_JOBS)
