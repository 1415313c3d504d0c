"""Step one: the nodes that a job may use, by partition and device, and for every other node the reason why not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.hardware import is_listed_on, names_on
from slurm_hetero.model.job import Job
from slurm_hetero.model.narrowing import UNTYPED
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.variant import Needs, needs_on
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.columns import Mask, Positions
from slurm_hetero.place.demand import demand, with_device
from slurm_hetero.place.request import Request

_OFF = "placement is off there"
_WOULD_LAPSE = "Slurm cannot tell the models there apart, so a move could not keep the job to its list"


@dataclass(frozen=True, slots=True, eq=False)
class Pool:
    """Nodes that give the job the same device, in the same partition."""

    partition: Partition
    device: str
    wanted: Resources  # as Slurm would allocate it there
    added: Gres | None = None  # if the job must be moved here
    positions: Positions = field(default_factory=lambda: np.zeros(0, np.intp))
    mask: Mask = field(default_factory=lambda: np.zeros(0, bool))  # true at those positions
    capacity: float = 0.0  # how many such jobs they hold when empty
    needs: Needs | None = None  # what else the move changes
    unlisted: frozenset[str] = frozenset()  # the nodes that it excludes for good, to keep the job to its list

    def time_limit(self, job: Job) -> float | None:
        return (self.needs and self.needs.seconds) or job.time_limit


class Rejected(NamedTuple):
    """Nodes that a job does not get, with the reason that `explain` prints."""

    reason: str
    positions: Positions


@dataclass(slots=True)
class Filtered:
    pools: list[Pool] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    has_unseen_room: bool = False  # Slurm may start it on a node that is not weighed, or on several
    may_wait: bool = True  # on a node without room, with no harm to other jobs
    demoting: set[str] = field(default_factory=set)  # the partitions in which alone it could be preempted
    has_forbidden: bool = False  # Slurm would use a node that the job must not

    @property
    def has_own_nodes(self) -> bool:
        """Whether it can run without a move."""
        return any(not pool.added for pool in self.pools)

    def sift(self, left: Mask, passing: Mask | bool, reason: str) -> bool:
        """Takes the nodes that do not pass out of `left`. Returns whether there were any."""
        failing = np.flatnonzero(left & np.logical_not(passing))
        if len(failing):
            self.rejected.append(Rejected(reason, failing))
            left[failing] = False
        return bool(len(failing))


def filter_nodes(request: Request, cluster: Cluster) -> Filtered:
    """Nothing here depends on which jobs run, so jobs that ask alike share one answer."""
    job = request.job
    offers = _offers(request, cluster)
    variants, gpu_models = (job.mark.variants, job.mark.gpu_models) if job.mark else ((), ())
    names = (*job.partitions, *(offer.partition for offer in offers.values()))
    closed = {name: _why_closed(job, cluster.partitions[name]) for name in names if name in cluster.partitions}
    asks = (
        job.request,
        job.shape,
        job.exclusive,
        job.features,
        job.excluded,
        request.listed,
        request.known_devices,
        gpu_models,
        job.mark and job.mark.watched,
        variants and (variants, job.time_limit, job.account, job.qos, int(cluster.now // 60)),
    )
    key = (
        *asks,
        request.in_shadow,
        request.later,
        job.partitions,
        *closed.items(),
        *offers,
        *request.refused.items(),
        _busy_until(job, cluster),
    )
    found: Filtered | None = cluster.filtered.get(key)
    if found is None:
        found = cluster.filtered[key] = Filtered()
        seen = np.zeros(len(cluster.hosts), bool)
        own = [cluster.partitions[name] for name in job.partitions if name in closed]
        for partition in sorted(own, key=lambda each: -each.tier):
            _add_own(found, request, cluster, partition, closed[partition.name], seen)
        found.has_unseen_room |= job.shape.may_span
        # To Slurm, a job that waits for one node needs that node, and may preempt for it.
        found.may_wait = not (found.has_unseen_room or any(each.preempts for each in own))
        if not all(each.preemptible for each in own):
            found.demoting = {name for name in closed if cluster.partitions[name].preemptible}
        for device, offer in offers.items():
            _add_moves(found, request, cluster, device, offer)
    return found


def why_left(job: Job, partitions: Mapping[str, Partition]) -> str | None:
    """Why a job in its partitions is left to Slurm, whatever it asks for."""
    for partition in (partitions[name] for name in job.partitions if name in partitions):
        if partition.unmodelled:
            return _why_closed(job, partition)
        if partition.has_topology and job.node_count > 1:
            return "Slurm picks its nodes by the network's topology, which placement does not model"
    return None


def _offers(request: Request, cluster: Cluster) -> dict[str, DeviceOffer]:
    """Only a device list overrides the job's own --partition."""
    job = request.job
    if job.request.accelerator or job.node_count > 1 or job.shape.licensed or not request.movable:
        return {}
    if job.mark and job.mark.own_partition and not request.listed:
        return {}
    kinds = set(map(kind_of, request.listed or request.known_devices))
    offers = cluster.offers.items()
    return {name: offer for name, offer in offers if kind_of(name) in kinds and offer.partition in cluster.partitions}


def _add_own(
    found: Filtered, request: Request, cluster: Cluster, partition: Partition, closed: str | None, seen: Mask
) -> None:
    left, wanted = cluster.members[partition.name] & ~seen, request.job.request
    if closed:
        found.sift(left, False, closed)
        return
    columns = cluster.columns
    unseen = (columns.available & ~columns.managed(request.in_shadow)) | columns.asleep
    found.has_unseen_room |= bool((left & unseen).any())
    found.sift(left, cluster.columns.managed(request.in_shadow), _OFF)
    for device, members in _by_device(cluster, wanted).items():
        members = members & left
        if refusal := request.refused.get((partition.name, device)):
            found.has_forbidden |= found.sift(members, False, refusal)
        seen |= members
        # A job keeps the kind that it asked for, whatever its list says. The list can only narrow the model.
        models = [entry for entry in request.listed if kind_of(entry) == kind_of(device)]
        listed = not models or _listed(cluster, wanted, tuple(models))
        found.has_forbidden |= found.sift(members, listed, "its device is not in the job's list")
        _add_pool(found, request, cluster, members, Pool(partition, device, wanted))


def _add_moves(found: Filtered, request: Request, cluster: Cluster, offered: str, offer: DeviceOffer) -> None:
    job, partition = request.job, cluster.partitions[offer.partition]
    # Name the model, so that limits on it apply and the job keeps it if steering lapses.
    for name, model in cluster.columns.gres_kinds:
        added = Gres(name, model, offer.wanted.count)
        if not added.serves(offer.wanted):
            continue
        wanted = with_device(job.request, added)
        offering = cluster.members[partition.name] & cluster.columns.has_gres(name, model)
        offering &= _listed(cluster, wanted, (offered,)) & _listed(
            cluster, wanted, request.listed or request.known_devices
        )
        if not offering.any():
            continue
        unlisted = _unlisted(request, cluster, partition, wanted)
        # They stay excluded if the move is undone, which must not cost the job a node of its own.
        own = (cluster.partitions[each].nodes for each in job.partitions if each in cluster.partitions)
        lapses = None if all(map(unlisted.isdisjoint, own)) else _WOULD_LAPSE
        for device, members in _by_device(cluster, wanted).items():
            if (members := members & offering).any():
                names, *others = names_on(cluster.hosts[members.argmax()].node, added)
                common = (each for each in names if all(each in own for own in others))
                needs = needs_on(device, job.mark.variants if job.mark else (), common)
                closed = _why_no_move(job.with_needs(needs), offered, offer, partition)
                if refusal := closed or lapses or request.refused.get((partition.name, device)):
                    found.sift(members, False, refusal)
                found.sift(members, cluster.columns.managed(request.in_shadow), _OFF)
                _add_pool(
                    found,
                    request,
                    cluster,
                    members,
                    Pool(partition, device, wanted, added, needs=needs, unlisted=unlisted),
                )


def _unlisted(request: Request, cluster: Cluster, partition: Partition, wanted: Resources) -> frozenset[str]:
    """The nodes on which Slurm could give a moved job a model outside its list, once its steering is undone."""
    added = wanted.accelerator
    if not (request.listed and added):
        return frozenset()
    serves = cluster.columns.of(added, lambda host: any(each.serves(added) for each in host.node.total.gres))
    reach = cluster.members[partition.name] & serves & ~_listed(cluster, wanted, request.listed)
    return frozenset(cluster.hosts[each].node.name for each in np.flatnonzero(reach).tolist()) - request.job.excluded


def _listed(cluster: Cluster, wanted: Resources, devices: tuple[str, ...]) -> Mask:
    gres = wanted.accelerator
    return cluster.columns.of(
        ("listed", gres and gres[:2], devices), lambda host: is_listed_on(host.node, gres, devices)
    )


def _not_excluded(job: Job, cluster: Cluster) -> Mask:
    allowed = np.ones(len(cluster.hosts), bool)
    allowed[[cluster.positions[name] for name in job.excluded if name in cluster.positions]] = False
    return allowed


def _why_no_move(job: Job, offered: str, offer: DeviceOffer, partition: Partition) -> str | None:
    if job.mark and job.mark.watched and partition.name not in job.partitions:
        return "Nextflow would lose sight of the job outside its process.queue"
    if job.request.cores > (offer.max_cores or math.inf) or job.request.memory_mb > (offer.max_memory_mb or math.inf):
        return f"the job is larger than the site allows for one {offered}"
    return _why_closed(job, partition)


def _by_device(cluster: Cluster, wanted: Resources) -> dict[str, Mask]:
    accelerator = wanted.accelerator
    key = "device", accelerator and (accelerator.name, accelerator.model)
    return cluster.columns.split(key, lambda host: host.node.device_for(wanted))


def _add_pool(found: Filtered, request: Request, cluster: Cluster, left: Mask, pool: Pool) -> None:
    if not left.any():
        return
    job, columns, device = request.job.with_needs(pool.needs), cluster.columns, pool.device
    if job.excluded:
        found.sift(left, _not_excluded(job, cluster), "the job excludes it")
    back = columns.due_back & request.later
    found.sift(left, columns.available | back, "it is down, drained, reserved or powered off")
    if not job.features or all(job.features):
        suited = columns.of(job.features, lambda host: any(each <= host.node.features for each in job.features))
        found.sift(left, suited, "it lacks a feature of the job's constraint")
    if job.shape.disk_mb:
        disks = columns.of("disk", lambda host: host.node.disk_mb)
        found.sift(left, disks >= job.shape.disk_mb, "it has less temporary disk than --tmp asks for")
    if (threads := job.shape.threads_per_core or 1) > 1:
        has = columns.of("threads", lambda host: host.node.threads_per_core)
        found.sift(left, has >= threads, "its cores have too few threads")
    demands = columns.by_value(lambda host: demand(job, pool.partition, host.node, pool.added))
    for wanted, members in demands.items():
        if wanted.memory_mb > pool.partition.max_memory_mb:
            why = f"the job asks for more cores or memory than partition {pool.partition.name} allows"
            found.sift(left, ~members, why)
    fits = sum(columns.fits_when_empty(wanted) * members for wanted, members in demands.items())
    found.sift(left, np.greater_equal(fits, 1), "it has too few cores, too little memory or no such GRES")
    gres = pool.wanted.accelerator
    offered = columns.of(("offers", gres and gres[:2]), lambda host: is_listed_on(host.node, gres, host.policy.devices))
    forbidden = found.sift(left, offered, f"its policy does not offer {device}")
    if (busy_until := _busy_until(job, cluster)) is not None:
        starts = columns.of("reserved", lambda host: host.reserved_from)
        is_clear = np.isinf(starts) | (starts >= busy_until) | back
        found.sift(left, is_clear, "it is reserved before the job's time limit is up")
    if kind_of(device) == "gpu" and job.mark and (large := job.mark.gpu_models):
        has_it = columns.of((gres, large), lambda host: _has_gpu_memory(gres, host.node, large))
        forbidden |= found.sift(left, has_it, "its GPUs are not known to meet --hetero-gpu-mem")
    found.has_forbidden |= forbidden and not pool.added
    for wanted, members in demands.items():
        if (mask := left & members).any():
            capacity = float(np.sum(fits, where=mask))
            found.pools.append(
                replace(pool, wanted=wanted, positions=np.flatnonzero(mask), mask=mask, capacity=capacity)
            )


def _has_gpu_memory(wanted: Gres | None, node: Node, large: tuple[str, ...]) -> bool:
    """The job's own exclusions cover the nodes on which one of these models is smaller."""
    could_get = [each for each in node.total.gres if wanted and each.serves(wanted)]
    return all(each.name == "gpu" and (each.model or UNTYPED) in large for each in could_get)


def _busy_until(job: Job, cluster: Cluster) -> float | None:
    """When the job's time limit is up, to the minute. None if no reservation is coming."""
    if not cluster.columns.has_reservations:
        return None
    return 60 * math.ceil((cluster.now + job.time_limit) / 60) if job.time_limit else math.inf


def _why_closed(job: Job, partition: Partition) -> str | None:
    if partition.unmodelled:
        return f"partition {partition.name} has {partition.unmodelled}, which placement does not model"
    if job.partitions == (partition.name,):  # Slurm would show it as blocked, if it broke a rule of its only one
        return None
    if not (partition.from_any_host or partition.name in job.partitions):
        return f"partition {partition.name} takes jobs only from some hosts"
    if not partition.open or not partition.min_nodes <= job.node_count <= partition.max_nodes:
        return f"partition {partition.name} takes no such job now"
    if partition.max_seconds is not None and (job.time_limit or math.inf) > partition.max_seconds:
        return f"the job's time limit is above that of partition {partition.name}"
    if not (partition.accounts.admits(job.account) and any(map(partition.qos.admits, job.each_qos))):
        return f"partition {partition.name} does not take the job's account or QOS"
    return None
