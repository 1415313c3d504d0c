"""Step two: when, and beside whom, a job could start on one node."""

import math
from collections.abc import Iterator

from slurm_hetero.model.job import Job
from slurm_hetero.model.resources import Resources
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.demand import demand
from slurm_hetero.place.gpus import pick, room_on_gpus
from slurm_hetero.place.host import Host, Occupant, Opening, held_by
from slurm_hetero.place.request import Request


def opening(host: Host, wanted: Resources, later: bool = False) -> Opening | None:
    """With `later`, not before a job has left. None if the host is full of something that no known job holds."""
    key = wanted, later
    try:
        return host.openings[key]
    except KeyError:
        return host.openings.setdefault(key, _first_opening(host, *key))


def rooms_among(job: Job, cluster: Cluster, nodes: frozenset[str]) -> Iterator[tuple[Host, Opening]]:
    """Those of the nodes on which it fits now, as it stands."""
    own = [cluster.partitions[name] for name in job.partitions if name in cluster.partitions]
    for host in (cluster.host(name) for name in sorted(nodes) if name in cluster.positions):
        partition = max(
            (each for each in own if host.node.name in each.nodes), key=lambda each: each.tier, default=None
        )
        slot = partition and host.node.available and opening(host, demand(job, partition, host.node))
        if slot and slot.start is None:
            yield host, slot


def reserve_if_room(request: Request, cluster: Cluster, nodes: frozenset[str]) -> bool:
    """For a job that is about to start where it was sent. Deciding again would race with Slurm."""
    job = request.job
    slots = list(rooms_among(job, cluster, nodes))
    if len(slots) < job.node_count:
        return False
    for host, slot in slots[: job.node_count]:
        reserve(request, cluster, host, slot)
    return True


def reserve(request: Request, cluster: Cluster, host: Host, slot: Opening) -> None:
    job, device = request.job, host.node.device_for(slot.holds, slot.gpus)
    solo, array = cluster.forecast.solo(job, request.app, device), job.tasks.array if job.tasks else None
    own = job.time_limit, None, job.exclusive, job.user, slot.gpus, array
    cluster.reserve(host, Occupant(request.app, device, slot.holds, cluster.now, solo, *own, reserved_for=job.id))


def _first_opening(host: Host, holds: Resources, later: bool) -> Opening | None:
    node = host.node
    staying = sorted(host.stays, key=lambda stay: -stay.end)
    free, start, start_at_most = host.free, None, None
    while True:
        held = held_by(stay.occupant for stay in staying) if node.gpus else []
        closed = (later and start is None) or any(stay.occupant.exclusive for stay in staying)
        if not closed and room_on_gpus(node, free, held).holds(holds):
            gpus = pick(node, held, holds.accelerator)
            if gpus is not None:
                return Opening(holds, gpus, tuple(staying), start, start_at_most)
        if not staying:
            return None
        leaving = staying.pop()
        free = free.with_back(leaving.occupant.holds)
        start, start_at_most = leaving.end, max(start_at_most or -math.inf, leaving.end_at_most)
