"""The evidence that the model is fitted to, and whether enough of it is new to be worth a fit or an update.

A fit is slow, so a world keeps its `Learner` apart from the scheduler, and uses it to answer `Fit`.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from slurm_hetero.model.case import AppTraits
from slurm_hetero.model.forgetting import Forgotten, is_dropped, ran_old_code, remembered
from slurm_hetero.model.run import RATES, JobSummary, Run
from slurm_hetero.model.trust import Trust, surplus
from slurm_hetero.model.warm_start import WarmStart
from slurm_hetero.predict.knowledge import Knowledge, learn
from slurm_hetero.predict.shown import is_shared
from slurm_hetero.predict.warm_start import Past

T = TypeVar("T")
MOST_RUNS, _MOST_JOBS, _MOST_CASES = 200_000, 50_000, 10_000  # these bound the service's memory
_FEW_JOBS = 50  # up to here a fit costs so little that every job gets one
_GROWTH = 0.1  # in finished jobs, for a fit
_LONGEST_SECONDS = 86400  # that a finished job waits for a fit
_UPDATE_SECONDS = 600  # likewise for an update, unless it is news
_REST_PER_JOB = 0.001  # seconds between updates: each is taken in by the scheduler, which costs more at a large site
_FEW_RATES = 3  # jobs of one app on one device, of which each is news
_GROWTH_FOR_PAIRS = 1 / 3  # in runs, for the pair model to be sampled again
_LONGEST_SECONDS_FOR_PAIRS = 4 * 86400


class _Dated(Generic[T]):
    """Records, and the times at which they were stored. A tuple for each would add a fifth to a run's memory."""

    def __init__(self, most: int | None = None) -> None:
        self._times, self._records = deque[float](maxlen=most), deque[T](maxlen=most)

    def __len__(self) -> int:
        return len(self._times)

    def add(self, stored: float, record: T) -> None:
        self._times.append(stored)
        self._records.append(record)

    def drop_oldest(self) -> None:
        del self._times[0], self._records[0]

    def since(self, oldest: float) -> Iterator[tuple[float, T]]:
        """Older ones are dropped."""
        while self._times and self._times[0] < oldest:
            self.drop_oldest()
        return zip(self._times, self._records, strict=True)


class Learner:
    def __init__(self, keep_seconds: float, most_runs: int = MOST_RUNS) -> None:
        self._keep_seconds, self._most_runs = keep_seconds, most_runs
        self._runs = {trust: _Dated[Run]() for trust in Trust}
        self._summaries = _Dated[JobSummary](_MOST_JOBS)
        self._traits = _Dated[AppTraits](_MOST_CASES)
        self._knowledge, self._forgotten = Knowledge(), dict[str, float]()
        self._past = Past()
        self._due = self._pairs_due = math.inf
        self._new_jobs = self._runs_since_pairs = 0
        self._by_app: dict[str, list[Run]] = defaultdict(list)  # as at the last fit, and those added since
        self._running: Sequence[Run] = ()
        self._changed, self._ended = set[str](), list[JobSummary]()  # the apps and jobs that no update has taken in
        self._update_due, self._updated = math.inf, -math.inf

    def add_run(self, stored: float, run: Run, trust: Trust) -> None:
        self._runs[trust].add(stored, run)
        self._runs_since_pairs += 1
        if self._knowledge.fitted is not None and not is_dropped(self._forgotten, run.app, stored):
            self._by_app[run.app].append(run)
            self._changed.add(run.app)
        self._pairs_due = min(self._pairs_due, stored + _LONGEST_SECONDS_FOR_PAIRS)
        if trust is not Trust.OBSERVED:  # somebody has taken trouble over it, and expects to see its effect
            self._due = self._pairs_due = -math.inf
        self._due = min(self._due, stored + (_LONGEST_SECONDS if len(self._summaries) > _FEW_JOBS else -math.inf))
        if sum(map(len, self._runs.values())) > self._most_runs:
            for kind, count in surplus({key: len(own) for key, own in self._runs.items()}, self._most_runs).items():
                for _ in range(count):
                    self._runs[kind].drop_oldest()

    def add_summary(self, stored: float, summary: JobSummary) -> None:
        if summary.forgotten:
            return
        self._summaries.add(stored, summary)
        self._new_jobs += 1
        if not is_dropped(self._forgotten, summary.app, stored):
            self._ended.append(summary)
        is_news = bool(summary.failure) or self._knowledge.experience.would_change_choices(summary)
        self._update_due = min(self._update_due, stored + (-math.inf if is_news else _UPDATE_SECONDS))
        # Only a fit works out what each user may see of an app that all share.
        self._due = min(
            self._due, stored + (_UPDATE_SECONDS if is_news and is_shared(summary.app) else _LONGEST_SECONDS)
        )

    def add_traits(self, stored: float, traits: AppTraits) -> None:
        self._traits.add(stored, traits)
        self._due = self._pairs_due = -math.inf

    def start_from(self, warm: WarmStart) -> None:
        """In place of any earlier one."""
        self._past, self._due = Past.of(warm), -math.inf

    def forget(self, forgotten: Forgotten) -> None:
        if forgotten:
            self._forgotten |= forgotten
            self._due = self._pairs_due = -math.inf

    def refit(self, now: float, running: Sequence[Run] = (), may_fit: bool = True) -> Knowledge | None:
        """None if too little is new. `running` are the rates of jobs not yet stored, dated by their starts."""
        self._note_running(running)
        jobs = len(self._summaries)
        is_due = now >= self._due or (self._new_jobs and (jobs <= _FEW_JOBS or self._new_jobs >= _GROWTH * jobs))
        has_base = self._knowledge.fitted is not None and self._knowledge.forgotten == self._forgotten
        needs_update = now >= max(self._update_due, self._updated + _REST_PER_JOB * jobs)
        if (is_due and may_fit) or (needs_update and not has_base):
            self._fit(now)
            self._changed, self._ended = {run.app for run in running}, []
        elif not needs_update:
            return None
        if self._changed or self._ended:
            self._update()
        self._update_due, self._updated = math.inf, now
        return self._knowledge

    def _fit(self, now: float) -> None:
        oldest, forgotten = now - self._keep_seconds, dict(self._forgotten)
        runs = [run for own in reversed(self._runs.values()) for run in remembered(own.since(oldest), forgotten)]
        summaries = [job for at, job in self._summaries.since(oldest) if not is_dropped(forgotten, job.app, at)]
        traits = [case for at, case in self._traits.since(oldest) if not is_dropped(forgotten, case.app, at)]
        sample_pairs = now >= self._pairs_due or self._runs_since_pairs >= _GROWTH_FOR_PAIRS * len(runs)
        earlier = None if sample_pairs else self._knowledge.predictor
        vouched = [run for _, run in self._runs[Trust.VOUCHED].since(oldest)]
        knowledge = learn(runs, summaries, traits, earlier, vouched, self._past)
        self._knowledge = replace(knowledge, forgotten=forgotten, fitted=now)
        self._due, self._new_jobs, self._by_app = math.inf, 0, defaultdict(list)
        for run in runs:
            self._by_app[run.app].append(run)
        if sample_pairs:
            self._pairs_due, self._runs_since_pairs = math.inf, 0

    def _update(self) -> None:
        runs = {app: list(self._by_app.get(app, ())) for app in sorted(self._changed)}
        stored = {(run.job, run.device) for own in runs.values() for run in own if run.source in RATES}
        for run in self._running:
            is_old = ran_old_code(self._forgotten, run.app, round(run.time or 0))
            if run.app in runs and not is_old and (run.job, run.device) not in stored:
                runs[run.app].append(run)
        self._knowledge = self._knowledge.updated(runs, self._ended)
        self._changed, self._ended = set(), []

    def _note_running(self, running: Sequence[Run]) -> None:
        if running is self._running or running == self._running:
            return
        before, self._running = set(self._running), running
        for run in before.symmetric_difference(running):
            self._changed.add(run.app)
            if run not in before and self._has_few_rates(run.app, run.device):  # any other goes with the next update
                self._update_due = -math.inf

    def _has_few_rates(self, app: str, device: str) -> bool:
        jobs = set[int | None]()
        for run in reversed(self._by_app.get(app, ())):
            if run.source in RATES and run.device == device:
                jobs.add(run.job)
                if len(jobs) >= _FEW_RATES:
                    return False
        return True
