"""Step one: the slots that a job may use, and for every other node the reason why not."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from slurm_hetero.model.device import ACCELERATOR_KINDS, is_listed, kind_of
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place.cluster import Cluster, Host, Occupant


@dataclass(frozen=True, slots=True)
class Request:
    """A job as its owner submitted it, with what is known of its app."""

    job: Job
    app: str | None = None
    listed: tuple[str, ...] = ()  # the owner's device list
    known_devices: tuple[str, ...] = ()  # for the bare flag: where the app is known to run
    tried: frozenset[str] | None = None  # if a trial is due: the devices that need none
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)  # why Slurm refuses a partition and device


@dataclass(frozen=True, slots=True)
class Slot:
    host: Host
    partition: Partition
    device: str
    holds: Resources
    neighbours: tuple[Occupant, ...]  # who will still be there when the job starts
    has_room: bool = True
    wait: float = 0.0
    wait_at_most: float = 0.0
    added: Gres | None = None  # if the job must be moved here


@dataclass(slots=True)
class Filtered:
    slots: list[Slot] = field(default_factory=list)
    rejected: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # nodes by reason
    unmanaged: set[str] = field(default_factory=set)  # no job is steered to or away from these
    forbidden: set[str] = field(default_factory=set)  # Slurm would use these, but the job must not


def filter_slots(request: Request, cluster: Cluster, offers: Mapping[str, DeviceOffer]) -> Filtered:
    found = Filtered()
    seen = set()
    for partition in (cluster.partitions[name] for name in request.job.partitions if name in cluster.partitions):
        closed = _why_closed(request.job, partition)
        for host in _hosts(cluster, partition):
            if closed:
                found.rejected[closed].append(host.node.name)
            elif host.node.name not in seen:
                seen.add(host.node.name)
                _add_own_slot(found, request, host, partition)
    for device, offer in offers.items() if _may_move(request) else ():
        if offer.partition in cluster.partitions:
            _add_moves(found, request, cluster, device, offer)
    return found


def _hosts(cluster: Cluster, partition: Partition) -> Iterator[Host]:
    return (cluster.hosts[name] for name in partition.nodes if name in cluster.hosts)


def _may_move(request: Request) -> bool:
    """Only a device list overrides the job's own --partition."""
    mark = request.job.mark
    return request.job.request.accelerator is None and bool(request.listed or not (mark and mark.own_partition))


def _add_own_slot(found: Filtered, request: Request, host: Host, partition: Partition) -> None:
    job, name = request.job, host.node.name
    device = host.node.device_for(job.request)
    # A job keeps the kind that it asked for, whatever its list says. The list can only narrow the model.
    models = [entry for entry in request.listed if kind_of(entry) == kind_of(device)]
    if host.policy.mode != "on":
        found.unmanaged.add(name)
        reason = "placement is off there"
    elif models and not is_listed(device, models):
        found.forbidden.add(name)
        reason = "its device is not in the job's list"
    else:
        reason = _why_unfit(job, job.request, host, device) or ""
    slot = None if reason else _first_slot(job, job.request, host, partition, device)
    if slot:
        found.slots.append(slot)
    else:
        found.rejected[reason or "it is full, with no end in sight"].append(name)


def _add_moves(found: Filtered, request: Request, cluster: Cluster, offered: str, offer: DeviceOffer) -> None:
    job, partition = request.job, cluster.partitions[offer.partition]
    allowed = request.listed or request.known_devices
    if not any(kind_of(entry) == kind_of(offered) for entry in allowed):
        return
    too_large = job.request.cores > (offer.max_cores or math.inf) or job.request.memory_mb > (
        offer.max_memory_mb or math.inf
    )
    closed = f"the job is larger than the site allows for one {offered}" if too_large else _why_closed(job, partition)
    for host in _hosts(cluster, partition):
        # Name the model, so that limits on it apply and the job keeps it if steering lapses.
        for added in (
            replace(own, count=offer.wanted.count) for own in host.node.total.gres if own.serves(offer.wanted)
        ):
            wanted = replace(job.request, gres=(*job.request.gres, added))
            device = host.node.device_for(wanted)
            if not is_listed(device, [offered]) or not is_listed(device, allowed):
                continue
            reason = (
                closed
                or request.refused.get((partition.name, device))
                or ("placement is off there" if host.policy.mode != "on" else None)
                or _why_unfit(job, wanted, host, device)
            )
            slot = None if reason else _first_slot(job, wanted, host, partition, device)
            # A GRES can never be taken away again, so no job is moved to wait for one.
            if slot and slot.has_room:
                found.slots.append(replace(slot, added=added))
            else:
                found.rejected[reason or f"no {ACCELERATOR_KINDS[added.name]} is free there now"].append(host.node.name)


def _why_closed(job: Job, partition: Partition) -> str | None:
    if not partition.open or partition.min_nodes > 1:
        return f"partition {partition.name} takes no such job now"
    if partition.max_seconds is not None and (job.time_limit or math.inf) > partition.max_seconds:
        return f"the job's time limit is above that of partition {partition.name}"
    cores, memory_mb = job.request.cores, job.request.memory_mb
    if cores > partition.max_cores or memory_mb > min(
        partition.max_memory_mb, partition.max_memory_mb_per_core * cores
    ):
        return f"the job asks for more cores or memory than partition {partition.name} allows"
    if not (partition.accounts.admits(job.account) and partition.qos.admits(job.qos)):
        return f"partition {partition.name} does not take the job's account or QOS"
    return None


def _why_unfit(job: Job, wanted: Resources, host: Host, device: str) -> str | None:
    if host.node.name in job.excluded:
        return "the job excludes it"
    if not host.node.available:
        return "it is down, drained, reserved or powered off"
    if not any(features <= host.node.features for features in job.features):
        return "it lacks a feature of the job's constraint"
    if not host.node.total.holds(wanted):
        return "it has too few cores, too little memory or no such GRES"
    if not is_listed(device, host.policy.devices):
        return f"its policy does not offer {device}"
    return None


def _first_slot(job: Job, wanted: Resources, host: Host, partition: Partition, device: str) -> Slot | None:
    """The first moment at which the job fits, if occupants leave when they are expected to."""
    threads = host.node.threads_per_core
    cores = host.node.total.cores if job.exclusive else math.ceil(wanted.cores / threads) * threads
    holds = replace(wanted, cores=min(cores, host.node.total.cores))
    staying = sorted(host.occupants, key=lambda occupant: -occupant.left)
    free, wait, wait_at_most = host.free, 0.0, 0.0
    while not free.holds(holds) or any(occupant.exclusive for occupant in staying):
        if not staying:
            return None
        leaving = staying.pop()
        free, wait, wait_at_most = free.with_back(leaving.holds), leaving.left, max(wait_at_most, leaving.left_at_most)
    return Slot(host, partition, device, holds, tuple(staying), len(staying) == len(host.occupants), wait, wait_at_most)
