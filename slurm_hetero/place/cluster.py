"""One snapshot of the cluster, to which each decision adds its reservation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from slurm_hetero.model.node import Partition
from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.place.columns import Columns, Mask
from slurm_hetero.place.forecast import Forecast
from slurm_hetero.place.host import Host, Occupant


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
        self.columns = Columns(self.hosts)
        self.members: dict[str, Mask] = {}
        for name, partition in partitions.items():
            self.members[name] = np.zeros(len(self.hosts), bool)
            self.members[name][[self.positions[each] for each in partition.nodes if each in self.positions]] = True
        self._unmanaged = {host.node.name for host in self.hosts if host.policy.mode != "on"}
        self.claims: dict[int, str] = {}  # the job that is pinned to a position: Slurm keeps the node for it
        self.filtered: dict[Hashable, Any] = {}  # for `filter` to remember its answers in
        self._devices_in_use: dict[str | None, Counter[str]] = defaultdict(Counter)
        self._managed: dict[tuple[str, ...], frozenset[str]] = {}
        self._tasks: dict[int, Counter[Host]] = defaultdict(Counter)
        for host in self.hosts:
            self.settle(host)
            for occupant in host.occupants:
                self._count(host, occupant, +1)

    def managed(self, partitions: tuple[str, ...]) -> frozenset[str]:
        """The nodes in these partitions that a job may be steered away from."""
        if partitions not in self._managed:
            names = [self.partitions[each].nodes for each in partitions if each in self.partitions]
            every = names[0] if len(names) == 1 else frozenset[str]().union(*names)
            self._managed[partitions] = every - self._unmanaged if self._unmanaged else every
        return self._managed[partitions]

    def host(self, name: str) -> Host:
        return self.hosts[self.positions[name]]

    def devices_in_use(self, app: str) -> set[str]:
        return set(+self._devices_in_use[app])

    def tasks_of(self, array: int) -> Counter[Host]:
        return +self._tasks[array]

    def reserve(self, host: Host, occupant: Occupant) -> None:
        """Lets the next decisions count a job, before Slurm or any sample shows it."""
        host.occupants.append(occupant)
        host.free = host.free.without(occupant.holds)
        self._count(host, occupant, +1)
        if host.join_crowd(occupant):
            self.columns.update(self.positions[host.node.name], self.forecast, only_newcomer=True)
        else:
            self.settle(host)

    def vacate(self, host: Host, occupant: Occupant) -> None:
        host.occupants = [each for each in host.occupants if each is not occupant]
        host.free = host.free.with_back(occupant.holds)
        self._count(host, occupant, -1)
        self.settle(host)

    def settle(self, host: Host) -> None:
        host.settle(self.forecast, self.now)
        self.columns.update(self.positions[host.node.name], self.forecast)

    def _count(self, host: Host, occupant: Occupant, change: int) -> None:
        self._devices_in_use[occupant.app][occupant.device] += change
        if occupant.array is not None:
            self._tasks[occupant.array][host] += change
