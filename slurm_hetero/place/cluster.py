"""The cluster as placement sees it. It owns the reservations: the slots that are given out, and the nodes awaited."""

import contextlib
import dataclasses
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from cachetools import FIFOCache

from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.place.backlog import Backlog
from slurm_hetero.place.columns import Columns, Mask
from slurm_hetero.place.forecast import Forecast
from slurm_hetero.place.host import Host, Occupant
from slurm_hetero.predict.crashes import Crashes

_counted = operator.attrgetter("app", "device", "start", "array", "reserved_for")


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
        self.backlog, self.crashes = Backlog(), Crashes()
        self._overlaps: dict[tuple[str, str], bool] = {}
        self.filtered = FIFOCache[Hashable, Any](500)  # for `filter` to remember its answers in
        self._devices_in_use: dict[str | None, dict[str, Counter[float]]] = defaultdict(dict)  # the jobs' starts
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

    def host(self, name: str) -> Host:
        return self.hosts[self.positions[name]]

    def devices_in_use(self, app: str) -> set[str]:
        return {device for device, starts in self._devices_in_use[app].items() if starts}

    def starts_on(self, app: str, device: str) -> list[float]:
        """Of the app's jobs that run there, or are about to."""
        return list(self._devices_in_use[app].get(device, Counter()).elements())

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
        devices = self._devices_in_use[occupant.app]
        starts = devices.get(occupant.device) or devices.setdefault(occupant.device, Counter())
        starts[occupant.start] += change
        if not starts[occupant.start]:
            del starts[occupant.start]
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
