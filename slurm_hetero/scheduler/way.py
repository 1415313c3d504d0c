"""Keeps the jobs that are made to wait out of other jobs' way.

Slurm's main scheduler stops at a job that waits, so only its backfill starts a later one. A job that is placed can be
told so. For any other job that has room, the wait is given up.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from slurm_hetero.model.job import Job
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.request import Request
from slurm_hetero.predict.features import Array
from slurm_hetero.scheduler.view import View

_JOBS_LOOKED_AT = 40
_SLOWEST_BACKFILL_SECONDS = 60  # with rarer passes, a wait would hold up later jobs for too long
_QUICK_POLL_SECONDS = 10  # with rarer polls, a job that needs a node's free cores would be noticed too late


class Way:
    def __init__(self, view: View) -> None:
        self._view = view
        self._has_room_since: dict[str, float] = {}

    def clear_partitions(self, left: Iterable[Job], cluster: Cluster) -> None:
        """Ends all waiting where one of the jobs that are `left` to Slurm has room, or backfill is too rare."""
        is_slow = self._view.pace.backfill_interval > _SLOWEST_BACKFILL_SECONDS
        rooms = [] if is_slow else [fits for _, fits in _fits(left, cluster)]
        clear = {name for name, own in cluster.members.items() if is_slow or any(fits[own].any() for fits in rooms)}
        cluster.backlog.no_waiting = frozenset(clear)
        for position in [each for each in cluster.awaited if any(cluster.members[name][each] for name in clear)]:
            del cluster.awaited[position]

    def clear_nodes(self, unsteered: Iterable[Job], cluster: Cluster) -> None:
        """Gives up the claim on each node whose free part one of those jobs needs."""
        needed = np.zeros(len(cluster.hosts), bool)
        if self._view.period > _QUICK_POLL_SECONDS:
            needed |= cluster.columns.free_cores > 0
        claimed, since = list(cluster.awaited), dict[str, float]()
        if (cluster.columns.free_cores[claimed] > 0).any():
            for job, fits in _fits(unsteered, cluster):
                elsewhere = fits.copy()
                elsewhere[claimed] = 0
                since[job.id] = self._has_room_since.get(job.id, cluster.now)
                # One that does not take the room elsewhere needs these nodes, for a reason that is not seen here.
                if not _suffices(job, elsewhere) or self._view.polled > since[job.id] + self._view.pace.main:
                    needed[claimed] |= fits[claimed] > 0
        self._has_room_since = since
        cluster.backlog.needed = frozenset(np.flatnonzero(needed).tolist())
        cluster.columns.until_update.clear()
        for position in cluster.backlog.needed.intersection(claimed):
            del cluster.awaited[position]


def has_room(job: Job, cluster: Cluster) -> bool:
    return any(_fits([job], cluster))


def _fits(jobs: Iterable[Job], cluster: Cluster) -> Iterator[tuple[Job, Array]]:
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
