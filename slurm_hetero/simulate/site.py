"""A scenario as a site: Slurm's nodes and partitions, each job's sbatch line, and the service's settings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node, Partition, gpus_of
from slurm_hetero.model.policy import CatalogueApp, DeviceOffer
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.run import PROGRESS, Run
from slurm_hetero.model.text import counted
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.scenario import Arrival, Scenario, SimNode

_EVERY_NODE = "all"


class Site:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario, nodes = scenario, scenario.nodes
        self._kinds = Counter(kind_of(node.device) for node in nodes)
        self._has_shards = any(node.slots > 1 and _may_shard(node) for node in nodes)
        self._shard_queues = {queue for node in nodes if self._is_sharded(node) for queue in node.queues}
        ranked = sorted(scenario.usual_seconds, key=scenario.usual_seconds.__getitem__)
        weights = {device: rank for rank, device in enumerate(ranked)}  # as a careful admin would set them
        self.nodes = [self._node(node, node.weight or weights.get(node.device, len(weights)) + 1) for node in nodes]
        members: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            for name in node.queues or (_EVERY_NODE, kind_of(node.device)):
                members[name].add(node.name)
        spreads = scenario.shares_devices
        overtime = 0.0 if any(job.ends for job in scenario.work) else math.inf
        self.partitions = {
            name: Partition(name, frozenset(own), spreads=spreads, overtime=overtime) for name, own in members.items()
        }
        known = [app for run in scenario.history for app in (run.app, *run.neighbours, *run.host_neighbours)]
        # An app's name can be any text, so its script runs a command that is named after its number.
        apps = dict.fromkeys(
            [*known, *(job.app for job in scenario.work), *(each.job.app for each in scenario.watched)]
        )
        self._commands = {app: f"app{number}" for number, app in enumerate(apps)}
        self._known = [self._commands[app] for app in dict.fromkeys(known)]

    @property
    def notes(self) -> list[str]:
        scenario, kind, notes = self._scenario, self._own_kind, []
        if unfit := sum(len(scenario.seconds_alone(job)) < len(own) for job, own in scenario.devices.items()):
            notes.append(
                f"{unfit:,} of {counted(len(scenario.work), 'job')} fail on some device, "
                "for which truth.csv has no row."
            )
        if len(self._kinds) > 1 and kind != CPU and not all(job.device for job in scenario.work):
            notes.append(f"Only a job in its CPU form can be moved, and no node is a cpu. Ours all ask for a {kind}.")
        return notes

    def settings(self, given: Settings) -> Settings:
        """The apps in the history are in the catalogue, so that their runs count for every user."""
        offers = {
            kind: DeviceOffer(partition=kind, gres=f"{self._gres_name(kind)}:1") for kind in self._kinds.keys() - {CPU}
        }
        return Settings(
            poll_seconds=given.poll_seconds,
            keep_days=given.keep_days,
            policy=given.policy.model_copy(update={"mode": "on"}),  # a site asks this before it switches on, too
            devices=dict(sorted(offers.items())),
            apps=tuple(CatalogueApp(name=name, commands=(name,)) for name in self._known),
        )

    def history(self) -> Iterator[Run]:
        """As rates of progress, each app's in a unit of its own: a table does not say how long the jobs are."""
        units: dict[str, float] = {}
        for run in self._scenario.history:
            same, on_host = (
                tuple(map(self._commands.__getitem__, each)) for each in (run.neighbours, run.host_neighbours)
            )
            seconds = run.seconds / units.setdefault(run.app, run.seconds)
            yield Run(self._commands[run.app], run.device, seconds, same, PROGRESS, host_neighbours=on_host)

    def app(self, job: Arrival) -> str:
        """As the service names it."""
        command = self._commands[job.app]
        return command if command in self._known else f"{job.user}/{command}"

    def script(self, job: Arrival) -> str:
        return f"#!/bin/sh\n{self._commands[job.app]}\n"

    def plain_job(self, job: Arrival, exclusive: bool) -> Job:
        """One that may use any device takes a slot on any node, which is kind to plain Slurm."""
        request = self._request(job) if job.device else Resources(job.slots)
        kind, _, model = job.device.partition(":")
        plain = Job(0, "", job.user, State.WAITING, (job.queue or kind or _EVERY_NODE,), request, exclusive=exclusive)
        return replace(plain, time_limit=job.limit, features=(_features(kind, model),))

    def marked_job(self, job: Arrival) -> Job:
        """With the bare flag. Where there are several kinds of device, it is in its CPU form, and lists them."""
        plain, kind = self.plain_job(job, exclusive=False), self._own_kind
        if job.device:
            return replace(plain, mark=Mark(own_partition=not job.queue, retry=job.retry))
        gres = () if kind == CPU else (Gres(self._gres_name(kind), None, job.slots),)
        listed = tuple(sorted(self._kinds)) if kind == CPU and len(self._kinds) > 1 else ()
        request = Resources(job.slots, gres=gres)
        return replace(plain, partitions=(kind,), request=request, mark=Mark(listed, retry=job.retry))

    @property
    def _own_kind(self) -> str:
        return CPU if CPU in self._kinds else self._kinds.most_common(1)[0][0]

    def _gres_name(self, kind: str) -> str:
        return "shard" if kind == "gpu" and self._has_shards else kind

    def _is_sharded(self, node: SimNode) -> bool:
        return self._has_shards and _may_shard(node)

    def _request(self, job: Arrival) -> Resources:
        kind, _, model = job.device.partition(":")
        name = ("shard" if job.queue in self._shard_queues else kind) if job.queue else self._gres_name(kind)
        return Resources(job.slots, gres=() if kind == CPU else (Gres(name, model or None, job.slots),))

    def _node(self, node: SimNode, weight: int) -> Node:
        kind, _, model = node.device.partition(":")
        counts = {} if kind == CPU else {kind: 1, "shard": node.slots} if self._is_sharded(node) else {kind: node.slots}
        total = Resources(node.slots, gres=tuple(Gres(name, model or None, count) for name, count in counts.items()))
        shown = Node(node.name, total, total, _features(kind, model), weight=weight, gpus=gpus_of(total.gres))
        return replace(shown, cpu_model=model) if kind == CPU and model else shown


def _features(kind: str, model: str) -> frozenset[str]:
    """A job asks for a CPU model with --constraint."""
    return frozenset([model] if kind == CPU and model else [])


def _may_shard(node: SimNode) -> bool:
    return node.one_device and kind_of(node.device) == "gpu"
