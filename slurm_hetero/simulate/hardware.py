"""Jobs that share nodes at their true speeds. Only the agents see any of this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from slurm_hetero.model.fairness import fairness
from slurm_hetero.simulate.agents import GpuUse, SimulatedAgents
from slurm_hetero.simulate.scenario import Arrival, Fate, SimNode, Truth
from slurm_hetero.simulate.timeline import EPOCH, Alarm, Timeline


class Outcome(NamedTuple):
    """One attempt of a job."""

    job: Arrival
    node: SimNode
    start: float
    end: float
    alone: float  # the seconds that all of its work takes with that node to itself
    fate: Fate


@dataclass(slots=True)
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    shared_seconds: float = 0.0  # summed over nodes
    fair_seconds: float = 0.0  # the same, weighted by fairness
    added_waits: list[float] = field(default_factory=list)  # by steering, as the service counts them for each job

    @property
    def finished(self) -> list[Outcome]:
        """Each job's last attempt."""
        return [each for each in self.outcomes if each.fate.is_final]


@dataclass(slots=True)
class _Running:
    job: Arrival
    start: float
    alone: float = 0.0  # as in its outcome
    work_left: float = 0.0
    seconds: float = 0.0  # for a unit of work, beside its present neighbours


class Hardware:
    def __init__(
        self,
        timeline: Timeline,
        nodes: Sequence[SimNode],
        truth: Truth,
        agents: SimulatedAgents | None,
        on_done: Callable[[int], None],
    ) -> None:
        """`on_done` gets a job that has done its work, and must `end` it."""
        self._timeline, self._truth, self._agents, self._on_done = timeline, truth, agents, on_done
        self.nodes, self.result = {node.name: node for node in nodes}, Result()
        self._present: dict[int, _Running] = {}  # by raw id
        self._working: Mapping[str, dict[int, _Running]] = {name: {} for name in self.nodes}  # those that advance
        self._since = dict.fromkeys(self.nodes, timeline.now)
        self._next_end = {name: Alarm(timeline, partial(self._end_first, name)) for name in self.nodes}

    def start(self, raw_id: int, name: str, job: Arrival, work: float | None, gpus: GpuUse | None = None) -> None:
        """Without `work`, it only holds its slots."""
        self._advance(name)
        self._present[raw_id] = running = _Running(job, self._timeline.now)
        if work is not None:
            running.alone, running.work_left = work * self._truth(job.true_app, self.nodes[name].device, ()), work
            self._working[name][raw_id] = running
        if self._agents:
            self._agents.note_start(name, raw_id, job, work or 0, gpus)
        self._set_speeds(name)

    def halt(self, raw_id: int, name: str) -> None:
        """It stays on its node, and does no more work."""
        self._advance(name)
        self._working[name].pop(raw_id, None)
        self._set_speeds(name)

    def end(self, raw_id: int, name: str, fate: Fate = Fate.COMPLETED) -> None:
        self._advance(name)
        running = self._present.pop(raw_id)
        self._working[name].pop(raw_id, None)
        times = running.start - EPOCH, self._timeline.now - EPOCH, running.alone
        self.result.outcomes.append(Outcome(running.job, self.nodes[name], *times, fate))
        if self._agents:
            self._agents.note_end(name, raw_id)
        self._set_speeds(name)

    def _end_first(self, name: str) -> None:
        working = self._working[name]
        self._on_done(min(working, key=lambda raw_id: working[raw_id].work_left * working[raw_id].seconds))

    def _advance(self, name: str) -> None:
        span, self._since[name] = self._timeline.now - self._since[name], self._timeline.now
        if span <= 0:
            return
        jobs, node = self._working[name], self.nodes[name]
        for each in jobs.values():
            each.work_left = max(0.0, each.work_left - span / each.seconds)
        if self._agents:
            self._agents.note_segment(name, span)
        if len(jobs) > 1 and node.interferes:
            slowdowns = [each.seconds / self._truth(each.job.true_app, node.device, ()) for each in jobs.values()]
            self.result.shared_seconds += span
            self.result.fair_seconds += span * fairness(slowdowns)

    def _set_speeds(self, name: str) -> None:
        node, jobs = self.nodes[name], self._working[name].values()
        self._next_end[name].clear()
        for each in jobs:
            others = (other.job.true_app for other in jobs if other is not each) if node.interferes else ()
            each.seconds = self._truth(each.job.true_app, node.device, tuple(sorted(others)), node.one_device)
        if self._agents:
            self._agents.note_speeds(name, {raw_id: 1 / each.seconds for raw_id, each in self._working[name].items()})
        if jobs:
            self._next_end[name].set(self._timeline.now + min(each.work_left * each.seconds for each in jobs))
