"""Jobs that share nodes at their true speeds. Only the agents see any of this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from slurm_hetero.model.fairness import fairness
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.scenario import Arrival, SimNode, Truth
from slurm_hetero.simulate.timeline import EPOCH, Alarm, Timeline


class Outcome(NamedTuple):
    job: Arrival
    node: SimNode
    start: float
    end: float
    alone: float  # its seconds with that node to itself


@dataclass(slots=True)
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    shared_seconds: float = 0.0  # summed over nodes
    fair_seconds: float = 0.0  # the same, weighted by fairness
    added_waits: list[float] = field(default_factory=list)  # by steering, as the service counts them for each job


@dataclass(slots=True)
class _Running:
    job: Arrival
    start: float
    work: float
    work_left: float
    seconds: float = 0.0  # for a unit of work, beside its present neighbours


class Hardware:
    def __init__(
        self,
        timeline: Timeline,
        nodes: Sequence[SimNode],
        truth: Truth,
        agents: SimulatedAgents | None,
        on_end: Callable[[int], None],
    ) -> None:
        self._timeline, self._truth, self._agents, self._on_end = timeline, truth, agents, on_end
        self._nodes, self.result = {node.name: node for node in nodes}, Result()
        self._running: Mapping[str, dict[int, _Running]] = {name: {} for name in self._nodes}  # by raw id
        self._since = dict.fromkeys(self._nodes, timeline.now)
        self._next_end = {name: Alarm(timeline, partial(self._end_first, name)) for name in self._nodes}

    def start(self, raw_id: int, name: str, job: Arrival, work: float) -> None:
        self._advance(name)
        self._running[name][raw_id] = _Running(job, self._timeline.now, work, work)
        if self._agents:
            self._agents.note_start(name, raw_id, job, work)
        self._set_speeds(name)

    def end(self, raw_id: int, name: str) -> None:
        self._advance(name)
        node, running = self._nodes[name], self._running[name].pop(raw_id)
        alone = running.work * self._truth(running.job.app, node.device, ())
        self.result.outcomes.append(
            Outcome(running.job, node, running.start - EPOCH, self._timeline.now - EPOCH, alone)
        )
        if self._agents:
            self._agents.note_end(name, raw_id)
        self._set_speeds(name)
        self._on_end(raw_id)

    def _end_first(self, name: str) -> None:
        running = self._running[name]
        self.end(min(running, key=lambda raw_id: running[raw_id].work_left * running[raw_id].seconds), name)

    def _advance(self, name: str) -> None:
        span, self._since[name] = self._timeline.now - self._since[name], self._timeline.now
        if span <= 0:
            return
        jobs, device = self._running[name], self._nodes[name].device
        for each in jobs.values():
            each.work_left = max(0.0, each.work_left - span / each.seconds)
        if self._agents:
            self._agents.note_segment(name, span)
        if len(jobs) > 1:
            slowdowns = [each.seconds / self._truth(each.job.app, device, ()) for each in jobs.values()]
            self.result.shared_seconds += span
            self.result.fair_seconds += span * fairness(slowdowns)

    def _set_speeds(self, name: str) -> None:
        node, jobs = self._nodes[name], self._running[name].values()
        self._next_end[name].clear()
        for each in jobs:
            neighbours = tuple(sorted(other.job.app for other in jobs if other is not each))
            each.seconds = self._truth(each.job.app, node.device, neighbours, node.one_device)
        if self._agents:
            self._agents.note_speeds(name, {raw_id: 1 / each.seconds for raw_id, each in self._running[name].items()})
        if jobs:
            self._next_end[name].set(self._timeline.now + min(each.work_left * each.seconds for each in jobs))
