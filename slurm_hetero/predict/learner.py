"""The evidence that the model is fitted to, and whether enough of it is new to be worth a fit.

A fit is slow, so a world keeps its `Learner` apart from the scheduler, and uses it to answer `Fit`.
"""

import math
from collections import deque
from dataclasses import replace
from typing import TypeVar

from slurm_hetero.model.case import AppTraits
from slurm_hetero.model.forgetting import Forgotten, is_dropped, remembered
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.trust import Trust, surplus
from slurm_hetero.predict.knowledge import Knowledge, learn

T = TypeVar("T")
MOST_RUNS, _MOST_JOBS, _MOST_CASES = 200_000, 50_000, 10_000  # these bound the service's memory
_FEW_JOBS = 50  # up to here a fit costs so little that every job gets one
_GROWTH, _GROWTH_AFTER_NEWS = 0.1, 0.005  # in finished jobs, for a refit
_LONGEST_SECONDS = 6 * 3600  # that a finished job waits to be learned from
_NEWS_SECONDS = 600  # likewise, if it is news
_GROWTH_FOR_PAIRS = 1 / 3  # in runs, for the pair model to be sampled again
_LONGEST_SECONDS_FOR_PAIRS = 4 * 86400


class Learner:
    def __init__(self, keep_seconds: float, most_runs: int = MOST_RUNS) -> None:
        self._keep_seconds, self._most_runs = keep_seconds, most_runs
        # Each is kept with the time at which it was stored.
        self._runs = {trust: deque[tuple[float, Run]]() for trust in Trust}
        self._summaries = deque[tuple[float, JobSummary]](maxlen=_MOST_JOBS)
        self._traits = deque[tuple[float, AppTraits]](maxlen=_MOST_CASES)
        self._knowledge, self._forgotten = Knowledge(), dict[str, float]()
        self._due = self._pairs_due = math.inf
        self._new_jobs = self._runs_since_pairs = 0
        self._has_news = False

    def add_run(self, stored: float, run: Run, trust: Trust) -> None:
        self._runs[trust].append((stored, run))
        self._runs_since_pairs += 1
        self._pairs_due = min(self._pairs_due, stored + _LONGEST_SECONDS_FOR_PAIRS)
        if trust is not Trust.OBSERVED:  # somebody has taken trouble over it, and expects to see its effect
            self._due = self._pairs_due = -math.inf
        self._due = min(self._due, stored + (_LONGEST_SECONDS if len(self._summaries) > _FEW_JOBS else -math.inf))
        if sum(map(len, self._runs.values())) > self._most_runs:
            for kind, count in surplus({key: len(own) for key, own in self._runs.items()}, self._most_runs).items():
                for _ in range(count):
                    self._runs[kind].popleft()

    def add_summary(self, stored: float, summary: JobSummary) -> None:
        if summary.forgotten:
            return
        self._summaries.append((stored, summary))
        self._new_jobs += 1
        is_news = self._knowledge.experience.would_change_choices(summary)
        self._has_news |= is_news
        self._due = min(self._due, stored + (_NEWS_SECONDS if is_news else _LONGEST_SECONDS))

    def add_traits(self, stored: float, traits: AppTraits) -> None:
        self._traits.append((stored, traits))
        self._due = self._pairs_due = -math.inf

    def forget(self, forgotten: Forgotten) -> None:
        if forgotten:
            self._forgotten |= forgotten
            self._due = self._pairs_due = -math.inf

    def refit(self, now: float) -> Knowledge | None:
        """None if too little is new."""
        jobs, growth = len(self._summaries), _GROWTH_AFTER_NEWS if self._has_news else _GROWTH
        if now < self._due and not (self._new_jobs and (jobs <= _FEW_JOBS or self._new_jobs >= growth * jobs)):
            return None
        oldest, forgotten = now - self._keep_seconds, dict(self._forgotten)
        runs = [run for own in reversed(self._runs.values()) for run in remembered(_since(own, oldest), forgotten)]
        summaries = [job for at, job in _since(self._summaries, oldest) if not is_dropped(forgotten, job.app, at)]
        traits = [case for at, case in _since(self._traits, oldest) if not is_dropped(forgotten, case.app, at)]
        sample_pairs = now >= self._pairs_due or self._runs_since_pairs >= _GROWTH_FOR_PAIRS * len(runs)
        earlier = None if sample_pairs else self._knowledge.predictor
        vouched = [run for _, run in self._runs[Trust.VOUCHED]]
        self._knowledge = replace(learn(runs, summaries, traits, earlier, vouched), forgotten=forgotten)
        self._due, self._new_jobs, self._has_news = math.inf, 0, False
        if sample_pairs:
            self._pairs_due, self._runs_since_pairs = math.inf, 0
        return self._knowledge


def _since(entries: "deque[tuple[float, T]]", oldest: float) -> "deque[tuple[float, T]]":
    while entries and entries[0][0] < oldest:
        entries.popleft()
    return entries
