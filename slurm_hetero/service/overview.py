"""The running jobs and their slowdowns at one poll, for the metrics and for `top`. Worked out on demand."""

import time
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.outlook import Outlook
from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.sample import NodeSample, Readings
from slurm_hetero.model.signals import measured_slowdown, node_pressure
from slurm_hetero.model.status import MOST_CLOCK_SKEW_SECONDS, Agents
from slurm_hetero.scheduler.readiness import FRESH_POLLS
from slurm_hetero.scheduler.view import View

BASES = ("measured", "predicted")


class NodeState(NamedTuple):
    """The little of a node's sample that is shown."""

    pressure: Readings
    sources: Mapping[str, str]
    jobs: Mapping[int, tuple[float | None, float | None]]  # each one's measured slowdown, and the cores that it uses
    policy_error: bool = False
    clock_offset: float | None = None


_NO_SAMPLE = NodeState({}, {}, {})


def state_of(sample: NodeSample) -> NodeState:
    jobs = {key: (measured_slowdown(job.readings), job.readings.get("cpu_cores")) for key, job in sample.jobs.items()}
    sources = _shared(tuple(sample.sources.items()))
    return NodeState(node_pressure(sample), sources, jobs, bool(sample.policy_error), sample.clock_offset)


@lru_cache(maxsize=256)
def _shared(sources: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """One copy for all nodes that are alike."""
    return dict(sources)


class Running(NamedTuple):
    """One job on one node."""

    job: Job
    app: str | None
    device: str
    measured: float | None
    predicted: float


class Overview:
    def __init__(self, view: View, states: Mapping[str, NodeState]) -> None:
        """Other threads read it, so it walks through nothing that the loop will change."""
        assert view.cluster
        self.nodes, self.states, self._polled = view.nodes, dict(states), view.jobs.poll.jobs
        self._since_poll = [each.job for each in view.jobs.since_poll.values()]
        self.modes = {host.node.name: host.policy.mode for host in view.cluster.hosts}
        self._stays = {host.node.name: tuple(host.stays) for host in view.cluster.hosts}
        self.devices, self.gpu_memory, self.newer = view.cluster.devices, view.cluster.gpu_memory, view.cluster.newer
        self.outlooks, self.partitions, self.knowledge = dict(view.outlooks), view.partitions, view.knowledge
        self.draws = view.draws
        self._tracked, self._apps = view.jobs.tracked.get, view.apps
        self._until = time.monotonic() + FRESH_POLLS * view.period

    @cached_property
    def _jobs(self) -> dict[int, Job]:
        return {job.raw_id: job for jobs in (self._polled, self._since_poll) for job in jobs}

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() <= self._until

    def has_newer(self, summary: JobSummary) -> bool:
        """Whether Slurm has since given that job's id to another."""
        job = self._jobs.get(summary.job)
        return job is not None and not job.predates(summary.end)

    def app_of_waiting(self, job: Job) -> str | None:
        tracked = self._tracked(job.id)
        return self._apps.of_waiting(tracked) if tracked and tracked.job.user == job.user else None

    def jobs_of(self, user: int) -> list[Job]:
        return [job for job in self._jobs.values() if job.user == user]

    @cached_property
    def running(self) -> dict[str, list[Running]]:
        running: dict[str, list[Running]] = {name: [] for name in self.nodes}
        for name, stays in self._stays.items():
            seen = self.state(name).jobs
            started = [(stay, job) for stay in stays if (job := self._jobs.get(stay.occupant.job or 0))]
            for stay, job in started:
                measured = (1.0 if len(started) == 1 else seen[job.raw_id][0]) if job.raw_id in seen else None
                running[name].append(Running(job, stay.occupant.app, stay.occupant.device, measured, stay.slowdown))
        return running

    def outlooks_of(self, job: Job) -> dict[str, Outlook]:
        """On each of its nodes that has one."""
        found = ((node, self.outlooks.get(node, {}).get(job.raw_id)) for node in job.nodes)
        return {node: own for node, own in found if own and own.start == job.start and job.state is State.RUNNING}

    def all_outlooks(self) -> Iterator[tuple[str, Job, Outlook]]:
        for node, outlooks in self.outlooks.items():
            for raw_id, own in outlooks.items():
                if (job := self._jobs.get(raw_id)) and job.state is State.RUNNING:
                    yield node, job, own

    def state(self, node: str) -> NodeState:
        return self.states.get(node, _NO_SAMPLE)

    def faults(self, node: str) -> list[str]:
        sample = self.state(node)
        faults = [f"{name} {state}" for name, state in sample.sources.items() if state in ("failed", "hung")]
        return faults + ["invalid policy file"] * bool(sample.policy_error)

    def agents(self) -> Agents:
        samples = self.states
        return Agents(
            reporting=len(samples),
            silent=tuple(name for name, node in self.nodes.items() if node.available and name not in samples),
            invalid_policy=tuple(name for name, sample in samples.items() if sample.policy_error),
            failing_source=tuple(
                name for name, each in samples.items() if {"failed", "hung"} & {*each.sources.values()}
            ),
            skewed_clock=tuple(
                n for n, each in samples.items() if abs(each.clock_offset or 0) > MOST_CLOCK_SKEW_SECONDS
            ),
        )
