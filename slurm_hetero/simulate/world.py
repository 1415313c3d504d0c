"""Jobs that share nodes at their true speeds, from event to event."""

import heapq
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.fairness import fairness
from slurm_hetero.simulate.scenario import Arrival, Scenario, SimNode


class Outcome(NamedTuple):
    job: Arrival
    node: SimNode
    start: float
    end: float
    alone: float  # its seconds with that node to itself
    best: float  # and on its fastest device


@dataclass(slots=True, eq=False)
class Place:
    """A node as a policy sees it."""

    node: SimNode
    free: int
    jobs: list[Arrival] = field(default_factory=list)

    def takes(self, job: Arrival) -> bool:
        return self.free >= job.slots and job.may_use(self.node)


class Scheduler(ABC):
    """A policy. It is told what a real one could learn, and never a job's work or the true speeds."""

    @abstractmethod
    def start_jobs(self, now: float, waiting: list[Arrival], places: list[Place]) -> Iterable[tuple[Arrival, Place]]:
        """Called after every event. Each job is started before the next is asked for."""

    def next_call(self) -> float:
        return math.inf

    def saw_rate(self, job: Arrival, place: Place, neighbours: tuple[str, ...], seconds: float) -> None:
        """A job's seconds for a unit of work, over a stretch that has just ended."""
        return

    def saw_end(self, now: float, job: Arrival, place: Place) -> None:
        return


@dataclass(slots=True)
class _Running:
    start: float
    work_left: float
    neighbours: tuple[str, ...] = ()
    seconds: float = math.inf  # for a unit of work


@dataclass(slots=True)
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    shared_seconds: float = 0.0  # summed over nodes
    fair_seconds: float = 0.0  # the same, weighted by fairness


class World:
    def __init__(self, scenario: Scenario, scheduler: Scheduler) -> None:
        self._scenario, self._scheduler, self._result = scenario, scheduler, Result()
        self._places = [Place(node, node.slots) for node in scenario.nodes]
        self._running: dict[Arrival, _Running] = {}
        self._since = dict.fromkeys(self._places, 0.0)
        self._ends: list[tuple[float, int, Place]] = []  # a heap, with entries that have been superseded
        self._next_end: dict[Place, tuple[int, Arrival]] = {}
        self._entries = 0

    def run(self) -> Result:
        future, waiting, scheduler = deque(self._scenario.work), list[Arrival](), self._scheduler
        while future or waiting or self._running:
            now = min(future[0].submit if future else math.inf, scheduler.next_call(), self._first_end())
            if now == math.inf:
                raise HeteroError(f"job {waiting[0].name} fits on no node. Check its device and size")
            while self._first_end() <= now:
                self._finish(now, heapq.heappop(self._ends)[2])
            while future and future[0].submit <= now:
                waiting.append(future.popleft())
            started = []
            for job, place in scheduler.start_jobs(now, waiting, self._places) if waiting else ():
                self._start(now, job, place)
                started.append(job)
            for job in started:
                waiting.remove(job)
        return self._result

    def _first_end(self) -> float:
        while self._ends and self._next_end.get(self._ends[0][2], (0,))[0] != self._ends[0][1]:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else math.inf

    def _start(self, now: float, job: Arrival, place: Place) -> None:
        assert place.takes(job), f"job {job.name} does not fit on {place.node.name}"
        self._advance(now, place)
        self._running[job] = _Running(now, self._scenario.work[job])
        place.jobs.append(job)
        place.free -= job.slots
        self._set_speeds(now, place)

    def _finish(self, now: float, place: Place) -> None:
        self._advance(now, place)
        job, truth = self._next_end.pop(place)[1], self._scenario.truth
        place.jobs.remove(job)
        place.free += job.slots
        work, best = self._scenario.work[job], min(truth(job.app, each, ()) for each in self._scenario.devices[job])
        alone = truth(job.app, place.node.device, ())
        self._result.outcomes.append(
            Outcome(job, place.node, self._running.pop(job).start, now, work * alone, work * best)
        )
        self._scheduler.saw_end(now, job, place)
        self._set_speeds(now, place)

    def _advance(self, now: float, place: Place) -> None:
        span, self._since[place] = now - self._since[place], now
        if span <= 0:
            return
        slowdowns = []
        for job in place.jobs:
            running = self._running[job]
            running.work_left = max(0.0, running.work_left - span / running.seconds)
            slowdowns.append(running.seconds / self._scenario.truth(job.app, place.node.device, ()))
            self._scheduler.saw_rate(job, place, running.neighbours, running.seconds)
        if len(slowdowns) > 1:
            self._result.shared_seconds += span
            self._result.fair_seconds += span * fairness(slowdowns)

    def _set_speeds(self, now: float, place: Place) -> None:
        ends = {}
        for job in place.jobs:
            running = self._running[job]
            running.neighbours = tuple(sorted(other.app for other in place.jobs if other is not job))
            running.seconds = self._scenario.truth(
                job.app, place.node.device, running.neighbours, place.node.one_device
            )
            ends[job] = now + running.work_left * running.seconds
        if ends:
            self._entries += 1
            first = min(ends, key=ends.__getitem__)
            self._next_end[place] = self._entries, first
            heapq.heappush(self._ends, (ends[first], self._entries, place))
