"""Joins what Slurm knows with what the agents see, into the cluster that placement works on.

Working out every host of a large cluster takes seconds. So only those that have changed are, a slice at a time.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from slurm_hetero.model.failure import possible_for
from slurm_hetero.model.hardware import Models
from slurm_hetero.model.holdout import Draws, Holdout
from slurm_hetero.model.node import Ageing, Hardware, Node, Pace, Partition, Reservation
from slurm_hetero.model.outlook import Outlook
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.forecast import Forecast
from slurm_hetero.place.host import Host, Occupant
from slurm_hetero.place.losses import Losses
from slurm_hetero.predict.attempts import as_slurm_shows
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.scheduler.absences import Absences
from slurm_hetero.scheduler.apps import Apps
from slurm_hetero.scheduler.events import ChangesRead, QueueRead
from slurm_hetero.scheduler.gpus import Gpus
from slurm_hetero.scheduler.instructions import ReportFault
from slurm_hetero.scheduler.jobs import Changes, Jobs
from slurm_hetero.scheduler.large_jobs import LargeJobs
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.readings import JobReadings, NodeReadings, readings_of
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.scheduler.tracked import TrackedJob

_SLICE = 800  # hosts and their jobs together: about a twentieth of a second
_UNREAD = NodePolicy(mode="off")  # until a new node's policy is known, no job is steered to or from it
_NO_READINGS, _NOT_SEEN = NodeReadings({}), JobReadings()


class View:
    def __init__(self, settings: Settings, outbox: Outbox, knowledge: Knowledge) -> None:
        self.settings, self._outbox, self._forecast = settings, outbox, Forecast(knowledge)
        self.jobs, self.gpus = Jobs(), Gpus(outbox, self.touch)
        self.apps = Apps(outbox, settings.apps, settings.policy.mode == "on", self.touch)
        self.polled, self.period = -math.inf, settings.poll_seconds
        self.pace, self.ageing, self.large_jobs, self.losses = Pace(), Ageing.FIXED, LargeJobs(), Losses()
        self.nodes: Mapping[str, Node] = {}
        self._shown_nodes: Mapping[str, Node] = {}  # before their devices are named
        self._newer_nodes: dict[str, tuple[float, Node]] = {}  # since the last poll began, and when each was read
        self._models, self.absences = Models(), Absences(settings.policy.patience_seconds)
        self.partitions: Mapping[str, Partition] = {}
        self.readings: dict[str, NodeReadings] = {}
        self.outlooks: dict[str, Mapping[int, Outlook]] = {}  # by node and raw id. `Watch` replaces a node's whole.
        self.policies: Mapping[str, NodePolicy | None] = {}
        self.draws = Draws(Holdout(), settings.canary)
        self.policy_of = functools.lru_cache(1000)(settings.policy.on_node)
        self.cluster: Cluster | None = None  # None while its hosts are first worked out
        self._built: dict[str, Host] = {}  # the hosts, meanwhile
        self._reserved_from: dict[str, float] = {}
        self._changed: dict[str, None] = {}  # the nodes that a pass must not use as they are
        self._dated: dict[str, None] = {}  # those whose figures are only a little old

    @property
    def is_behind(self) -> bool:
        return bool(self._changed or self._dated) or (self.cluster is None and self.has_policies)

    @property
    def knowledge(self) -> Knowledge:
        return self._forecast.knowledge

    @property
    def has_policies(self) -> bool:
        return bool(self.policies)

    def mode_of(self, node: str) -> str:
        return self.policy_of(self.policies.get(node, _UNREAD)).mode

    def touch(self, nodes: Iterable[str]) -> None:
        self._changed |= dict.fromkeys(sorted(nodes))

    def take_poll(self, poll: QueueRead) -> Changes:
        changes = self.jobs.take_poll(poll, self._outbox.now)
        self._newer_nodes = {name: own for name, own in self._newer_nodes.items() if own[0] > poll.asked}
        self._take(changes, poll.nodes, poll.partitions, poll.asked)
        self.polled, self.period, self.pace, self.ageing = poll.asked, poll.period, poll.pace, poll.ageing
        reserved, self._reserved_from = self._reserved_from, _next_reservations(poll.reservations, poll.asked)
        self.touch(name for name, _ in reserved.items() ^ self._reserved_from.items())
        self.touch(self.absences.note(self.nodes, poll.reservations, poll.asked))
        return changes

    def take_changes(self, read: ChangesRead) -> Changes:
        changes = self.jobs.take_some(read.jobs, read.asked, self._outbox.now)
        self._newer_nodes |= {name: (read.asked, node) for name, node in read.nodes.items()}
        if self.cluster:  # no pass may follow, and the job's node now counts it
            for tracked in (each for each in (*changes.started, *changes.ended) if each.job.mark):
                self.cluster.release(tracked.job.id)
        self._take(changes, self._shown_nodes, self.partitions, read.asked)
        return changes

    def _take(
        self, changes: Changes, shown: Mapping[str, Node], partitions: Mapping[str, Partition], asked: float
    ) -> None:
        newer = {name: node for name, (_, node) in self._newer_nodes.items() if name in shown}
        self._shown_nodes = shown = {**shown, **newer} if newer else shown
        before, self.nodes = self.nodes, self._models.name(shown)
        changed = [node for name, node in self.nodes.items() if before.get(name) is not node]
        if partitions != self.partitions or len(shown) != len(before) or _differ(changed, before):
            self._built = {host.node.name: host for host in self.cluster.hosts} if self.cluster else self._built
            self.cluster = None
        self.partitions = partitions
        self.large_jobs.note((each.job for each in (*changes.started, *changes.ended)), shown, asked)
        self.touch(changes.nodes.union(node.name for node in changed))
        if cluster := self.cluster:
            outdated = np.flatnonzero(cluster.columns.outdated_at < asked).tolist()
            self._dated |= dict.fromkeys(cluster.hosts[position].node.name for position in outdated)
        self._note_outcomes(changes.ended)
        self.apps.note_started(changes.started)
        self.gpus.note_started(changes.started, self.nodes)

    def take_samples(self, samples: Mapping[str, NodeSample | None]) -> None:
        for name, sample in samples.items():
            before = self.readings.pop(name, None)
            readings = None if sample is None else readings_of(sample, before, self._outbox.now)
            if readings is not None:
                self.readings[name] = readings
            if readings != before:
                self._dated[name] = None

    def take_hardware(self, hardware: Mapping[str, Hardware]) -> None:
        before, self.nodes = self.nodes, self._models.take(hardware)
        if before is not self.nodes:
            self.touch(name for name, node in self.nodes.items() if before[name] is not node)

    def take_policies(self, policies: Mapping[str, NodePolicy | None]) -> bool:
        """Returns whether any has changed."""
        before, self.policies = self.policies, policies
        other = ((name, own) for name, own in policies.items() if before.get(name, _UNREAD) is not own)
        changed = [name for name, own in other if before.get(name, _UNREAD) != own]
        self.touch(changed)
        return bool(changed)

    def take_holdout(self, holdout: Holdout) -> None:
        self.draws, self.apps.names_every_marked_job = Draws(holdout, self.settings.canary), holdout.share > 0

    def use(self, knowledge: Knowledge) -> None:
        is_update = knowledge.shares_fit_with(self._forecast.knowledge)
        self._forecast = Forecast(knowledge, self._forecast if is_update else None)
        self.apps.corrections = knowledge.experience.corrections
        self.losses.use(knowledge)
        if is_update and self.cluster:
            hosts, apps = self.cluster.hosts, knowledge.updated_apps
            self._dated |= {host.node.name: None for host in hosts for each in host.occupants if each.app in apps}
        else:
            self._dated |= dict.fromkeys(self.nodes)
        if self.cluster:
            self.cluster.use(self._forecast)

    def catch_up(self) -> None:
        """Works out one slice of the hosts that are behind."""
        for name in self._slice():
            self._work_out(name)
        if self.cluster is None and not self._changed and self.has_policies:
            hosts, self._built, settings = [self._built[name] for name in self.nodes], {}, self.settings
            self.cluster = Cluster(
                hosts, self.partitions, self._forecast, self._outbox.now, settings.policy, settings.devices
            )
            self.cluster.losses = self.losses

    def is_ready_for_pass(self) -> bool:
        """Whether one more slice will do."""
        return self.cluster is not None and sum(map(self._size, itertools.islice(self._changed, _SLICE + 1))) <= _SLICE

    def start_pass(self) -> None:
        """Releases every reservation, for the pass to put back those that still hold."""
        assert self.cluster
        self.cluster.release_waits(lambda _: True)
        for name in dict.fromkeys([*self._slice(), *sorted(set[str]().union(*self.cluster.reserved.values()))]):
            self._work_out(name, keep_reservations=False)

    def _note_outcomes(self, ended: Iterable[TrackedJob]) -> None:
        for tracked in ended:
            if (job := tracked.job).mark and (node := self.nodes.get(job.batch_node or "")):
                device = node.device_for(job.request, self.gpus.known(job.raw_id, node, job))
                self.losses.note_ended(job.user, self.apps.of(tracked), as_slurm_shows(job, device))

    def _size(self, name: str) -> int:
        return 1 + len(self.jobs.running_on.get(name, ()))

    def _slice(self) -> list[str]:
        names, size = list[str](), 0
        for name in itertools.chain(self._changed, (each for each in self._dated if each not in self._changed)):
            if size >= _SLICE:
                break
            names.append(name)
            size += self._size(name)
        return names

    def _work_out(self, name: str, keep_reservations: bool = True) -> None:
        self._changed.pop(name, None)
        self._dated.pop(name, None)
        if (node := self.nodes.get(name)) is None:
            self.readings.pop(name, None)
            self.outlooks.pop(name, None)
            return
        before = self.cluster.host(name) if self.cluster else self._built.get(name)
        reserved = [each for each in before.occupants if each.reserved_for] if before and keep_reservations else []
        try:
            host = self._host(node, [*self._occupants(node)], reserved)
        except Exception as error:  # a host whose jobs cannot be worked out is still full of them
            self._outbox.put(ReportFault("samples", error))
            host = self._host(node, [], [])
        if self.cluster:
            self.cluster.replace(host)
        else:
            self._built[name] = host

    def _host(self, node: Node, running: Sequence[Occupant], reserved: Sequence[Occupant]) -> Host:
        policy, readings = self.policy_of(self.policies.get(node.name, _UNREAD)), self.readings.get(node.name)
        if node.unmodelled:
            policy = self.policy_of(_UNREAD)
        free = functools.reduce(Resources.without, (each.holds for each in reserved), node.free)
        memory, reserved_from = (readings or _NO_READINGS).gpu_memory, self._reserved_from.get(node.name, math.inf)
        host = Host(
            node, policy, free, [*running, *reserved], memory, reserved_from, node.name in self.absences.due_back
        )
        host.settle(self._forecast, self._outbox.now)
        return host

    def _occupants(self, node: Node) -> Iterator[Occupant]:
        jobs = sorted(self.jobs.running_on[node.name], key=lambda each: (each.job.start or 0, each.job.raw_id))
        readings = self.readings.get(node.name, _NO_READINGS).jobs
        for tracked, gpus in zip(jobs, self.gpus.deal(node, jobs), strict=True):
            job = tracked.job
            seen, device = readings.get(job.raw_id, _NOT_SEEN), node.device_for(job.request, gpus)
            app, array = self.apps.of(tracked, seen), job.tasks.array if job.tasks else None
            own = job.time_limit, seen.pressure, job.exclusive, job.user, gpus, array, seen.gpu_pressure, job.raw_id
            solo = self._forecast.solo(job, app, device)
            learned = seen.gpu_bytes, possible_for(job, seen.failure)
            if learned != (tracked.shown_needs or (0.0, None)):
                tracked.shown_needs = learned
                self.losses.note_news(job.user, app)
            yield Occupant(app, device, job.request, job.start or self.polled, solo, *own, seen.end, None, *learned)


def _differ(nodes: Iterable[Node], before: Mapping[str, Node]) -> bool:
    """Whether any is new, or has changed in what hosts are ordered by."""
    pairs = ((node, before.get(node.name)) for node in nodes)
    return any(old is None or (old.total, old.weight) != (node.total, node.weight) for node, old in pairs)


def _next_reservations(reservations: Sequence[Reservation], now: float) -> dict[str, float]:
    starts: dict[str, float] = {}
    for reservation in sorted(reservations, key=lambda each: -each.start):
        starts |= dict.fromkeys(reservation.nodes if reservation.end > now else (), reservation.start)
    return starts
