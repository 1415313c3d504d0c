"""A part in miniature, to be replayed: a few nodes of each model, and a stretch of the jobs that they ran."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slurm_hetero.simulate.scenario import Arrival, Fate, Scenario, SimNode, Watched
from slurm_hetero.survey.history import Ending, Flags, Floats, Integers
from slurm_hetero.survey.losses import Losses
from slurm_hetero.survey.models import Speeds
from slurm_hetero.survey.parts import Part, PartNode

FAILS_IF_UNTRIED = 1 / 3  # a pinned app, on a slower model on which it never ran. Its owner may have had a reason.
UNDER_WAY = "under way"  # the app that stands for the jobs that ran already
_FEWEST_NODES, _MOST_NODES, _TURNOVERS = 6, 16, 4
_LONGEST_QUEUE = 12  # a job that had more ahead of it comes later. The scheduler weighs only the first few anyway.
_BLOCKS_UNDER_WAY, _LEAD_SECONDS = 3, 60
_WATCHED_OF_AN_APP, _MOST_WATCHED = 24, 1000
_FATES = {Ending.COMPLETED: Fate.COMPLETED, Ending.FAILED: Fate.FAILED}
_EVERY_NODE = "all"


@dataclass(frozen=True)
class Source:
    """What the history has shown of a part."""

    part: Part
    speeds: Speeds
    losses: Losses
    slowdowns: Mapping[int, float]  # beside other jobs, of the apps that surely have one
    crowded: Flags  # for each job, whether it started beside another

    def choices(self, jobs: Integers, unpinned: bool) -> Flags:
        """For each job and model: whether a replay may put it there."""
        part, history = self.part, self.part.history
        models = part.allowed[jobs] | (part.fits[jobs] & self.speeds.compared[part.model[jobs]] & unpinned)
        models[history.interactive[jobs] | (history.nodes[jobs] > 1)] = False
        models[np.arange(len(jobs)), part.model[jobs]] = True
        return models

    @cached_property
    def weights(self) -> list[int]:
        """Slurm is taken to prefer a model by how much of its spare room the jobs with a choice took."""
        part, hours = self.part, self.part.history.hours
        free = part.by_model(hours * (part.allowed.sum(axis=1) > 1))
        taken = free / np.maximum(1e-9, part.spare_hours + free)
        return [int(rank) + 1 for rank in np.lexsort((self.speeds.logs, -taken)).argsort()]

    @cached_property
    def has_run_on(self) -> Flags:
        return self.part.seen_with(self.part.history.app)


class _Case(NamedTuple):
    """The true speeds of some of an app's jobs."""

    app: int
    times: tuple[float, ...]
    slowdown: float


class Sample:
    """`place` is the middle of its stretch, from 0 to 1. `chance` draws the speeds and faults that are in doubt."""

    def __init__(self, source: Source, size: int, place: float, chance: np.random.Generator) -> None:
        self._source, self._part, self._history, self._chance = source, source.part, source.part.history, chance
        self._nodes = list(self._draw_nodes(size))
        self.devices = [f"{'cpu' if self._part.is_cpu else 'gpu'}:m{model}" for model in range(len(self._part.kinds))]
        ran = np.concatenate([node.jobs for node in self._nodes])  # a job on several nodes is one on each
        ran = ran[np.argsort(self._history.start[ran], kind="stable")]
        first = max(0, min(len(ran) - size, round(place * len(ran) - size / 2)))
        self.jobs: Integers = ran[first : first + size]
        self._zero = float(self._history.start[self.jobs[0]])
        apps = np.unique(self._history.app[self.jobs]).tolist()
        self._times = {app: source.speeds.of_app(app, chance) for app in apps}
        self._luck = {app: chance.random(len(self.devices)) for app in apps}

    def scenario(self, unpinned: bool) -> Scenario:
        cases: dict[str, _Case] = {UNDER_WAY: _Case(-1, (1.0,) * len(self.devices), 1)}
        unfit, work, queues = set[tuple[str, str]](), dict(self._under_way()), dict[str, Flags]()
        history, starts, reruns = self._history, self._history.start[self.jobs], self._source.losses.reruns
        choices = self._source.choices(self.jobs, unpinned)
        lost = {job for job in self.jobs.tolist() if job in reruns and self._was_lost(job) and self._could_avoid(job)}
        repeats = {reruns[job] for job in lost}
        for place, job in enumerate(self.jobs.tolist()):
            if job in repeats:  # the simulated owner submits a lost job again
                continue
            done = reruns[job] if job in lost else job
            models = choices[place] & self._holds(job)
            case, amount = self._work(job, done)
            fails = self._fails_on(job, models) & (np.arange(len(models)) != self._part.model[done])
            name = f"{case.app}/{case.times}/{fails}"
            cases[name] = case
            unfit |= {(name, self.devices[model]) for model in np.flatnonzero(fails)}
            queues[str(models)] = models
            submit = max(history.submit[job], starts[max(0, place - _LONGEST_QUEUE)]) - self._zero + _LEAD_SECONDS
            fate = _FATES.get(Ending(history.ending[done]), Fate.CANCELLED)
            arrival = replace(self._arrival(job), name=str(place), submit=float(submit), case=name, ends=fate)
            work[self._asking(self._with_time(arrival, done), models)] = amount

        models_of = {device: model for model, device in enumerate(self.devices)}

        def truth(app: str, device: str, neighbours: tuple[str, ...], same_device: bool = True) -> float:
            return cases[app].times[models_of[device]] * (cases[app].slowdown if neighbours else 1)

        in_order = dict(sorted(work.items(), key=lambda entry: entry[0].submit))
        nodes = list(self._sim_nodes(queues, any(case.slowdown > 1 for case in cases.values())))
        return Scenario(nodes, in_order, (), truth, frozenset(unfit), watched=self._watched, packs=True)

    def _draw_nodes(self, size: int) -> Iterator[PartNode]:
        """So few that each one's jobs change several times over."""
        nodes, history = self._part.nodes, self._history
        job_seconds = (history.seconds * history.nodes)[self._part.jobs].sum()
        at_once = job_seconds / max(1, history.end.max() - history.start.min()) / len(nodes)
        share = min(1, float(np.clip(size / _TURNOVERS / max(at_once, 1e-9), _FEWEST_NODES, _MOST_NODES)) / len(nodes))
        for model in sorted({node.model for node in nodes}):
            own = [node for node in nodes if node.model == model]
            count = max(1, math.floor(share * len(own) + self._chance.random()))
            yield from (own[index] for index in sorted(self._chance.choice(len(own), count, replace=False)))

    def _sim_nodes(self, queues: Mapping[str, Flags], interferes: bool) -> Iterator[SimNode]:
        for number, node in enumerate(self._nodes):
            own = frozenset(
                [_EVERY_NODE, f"n{number}", *(name for name, models in queues.items() if models[node.model])]
            )
            device, weight = self.devices[node.model], self._source.weights[node.model]
            yield SimNode(f"n{number}", device, node.slots, self._part.is_cpu, own, interferes, weight=weight)

    def _holds(self, job: int) -> Flags:
        """The models with a node here that is large enough."""
        return np.isin(
            range(len(self.devices)), [node.model for node in self._nodes if node.slots >= self._part.slots[job]]
        )

    def _arrival(self, job: int) -> Arrival:
        app, limit = int(self._history.app[job]), self._history.limit[job]
        user, slots = self._users[self._history.apps[app].user], int(self._part.slots[job])
        kind = self.devices[0].partition(":")[0]
        return Arrival(
            "", 0, str(app), None if np.isnan(limit) else float(limit), _EVERY_NODE, kind, slots, user, "nothing"
        )

    def _with_time(self, arrival: Arrival, done: int) -> Arrival:
        """A job that used all of its limit, or was let run past it, must not be lost where it ran."""
        return replace(arrival, limit=arrival.limit and max(arrival.limit, float(self._history.seconds[done]) + 1))

    def _asking(self, arrival: Arrival, models: Flags) -> Arrival:
        if models.sum() == 1:
            return replace(arrival, device=self.devices[models.argmax()])
        return arrival if all(models[node.model] for node in self._nodes) else replace(arrival, queue=str(models))

    def _work(self, job: int, done: int) -> tuple[_Case, float]:
        """`done` is the job itself, or its rerun. One that ends by the clock takes as long on any model."""
        history, app = self._history, int(self._history.app[job])
        if history.interactive[done] or history.ending[done] in (Ending.TIMEOUT, Ending.RUNNING):
            return _Case(app, (1.0,) * len(self.devices), 1), max(1, float(history.seconds[done]))
        case = _Case(app, tuple(self._times[app].tolist()), self._source.slowdowns.get(app, 1))
        work = (
            history.seconds[done]
            / case.times[self._part.model[done]]
            / (case.slowdown if self._source.crowded[done] else 1)
        )
        if history.ending[job] == Ending.TIMEOUT:
            work = max(work, (history.seconds[job] + 60) / case.times[self._part.model[job]])
        return case, max(1e-3, float(work))

    def _fails_on(self, job: int, models: Flags) -> Flags:
        source, app = self._source, int(self._history.app[job])
        is_avoided = ~self._part.allowed[job] & ~source.has_run_on[job] & source.speeds.slower[:, self._part.model[job]]
        chances: Floats = np.maximum(source.losses.unfit[app], FAILS_IF_UNTRIED * is_avoided)
        return models & (self._luck[app] < chances)

    def _was_lost(self, job: int) -> bool:
        return bool(self._luck[self._history.app[job]][self._part.model[job]] < self._source.losses.blame[job])

    def _could_avoid(self, job: int) -> bool:
        """Whether its own request allowed the model of its rerun."""
        models = self._source.choices(np.array([job]), unpinned=False)[0] & self._holds(job)
        return bool(models[self._part.model[self._source.losses.reruns[job]]])

    def _under_way(self) -> Iterator[tuple[Arrival, float]]:
        """Each node's running jobs, merged into a few that end when they did on average."""
        history = self._history
        for number, node in enumerate(self._nodes):
            jobs = node.jobs[(history.start[node.jobs] < self._zero) & (history.end[node.jobs] > self._zero)]
            for block in filter(len, np.array_split(jobs[history.end[jobs].argsort()], _BLOCKS_UNDER_WAY)):
                slots = self._part.slots[block]
                left = float(np.average(history.end[block], weights=slots)) - self._zero + _LEAD_SECONDS
                limit = float(np.nanmax([2 * left, *(history.start[block] + history.limit[block] - self._zero)]))
                asked = limit, f"n{number}", self.devices[node.model], int(slots.sum())
                yield Arrival(f"n{number}-{block[0]}", 0, UNDER_WAY, *asked, 999, "nothing", ends=Fate.CANCELLED), left

    @cached_property
    def _users(self) -> dict[str, int]:
        names = dict.fromkeys(self._history.apps[app].user for app in self._times)
        return {name: 1000 + number for number, name in enumerate(names)}

    @cached_property
    def _watched(self) -> list[Watched]:
        """The latest jobs of the sample's apps, on any node. The service has been there since the history began."""
        history, jobs, counts, found = self._history, self._part.jobs, Counter[int](), []
        jobs = jobs[
            (history.end[jobs] <= self._zero)
            & np.isin(history.app[jobs], list(self._times))
            & ~history.interactive[jobs]
        ]
        most = min(_WATCHED_OF_AN_APP, _MOST_WATCHED // len(self._times))
        for job in jobs[np.argsort(-history.end[jobs], kind="stable")].tolist():
            counts[app := history.app[job]] += 1
            if counts[app] <= most:
                ending = Ending(history.ending[job])
                fate = (
                    Fate.TIMED_OUT
                    if ending is Ending.TIMEOUT
                    else Fate.UNFIT
                    if self._was_lost(job)
                    else _FATES.get(ending, Fate.CANCELLED)
                )
                device, crowded = self.devices[self._part.model[job]], bool(self._source.crowded[job])
                found.append(Watched(self._arrival(job), device, max(1, float(history.seconds[job])), fate, crowded))
        return found[::-1]
