"""Keeps the jobs that are steered out of the way of the others that wait.

Slurm's main scheduler stops at a job that waits, so only its backfill starts a later one. A job that is placed can be
told so. For any other job that has room, the wait is given up.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from slurm_hetero.model.job import Job, State
from slurm_hetero.place import steering
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.request import Request
from slurm_hetero.predict.features import Array
from slurm_hetero.scheduler.queues import Work
from slurm_hetero.scheduler.tracked import TrackedJob

_JOBS_LOOKED_AT, _JOBS_COUNTED = 40, 1000
_SLOWEST_BACKFILL_SECONDS = 60  # with rarer passes, a wait would hold up later jobs for too long
_QUICK_POLL_SECONDS = 10  # with rarer polls, a job that needs a node's free cores would be noticed too late


def planned(work: Work, cluster: Cluster) -> tuple[int, ...]:
    names = (name for job in work.waiting if not steering.is_steered(job) for name in job.planned_nodes)
    positions = {cluster.positions[name] for name in names if name in cluster.positions}
    positions.update(cluster.columns.completing.nonzero()[0].tolist())
    if (flagged := cluster.columns.planned).any():
        # A node keeps its flag until the next backfill, long after the job that it was kept for has started.
        for name in cluster.members.keys() & itertools.chain(*work.queues):
            positions.update((flagged & cluster.members[name]).nonzero()[0].tolist())
    return tuple(sorted(positions))


def confined(pending: Iterable[TrackedJob], cluster: Cluster) -> Array | None:
    """The waiting jobs that may use only some of their partitions' nodes, each dealt out evenly among those."""
    alike: dict[Hashable, list[Job]] = defaultdict(list)
    for job in (each.job for each in itertools.islice(pending, _JOBS_COUNTED)):
        if job.state is State.WAITING and cluster.has_several_devices(job.partitions):
            barred = job.mark.barred if job.mark else None
            alike[job.partitions, job.request.accelerator, job.features, job.excluded, barred].append(job)
    counts = np.zeros(len(cluster.hosts))
    for job, *others in sorted(alike.values(), key=len)[-_JOBS_LOOKED_AT:]:
        pools = filter_nodes(Request(job, movable=False), cluster).pools
        barred = job.mark.barred if job.mark else frozenset()
        own = [pool for pool in pools if cluster.hosts[pool.positions[0]].node.name not in barred]
        if own and len({pool.device for pool in own}) < cluster.device_count(job):
            nodes = np.concatenate([pool.positions for pool in own])
            counts[nodes] += (1 + len(others)) / len(nodes)
    return counts if counts.any() else None


def end_waits_in_the_way(work: Work, cluster: Cluster, poll_period: float) -> None:
    """In a partition where a job that is left to Slurm has room, and on a node whose free part another job needs."""
    backlog, columns = cluster.backlog, cluster.columns
    is_slow = backlog.backfill_interval > _SLOWEST_BACKFILL_SECONDS
    rooms = [] if is_slow else [fits for _, fits in with_room(work.left, cluster)]
    clear = {name for name, own in cluster.members.items() if is_slow or any(fits[own].any() for fits in rooms)}
    cluster.release_waits(lambda position: any(cluster.members[name][position] for name in clear))

    awaited, needed = list(cluster.awaited), (columns.free_cores > 0) & (poll_period > _QUICK_POLL_SECONDS)
    if (columns.free_cores[awaited] > 0).any():
        jobs = {job.id: job for job in (*work.waiting, *(each.job for queue in work.queues.values() for each in queue))}
        for job, fits in with_room((job for job in jobs.values() if not steering.is_steered(job)), cluster):
            elsewhere = fits.copy()
            elsewhere[awaited] = 0
            if not _suffices(job, elsewhere):
                needed[awaited] |= fits[awaited] > 0
    backlog.no_waiting, backlog.needed = frozenset(clear), frozenset(np.flatnonzero(needed).tolist())
    cluster.release_waits(backlog.needed.__contains__)
    columns.until_update.clear()


def with_room(jobs: Iterable[Job], cluster: Cluster) -> Iterator[tuple[Job, Array]]:
    """Those that have room, and how much of each fits on each host."""
    for job in itertools.islice(jobs, _JOBS_LOOKED_AT):
        fits = np.zeros(len(cluster.hosts))
        for pool in filter_nodes(Request(job, movable=False), cluster).pools:
            wanted = pool.wanted
            if job.shape.may_span:
                wanted = wanted._replace(cores=job.shape.cpus_per_task, memory_mb=0, gres=())
            fits = np.maximum(fits, cluster.columns.fits_now(wanted) * pool.mask)
        if _suffices(job, fits):
            yield job, fits


def _suffices(job: Job, fits: Array) -> bool:
    if job.shape.may_span:
        return bool(fits.sum() * job.shape.cpus_per_task >= job.request.cores * job.node_count)
    return bool(np.count_nonzero(fits) >= job.node_count)
