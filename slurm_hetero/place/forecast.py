"""The predictor's answers in the form that placement needs, remembered until the next refit."""

import functools
import math
from typing import NamedTuple

from cachetools import FIFOCache

from slurm_hetero.model.job import Job
from slurm_hetero.place.weights import WEIGHTS
from slurm_hetero.predict.estimate import Estimate
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor

_MOST_REMEMBERED = 300_000
_USUAL_SHARE = 0.5
_FIRST_JOBS = 3  # of an app: there may be no more, so they pay for no second trial
_WORTH_A_RETRIAL = 0.35  # a smaller doubt is left to the jobs that go there while other devices are full


class Excess(NamedTuple):
    """What one neighbour adds to a slowdown of 1."""

    likely: float
    cautious: float
    reach: float  # of its log, as half of a 90% interval


class Solo(NamedTuple):
    """A job's seconds alone on one device."""

    estimate: Estimate | None
    likely: float  # the estimate, or a guess from the time limit
    cautious: float
    doubt: float = 0.0  # of its log, against the app's other devices, as a standard deviation


class Forecast:
    def __init__(self, knowledge: Knowledge, same_slowdowns: "Forecast | None" = None) -> None:
        self.knowledge, self.predictor = knowledge, knowledge.for_placing
        self._excess = functools.lru_cache(_MOST_REMEMBERED)(functools.partial(_excess, self.predictor))
        self._solos = FIFOCache[tuple[object, ...], Solo](_MOST_REMEMBERED)
        self._traits: dict[tuple[str | None, int | None, str, bool], tuple[float, float]] = {}
        if same_slowdowns:
            self._excess, self._traits = same_slowdowns._excess, same_slowdowns._traits
        self._doubted: dict[tuple[str, int], frozenset[str]] = {}
        self._reaches: dict[tuple[str | None, int, str, str], float] = {}
        self._speeds: dict[tuple[str | None, int | None, str], float] = {}

    def excess(self, app: str | None, user: int | None, device: str, neighbour: Neighbour) -> Excess:
        return self._excess(app, user, device, neighbour)

    def traits(self, app: str | None, user: int | None, device: str, same_device: bool) -> tuple[float, float]:
        """An app's sensitivity and pressure, each over that of an unknown one."""
        key = app, user, device, same_device
        if key not in self._traits:
            stranger = Neighbour(None, _USUAL_SHARE, None, same_device)
            usual = self.excess(None, None, device, stranger).likely
            own = self.excess(app, user, device, stranger), self.excess(None, None, device, stranger._replace(app=app))
            suffers, presses = (min(5.0, max(0.1, each.likely / usual)) if abs(usual) > 1e-3 else 1.0 for each in own)
            self._traits[key] = suffers, presses
        return self._traits[key]

    def solo(self, job: Job, app: str | None, device: str) -> Solo:
        key = app, job.user, device, job.time_limit, job.request.cores, job.request.memory_mb, job.node_count, job.size
        if (solo := self._solos.get(key)) is None:
            if estimate := self.predictor.job_seconds(job, app, device):
                cautious = estimate.value * (estimate.high / estimate.value) ** WEIGHTS.caution
                solo = Solo(estimate, estimate.value, cautious, self.predictor.doubt(app, device, job.user))
            else:
                guess = self.predictor.guess(job, device)
                solo = Solo(None, guess, guess)
            self._solos[key] = solo
        return solo

    def ratio_reach(self, app: str | None, user: int, one: str, other: str) -> float:
        """The doubt in an app's log time on one device against another."""
        key = app, user, one, other
        if key not in self._reaches:
            self._reaches[key] = self.predictor.ratio(app, user, one, other).reach
        return self._reaches[key]

    def doubted_devices(self, app: str, user: int) -> frozenset[str]:
        """Those that seem slower for the app, on so little evidence that they may be its best.

        The more jobs it has, the more there is to gain, and the smaller a chance is worth a trial.
        """
        if (app, user) not in self._doubted:
            predictor, jobs = self.predictor, self.knowledge.experience.successes(app)
            doubts = {each: predictor.doubt(app, each, user) for each in predictor.timed_devices(app, user)}
            reach = math.sqrt(2 * math.log(max(1, jobs - _FIRST_JOBS)))
            self._doubted[app, user] = frozenset(
                device
                for device, doubt in doubts.items()
                if doubt > _WORTH_A_RETRIAL and 0 < -math.log(self.speed(app, user, device)) < reach * doubt
            )
        return self._doubted[app, user]

    def speed(self, app: str | None, user: int | None, device: str) -> float:
        """An app's speed on this device over that on the best one that it has used."""
        key = app, user, device
        if key not in self._speeds:
            devices = self.predictor.timed_devices(app or "", user) | {device}
            times = {each: self.predictor.seconds(app or "", each, (), user).value for each in devices}
            self._speeds[key] = min(times.values()) / times[device]
        return self._speeds[key]


def _excess(predictor: Predictor, app: str | None, user: int | None, device: str, neighbour: Neighbour) -> Excess:
    if not predictor.counts(neighbour, device, user):
        return Excess(0.0, 0.0, 0.0)
    centre, reach = predictor.log_slowdown(app, device, (neighbour,), user)
    return Excess(math.expm1(centre), math.expm1(centre + WEIGHTS.slowdown_caution * reach), reach)
