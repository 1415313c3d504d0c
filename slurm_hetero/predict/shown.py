"""What a user may be shown of the apps that all users share. Placement itself uses every run.

Times come from a second predictor, which has never seen the runs that would give one user's jobs away.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.run import CORE_WAIT, GPU_WORK, INSTRUCTIONS_RETIRED, TIMEOUT, WALL, JobSummary, Run
from slurm_hetero.model.sample import GPU_POWER, POWER
from slurm_hetero.predict.features import Features
from slurm_hetero.predict.predictor import Predictor, company

FEWEST_USERS = 4  # so that each of them still has three others to tell apart
_SOMEBODY = -1  # whose job's summary is no longer kept
_FROM_JOBS = (WALL, TIMEOUT, CORE_WAIT, INSTRUCTIONS_RETIRED, GPU_WORK)
_Cell = tuple[str, str, int | None, int | None]  # app, device, cores and GPUs: the runs behind one time


def is_shared(app: str | None) -> bool:
    return app is not None and "/" not in app


class Shown:
    def __init__(
        self,
        predictor: Predictor | None = None,
        runs: Iterable[Run] = (),
        vouched: Iterable[Run] = (),
        features: Features | None = None,
        summaries: Sequence[JobSummary] = (),
    ) -> None:
        """`vouched` are those of the runs that an admin has imported."""
        self._users: dict[str, set[int]] = defaultdict(set)  # by shared app
        self._sharers: dict[str, dict[str, set[int]]] = defaultdict(dict)  # who ran it beside others, by device
        self._metered: dict[tuple[str | None, str], set[int]] = defaultdict(set)  # by app or for all, and device
        for job in summaries:
            self._note(job)
            if job.app and is_shared(job.app) and job.predicted_slowdown not in (None, 1):
                self._sharers[job.app].setdefault(job.device, set()).add(job.user)
        user_of = {(job.app, job.device, job.end, job.seconds): job.user for job in summaries if is_shared(job.app)}
        imported, kept = set(vouched), list[Run]()
        cells: dict[_Cell, dict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
        for run in (run for run in runs if is_shared(run.app)):
            if run.owner is not None or run.source not in _FROM_JOBS or run in imported:
                kept.append(run)
            elif run.source == WALL:
                user = user_of.get((run.app, run.device, round(run.time or 0), run.seconds), _SOMEBODY)
                cells[run.app, run.device, run.cores, run.gpus][user].append(run)
                self._users[run.app].add(user)
                if run.neighbours or run.host_neighbours:
                    self._sharers[run.app].setdefault(run.device, set()).add(user)
        self.predictor = Predictor()
        if predictor and self._users:
            kept += _as_if_alone((run for cell in cells.values() for run in _heard(cell)), predictor)
            # As an update, so that each job counts for its own user alone.
            shared = [job for job in summaries if is_shared(job.app)]
            self.predictor = Predictor(kept, features, (), predictor).updated({}, shared)

    def _note(self, job: JobSummary) -> None:
        if job.succeeded and job.usage.get(POWER) and (is_cpu(job.device) or GPU_POWER in job.usage):
            for app in (job.app, None):
                self._metered[app, job.device].add(job.user)
        if job.app and is_shared(job.app):
            self._users[job.app].add(job.user)

    def updated(self, jobs: Sequence[JobSummary]) -> "Shown":
        """With jobs that have ended since. Only their own users see what they took, and they add no slowdown."""
        new = copy.copy(self)
        new._users = defaultdict(set, {app: set(users) for app, users in self._users.items()})
        new._metered = defaultdict(set, {key: set(users) for key, users in self._metered.items()})
        for job in jobs:
            new._note(job)
        if shared := [job for job in jobs if is_shared(job.app)]:
            new.predictor = self.predictor.updated({}, shared)
        return new

    def without(self, apps: Iterable[str]) -> "Shown":
        rest = copy.copy(self)
        rest.predictor = self.predictor.without(apps)
        return rest

    def has_others(self, app: str | None, user: int) -> bool:
        """Whether another user's jobs have taught of it."""
        return not self._users.get(app or "", set()) <= {user}

    def allows_times(self, app: str | None, user: int) -> bool:
        return _are_enough(self._users.get(app or "", ()), user)

    def allows_slowdowns(self, app: str | None, device: str, user: int) -> bool:
        by_device = self._sharers.get(app or "", {})
        behind = [by_device[each] for each in (device, kind_of(device)) if each in by_device]
        return all(each <= {user} for each in by_device.values()) or (bool(behind) and all(map(_are_several, behind)))

    def allows_watts(self, app: str | None, device: str, user: int) -> bool:
        keys = ((whose, each) for whose in (app, None) for each in (device, kind_of(device)))
        return _are_enough(next(filter(None, map(self._metered.get, keys)), ()), user)


def _are_several(users: Collection[int]) -> bool:
    return len(users) - (_SOMEBODY in users) >= FEWEST_USERS


def _are_enough(users: Collection[int], asking: int) -> bool:
    return _are_several(users) or all(user == asking for user in users)


def _heard(by_user: Mapping[int, Sequence[Run]]) -> Iterator[Run]:
    """Among several, no one user's newest or many runs may set the figure. Otherwise each hears only their own."""
    known = {user: runs for user, runs in by_user.items() if user != _SOMEBODY}
    if _are_several(known):
        most = sorted(map(len, known.values()))[-FEWEST_USERS]
        yield from (replace(run, time=None) for runs in known.values() for run in runs[-most:])
    else:
        yield from (replace(run, owner=user) for user, runs in known.items() for run in runs)


def _as_if_alone(runs: Iterable[Run], predictor: Predictor) -> Iterator[Run]:
    """Or else the few that did run alone would count for most."""

    @cache
    def slowdown(app: str, device: str, on_device: tuple[str, ...], on_host: tuple[str, ...]) -> float:
        return math.exp(predictor.log_slowdown(app, device, company(on_device) + company(on_host, False), None).centre)

    for run in runs:
        if run.neighbours or run.host_neighbours:
            seconds = run.seconds / slowdown(run.app, run.device, run.neighbours, run.host_neighbours)
            run = replace(run, seconds=seconds, neighbours=(), host_neighbours=())
        yield run
