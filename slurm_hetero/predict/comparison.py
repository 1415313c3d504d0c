"""The jobs that were placed, beside those that were held out. All of the doubt comes from the draw.

So nothing is assumed of the jobs: those of one app may be alike, and their lengths may drift.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from slurm_hetero.model.failure import CANNOT_RUN, Failure
from slurm_hetero.model.run import JobSummary
from slurm_hetero.predict.features import Array

Measure = Literal["run_time", "lost_jobs", "billing"]
MEASURES: tuple[Measure, ...] = ("run_time", "lost_jobs", "billing")
CONFIDENCE = 0.95
FEWEST = 20  # in each group, for an interval
_SCALE = 500  # the interval is at its tightest, beside one for a single look, at eight times as many submissions
_UNSEEN = 3  # held-out jobs with a surprise of 1, since a small group may have met no lost or odd job yet


class Effect(NamedTuple):
    """Placed less held out, so below 0 is a gain. It is a share of what a held-out job takes, or else of all jobs."""

    value: float
    low: float
    high: float


@dataclass(slots=True)
class Entrant:
    """One submission. An array counts once, with the mean of its tasks."""

    user: int
    likeness: int
    held_out: bool
    share: float
    end: int = 0
    jobs: int = 0
    lost: int = 0
    timed: int = 0
    log_seconds: float = 0.0
    billed: int = 0
    log_billing: float = 0.0

    @property
    def outcomes(self) -> tuple[float, ...]:
        """For each of MEASURES. NaN if it has none."""
        sums = (self.log_seconds, self.timed), (self.lost, self.jobs), (self.log_billing, self.billed)
        return tuple(total / count if count else math.nan for total, count in sums)


class Entrants:
    def __init__(self, jobs: Iterable[JobSummary] = ()) -> None:
        self._entrants: dict[tuple[int, int, bool], Entrant] = {}  # the last to end comes last
        self._rescued: dict[int, JobSummary] = {}  # first attempts, until the second has ended
        for job in jobs:
            self.add(job)

    @property
    def all(self) -> Collection[Entrant]:
        return self._entrants.values()

    def add(self, job: JobSummary) -> None:
        """In the order in which they ended."""
        if (drawn := job.drawn) is None:
            return
        if drawn.requeued:
            self._rescued[job.job] = job
            return
        key = job.user, drawn.submission, drawn.held_out
        own = self._entrants.pop(key, None) or Entrant(job.user, drawn.likeness, drawn.held_out, drawn.share)
        self._entrants[key], own.end = own, job.end
        own.jobs += 1
        own.lost += job.failure in (*CANNOT_RUN, Failure.TIME_LIMIT)
        attempts = [job, *filter(None, [self._rescued.pop(job.job, None)])]
        if job.crashed or job.failure in CANNOT_RUN:  # or the group that crashes more would seem the faster
            return
        own.timed += 1
        own.log_seconds += math.log(max(1, sum(map(_seconds, attempts))))
        if drawn.billing_rate is not None:
            own.billed += 1
            own.log_billing += math.log(max(1, sum(map(_billing, attempts))))

    def keep(self, since: float, most: int) -> None:
        old = sum(each.end < since for each in self.all)
        for key in [*self._entrants][: max(old, len(self._entrants) - most)]:
            del self._entrants[key]
        self._rescued = {key: job for key, job in self._rescued.items() if job.end >= since}


def _seconds(job: JobSummary) -> int:
    return job.end - (job.start or job.end)


def _billing(job: JobSummary) -> float:
    return _seconds(job) * ((job.drawn and job.drawn.billing_rate) or 0)


class Comparison(NamedTuple):
    placed: int  # submissions
    held_out: int
    effects: Mapping[Measure, Effect]  # those for which both groups are large enough

    def verdict(self, measure: Measure) -> int:
        """1 if placed jobs do better, -1 if they do worse, and 0 while that is not clear."""
        effect = self.effects.get(measure)
        return (effect.high < 0) - (effect.low > 0) if effect else 0


def compare(entrants: Collection[Entrant]) -> Comparison:
    held_out = sum(each.held_out for each in entrants)
    return Comparison(len(entrants) - held_out, held_out, effects_in(table_of(entrants)))


def table_of(entrants: Collection[Entrant]) -> Array:
    """A row for each: held out, its chance of that, a number for its user, one for those like it, and its outcomes."""
    users, kinds = dict[int, int](), dict[tuple[int, int], int]()
    table = np.empty((len(entrants), 4 + len(MEASURES)))
    for row, each in zip(table, entrants, strict=True):
        user, kind = users.setdefault(each.user, len(users)), kinds.setdefault((each.user, each.likeness), len(kinds))
        row[:] = each.held_out, each.share, user, kind, *each.outcomes
    return table


def effects_in(table: Array) -> dict[Measure, Effect]:
    effects = {}
    for column, measure in enumerate(MEASURES, 4):
        known = table[~np.isnan(table[:, column])]
        held_out, share, user, kind = known[:, :4].T
        if min(held_out.sum(), len(known) - held_out.sum()) >= FEWEST:
            bounds = _difference(held_out, share, _surprises(known[:, column], user, kind))
            effects[measure] = Effect(*(as_change(measure, each) for each in bounds))
    return effects


def as_change(measure: Measure, difference: float) -> float:
    """From a difference of outcomes. Times are compared by their logs, or a few long jobs would drown all others."""
    return difference if measure == "lost_jobs" else math.expm1(difference)


def _surprises(outcomes: Array, user: Array, kind: Array) -> Array:
    """Each outcome, less what the others predict of it. Its own draw has no part in that, so this adds no bias."""
    expected: Array = (outcomes.sum() - outcomes) / (len(outcomes) - 1)
    for group in (user.astype(int), kind.astype(int)):
        expected = (np.bincount(group, outcomes)[group] - outcomes + expected) / np.bincount(group)[group]
    return outcomes - expected


def _difference(held_out: Array, share: Array, surprises: Array) -> tuple[float, float, float]:
    """Each is weighted by the chance of its draw (Horvitz and Thompson).

    The interval is Robbins's normal mixture, which holds at every count at once, so one may look at it every day.
    """
    terms, count = surprises * (share - held_out) / (share * (1 - share)), len(surprises)
    variance = terms @ terms + _UNSEEN * np.mean(1 / share) ** 2
    reach = math.sqrt(variance * (1 + _SCALE / count) * math.log((1 + count / _SCALE) / (1 - CONFIDENCE) ** 2)) / count
    value = float(terms.mean())
    return value, value - reach, value + reach
