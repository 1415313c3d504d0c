"""The cluster as placement sees it. It owns the reservations: the slots that are given out, and the nodes awaited."""

import contextlib
import dataclasses
import math
import operator
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from cachetools import FIFOCache

from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.hardware import devices_on
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place.backlog import Backlog
from slurm_hetero.place.columns import Columns, Mask
from slurm_hetero.place.forecast import Forecast
from slurm_hetero.place.host import Host, Occupant
from slurm_hetero.place.losses import Losses

T = TypeVar("T")
_NODES_LOOKED_AT = 16
_ONE_GPU = Resources(1, gres=(Gres("gpu", None, 1),))
_counted = operator.attrgetter("app", "device", "array", "reserved_for")


class Cluster:
    def __init__(
        self,
        hosts: Iterable[Host],
        partitions: Mapping[str, Partition],
        forecast: Forecast,
        now: float,
        policy: Policy,
        offers: Mapping[str, DeviceOffer],
    ) -> None:
        # Between equals, follow the site's node weights, and keep large nodes for large jobs.
        self.hosts = sorted(hosts, key=lambda host: (host.node.weight, host.node.total.cores, host.node.name))
        self.positions = {host.node.name: position for position, host in enumerate(self.hosts)}
        self.partitions, self.forecast, self.now, self.policy, self.offers = partitions, forecast, now, policy, offers
        for host in (host for host in self.hosts if host.settled is None):
            host.settle(forecast, now)
        self.columns = Columns(self.hosts)
        self.members: dict[str, Mask] = {}
        for name, partition in partitions.items():
            self.members[name] = np.zeros(len(self.hosts), bool)
            self.members[name][[self.positions[each] for each in partition.nodes if each in self.positions]] = True
        self._unmanaged = {host.node.name for host in self.hosts if host.policy.mode != "on"}
        self.awaited: dict[int, str] = {}  # the job that waits for a position, which no other is then given
        self.backlog, self.losses = Backlog(), Losses()
        self._overlaps: dict[tuple[str, str], bool] = {}
        self.filtered = FIFOCache[Hashable, Any](500)  # for what depends only on the kinds of host
        self._in_use: dict[str | None, Counter[tuple[str, str]]] = defaultdict(Counter)  # by app: device and node
        self._managed: dict[tuple[str, ...], frozenset[str]] = {}
        self._tasks: dict[int, Counter[str]] = defaultdict(Counter)
        self.reserved: dict[str, set[str]] = {}  # the nodes that are reserved for each job
        self._before_scratch: dict[str, Host] | None = None
        for host in self.hosts:
            for occupant in host.occupants:
                self._count(host, occupant, +1)

    def managed(self, partitions: tuple[str, ...]) -> frozenset[str]:
        """The nodes in these partitions that a job may be steered away from."""
        if partitions not in self._managed:
            names = [self.partitions[each].nodes for each in partitions if each in self.partitions]
            every = names[0] if len(names) == 1 else frozenset[str]().union(*names)
            self._managed[partitions] = every - self._unmanaged if self._unmanaged else every
        return self._managed[partitions]

    def overlap(self, name: str, others: Iterable[str]) -> bool:
        """Whether a partition has a node in common with any of the others."""
        for other in (other for other in others if other in self.members and name in self.members):
            if (name, other) not in self._overlaps:
                self._overlaps[name, other] = bool((self.members[name] & self.members[other]).any())
            if self._overlaps[name, other]:
                return True
        return False

    def waits_in(self, partitions: Iterable[str], but: str | None = None) -> int:
        """How many jobs are made to wait on their nodes. Only Slurm's backfill starts a later job there."""
        members = [self.members[name] for name in partitions if name in self.members]
        return sum(job != but and any(each[position] for each in members) for position, job in self.awaited.items())

    def is_behind_others(self, job: Job, partition: str, waiting: Iterable[Job]) -> bool:
        """Whether one of those may come before the job in that partition, and so keep it from starting."""
        return any(
            (other.partitions != job.partitions or other.turn < job.turn)
            and other.id not in self.reserved
            and self.overlap(partition, other.partitions)
            for other in waiting
        )

    def usual_wait(self, partitions: tuple[str, ...]) -> float:
        """How long the first few jobs that wait for those nodes have waited."""
        if partitions not in self.backlog.waits:
            rivals = (job for job in self.backlog.waiting if any(self.overlap(p, job.partitions) for p in partitions))
            self.backlog.waits[partitions] = statistics.median(
                [self.now - (j.eligible or self.now) for j in rivals] or [0]
            )
        return self.backlog.waits[partitions]

    def host(self, name: str) -> Host:
        return self.hosts[self.positions[name]]

    @property
    def devices(self) -> list[str]:
        return self._of_kinds("devices", lambda: sorted({d for h in self.columns.examples for d in devices_on(h.node)}))

    @property
    def gpu_memory(self) -> dict[str, float]:
        """The bytes of one GPU, by device."""

        def sizes() -> Iterator[tuple[float, str]]:
            for host in self.columns.examples:
                known = ((index, total) for index, (total, _) in enumerate(host.gpu_memory) if math.isfinite(total))
                yield from ((total, host.node.device_for(_ONE_GPU, (index,))) for index, total in known)

        return self._of_kinds("memory", lambda: {device: total for total, device in sorted(sizes(), reverse=True)})

    @property
    def newer(self) -> dict[str, list[str]]:
        """For each CPU, those that have all of its instruction sets, and others too."""

        def find() -> dict[str, list[str]]:
            sets: dict[str, set[frozenset[str]]] = defaultdict(set)
            for node in (host.node for host in self.columns.examples if host.node.cpu_model):
                sets[node.device_for(Resources(1))].add(node.hardware.instructions)
            return {
                name: sorted(other for other in sets if all(a and a < b for a in own for b in sets[other]))
                for name, own in sets.items()
            }

        return self._of_kinds("newer", find)

    def has_several_devices(self, partitions: tuple[str, ...]) -> bool:
        """Of one kind."""
        return self._of_kinds(partitions, lambda: max(self._kinds_in(partitions).values(), default=0) > 1)

    def device_count(self, job: Job) -> int:
        """In its partitions, of the kind that it asks for."""
        wanted = job.request.accelerator
        return self._kinds_in(job.partitions)[kind_of(wanted.device) if wanted else CPU]

    def _kinds_in(self, partitions: tuple[str, ...]) -> Counter[str]:
        def count() -> Counter[str]:
            masks = self.columns.by_value(lambda host: tuple(devices_on(host.node)))
            members = [self.members[name] for name in partitions if name in self.members]
            devices = {d for own, mask in masks.items() if any((mask & each).any() for each in members) for d in own}
            return Counter(map(kind_of, devices))

        return self._of_kinds(("kinds", partitions), count)

    def nodes_with(self, job: Job, devices: frozenset[str]) -> frozenset[str]:
        """Those that would give the job one of these devices, and that it may be steered away from."""

        def find() -> frozenset[str]:
            has_one = self.columns.by_value(lambda host: host.node.device_for(job.request) in devices).get(True)
            positions = [] if has_one is None else np.flatnonzero(has_one).tolist()
            return self.managed(job.partitions).intersection(self.hosts[each].node.name for each in positions)

        return self._of_kinds((job.partitions, job.request.accelerator, devices), find)

    def _of_kinds(self, key: Hashable, work_out: Callable[[], T]) -> T:
        known: T = self.filtered[key] if key in self.filtered else self.filtered.setdefault(key, work_out())
        return known

    def devices_in_use(self, app: str) -> set[str]:
        return {device for device, _ in self._in_use.get(app, ())}

    def jobs_of(self, app: str) -> list[Occupant]:
        """Those that run or are about to, oldest first. Of a great many, the first and the last few nodes' only."""
        places = [*self._in_use.get(app, ())]
        nodes = {node for _, node in (*places[:_NODES_LOOKED_AT], *places[-_NODES_LOOKED_AT:])}
        hosts, positions = self.hosts, self.positions
        jobs = [each for node in sorted(nodes) for each in hosts[positions[node]].occupants if each.app == app]
        return sorted(jobs, key=operator.attrgetter("start"))

    def tasks_of(self, array: int) -> Counter[Host]:
        return Counter({self.host(name): count for name, count in self._tasks.get(array, {}).items()})

    def use(self, forecast: Forecast) -> None:
        """Each host keeps its figures from the earlier forecast until it is replaced."""
        self.forecast = forecast
        self.columns.until_update.clear()

    def replace(self, host: Host) -> None:
        """Takes a settled host in place of the one with its name, whose hardware and weight it must have."""
        name = host.node.name
        position = self.positions[name]
        before, self.hosts[position] = self.hosts[position], host
        if list(map(_counted, before.occupants)) != list(map(_counted, host.occupants)):
            for change, each in ((-1, before), (+1, host)):
                for occupant in each.occupants:
                    self._count(each, occupant, change)
        if self.columns.update_kind(position):
            (self._unmanaged.discard if host.policy.mode == "on" else self._unmanaged.add)(name)
            self._managed.clear()
            self.filtered.clear()
        self.columns.update(position)

    def reserve(self, host: Host, occupant: Occupant) -> None:
        """Lets the next decisions count a job, before Slurm or any sample shows it."""
        self._keep_for_scratch(host)
        host.occupants.append(occupant)
        host.free = host.free.without(occupant.holds)
        self._count(host, occupant, +1)
        if not host.join_crowd(occupant, self.forecast):
            host.settle(self.forecast, self.now)
        self.columns.update(self.positions[host.node.name])

    def reserve_wait(self, job: str, node: str) -> None:
        """No other job is given the node that this one waits for."""
        if node in self.positions:
            self.awaited[self.positions[node]] = job

    def release(self, job: str) -> None:
        """Takes back whatever is reserved for a job."""
        self.release_waits(lambda position: self.awaited[position] == job)
        for host in map(self.host, sorted(self.reserved.get(job, ()))):
            for occupant in [each for each in host.occupants if each.reserved_for == job]:
                self.vacate(host, occupant)

    def release_waits(self, is_given_up: Callable[[int], object]) -> None:
        self.awaited = {position: job for position, job in self.awaited.items() if not is_given_up(position)}

    def vacate(self, host: Host, occupant: Occupant) -> None:
        self._keep_for_scratch(host)
        host.occupants = [each for each in host.occupants if each is not occupant]
        host.free = host.free.with_back(occupant.holds)
        self._count(host, occupant, -1)
        host.settle(self.forecast, self.now)
        self.columns.update(self.positions[host.node.name])

    @contextlib.contextmanager
    def scratch(self) -> Iterator[None]:
        """For a what-if: every host that is changed in here is put back exactly as it was."""
        self._before_scratch = before = dict[str, Host]()
        awaited = dict(self.awaited)
        try:
            yield
        finally:
            self._before_scratch, self.awaited = None, awaited
            for host in before.values():
                self.replace(host)

    def _keep_for_scratch(self, host: Host) -> None:
        if self._before_scratch is not None and host.node.name not in self._before_scratch:
            kept = dataclasses.replace(host, occupants=list(host.occupants), stays=list(host.stays))
            self._before_scratch[host.node.name] = kept

    def _count(self, host: Host, occupant: Occupant, change: int) -> None:
        in_use, place = self._in_use[occupant.app], (occupant.device, host.node.name)
        in_use[place] += change
        if not in_use[place]:
            del in_use[place]
        if (array := occupant.array) is not None:
            tasks = self._tasks[array]
            tasks[host.node.name] += change
            if not tasks[host.node.name]:
                del tasks[host.node.name]
            if not tasks:
                del self._tasks[array]
        if (job := occupant.reserved_for) is not None:
            nodes = self.reserved.setdefault(job, set())
            (nodes.add if change > 0 else nodes.discard)(host.node.name)
            if not nodes:
                del self.reserved[job]
