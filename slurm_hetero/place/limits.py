"""Learned limits: the devices on which a job would be lost are taken from its choices, unless no other is left."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from slurm_hetero.model.device import is_listed
from slurm_hetero.model.failure import Failure
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Filtered, Pool, Rejected, filter_nodes
from slurm_hetero.place.losses import Loss
from slurm_hetero.place.request import Request
from slurm_hetero.place.weights import WEIGHTS
from slurm_hetero.predict import bars

LONGEST_WAIT_FOR_NODES = 7 * 86400  # that are due back: a daily reservation may never leave a long job room
_SURVIVAL_SECONDS = 20  # a job that has run for less may yet fail at once
_HARDLY_SLOWER = 0.3
_BARRED_BEFORE = bars.Bar(Failure.OWN, "it was barred for this job before the service started")


class Limits(NamedTuple):
    filtered: Filtered  # without the barred pools
    barred: Sequence[Pool] = ()
    losses: Mapping[str, Loss] = {}
    yielded: str | None = None  # why the devices that it keeps would be barred too, were there any other
    why_barred: tuple[str, ...] = ()  # from the devices that it could otherwise get without a move


def limits_on(request: Request, cluster: Cluster, filtered: Filtered) -> Limits:
    job, pools = request.job, filtered.pools
    if not pools or not (cluster.has_several_devices(tuple(cluster.partitions)) or any(pool.added for pool in pools)):
        return Limits(filtered)
    devices, seconds = {pool: _devices(pool, cluster) for pool in pools}, dict[str, float]()
    for pool, own in devices.items():
        limit = (pool.time_limit(job) or math.inf) + pool.partition.overtime
        seconds |= {device: max(limit, seconds.get(device, 0)) for device in own}
    losses = cluster.losses.on(cluster, job.user, request.app, tuple(sorted(seconds.items())), job.may_be_rescued)
    if any(each.overrun > WEIGHTS.least_overrun for each in losses.values()):
        wait = cluster.usual_wait(job.partitions)
        losses = {device: _with_risk_barred(each, device, wait, seconds[device]) for device, each in losses.items()}
    barred = {pool: bar for pool, own in devices.items() for each in own if (bar := losses[each].bar)}
    if job.mark and job.mark.barred and not (cluster.losses.is_loaded and request.app):
        first_nodes = ((pool, cluster.hosts[pool.positions[0]].node.name) for pool in pools if not pool.added)
        barred = {pool: _BARRED_BEFORE for pool, name in first_nodes if name in job.mark.barred} | barred
    own_pools, yielded = [pool for pool in pools if not pool.added], None
    is_stranded = own_pools and _node_count([pool for pool in own_pools if pool not in barred]) < job.node_count
    if is_stranded and not _has_nodes_due_back(request, cluster):
        hopeful = _least_hopeless([pool for pool in own_pools if pool in barred], barred, cluster)
        hopeful = hopeful if _node_count(hopeful) >= job.node_count else [each for each in own_pools if each in barred]
        yielded = next((barred[pool].why for pool in hopeful), None)
        barred = {pool: bar for pool, bar in barred.items() if pool not in hopeful}
    if barred:
        rejected = [*filtered.rejected, *(Rejected(bar.why, pool.positions) for pool, bar in barred.items())]
        filtered = replace(filtered, pools=[pool for pool in pools if pool not in barred], rejected=rejected)
    why = tuple(dict.fromkeys(bar.why for pool, bar in barred.items() if not pool.added))
    return Limits(filtered, [*barred], losses, yielded, why)


def is_barred_from(request: Request, cluster: Cluster, nodes: Iterable[str]) -> bool:
    if not cluster.has_several_devices(request.job.partitions):
        return False
    positions = [cluster.positions[name] for name in nodes if name in cluster.positions]
    barred = limits_on(request, cluster, filter_nodes(request, cluster)).barred
    return any(pool.mask[positions].any() for pool in barred if not pool.added)


def why_not_moved(request: Request, device: str, cluster: Cluster) -> str | None:
    """A move is our doing, so it takes less to stop one. Jobs that have only just been sent there count as failures."""
    app, user = request.app, request.job.user
    attempts = cluster.losses.ended(cluster, user, app)
    crashes = bars.crashes_on(device, attempts)
    if app is None or (not crashes and (not request.listed or _has_worked(request, cluster, device))):
        return None
    has_rested = bool(crashes) and cluster.now > crashes[-1].start + bars.CRASH_REST_SECONDS
    failures = min(len(crashes), bars.MOST_CRASHES - has_rested)
    if failures >= bars.MOST_CRASHES:
        return bars.crashed_words(failures, device)
    starts = [each.start for each in cluster.jobs_of(app) if each.device == device]
    young = sum(start > cluster.now - _SURVIVAL_SECONDS for start in starts)
    if failures + young >= bars.MOST_CRASHES and young == len(starts):
        return f"this app is not yet known to work on {device}, and other jobs are trying it"
    return None


def _has_nodes_due_back(request: Request, cluster: Cluster) -> bool:
    """Whether its bars would leave it enough nodes, once those are."""
    waited = cluster.now - (request.job.eligible or cluster.now)
    if request.later or waited > LONGEST_WAIT_FOR_NODES or not cluster.columns.due_back.any():
        return False
    later = replace(request, later=True)
    return not limits_on(later, cluster, filter_nodes(later, cluster)).yielded


def _with_risk_barred(loss: Loss, device: str, wait: float, limit: float) -> Loss:
    """The slower a device is, the less is lost when it stands idle. The longer jobs wait, the more."""
    allowed = max(WEIGHTS.least_overrun, WEIGHTS.usual_overrun / loss.slowness)
    allowed *= 1 + wait / WEIGHTS.long_wait / max(_HARDLY_SLOWER, loss.slowness - 1)
    if wait > limit:  # a timeout would cost less
        allowed = math.inf
    if loss.bar or loss.overrun <= min(allowed, WEIGHTS.most_overrun):
        return loss
    return loss._replace(bar=bars.Bar(Failure.TIME_LIMIT, f"it is too likely to miss its time limit on {device}"))


def _has_worked(request: Request, cluster: Cluster, device: str) -> bool:
    app, user = request.app or "", request.job.user
    attempts = cluster.losses.ended(cluster, user, app)
    is_timed = is_listed(device, cluster.forecast.predictor.timed_devices(app, user))
    return is_timed or any(each.worked and each.device == device for each in attempts)


def _devices(pool: Pool, cluster: Cluster) -> list[str]:
    return cluster.hosts[int(pool.positions[0])].node.devices_for(pool.wanted)


def _least_hopeless(pools: list[Pool], barred: Mapping[Pool, bars.Bar], cluster: Cluster) -> list[Pool]:
    """More memory may yet be enough, and a wrong architecture never is."""

    def hope(pool: Pool) -> tuple[bool, float]:
        failure = barred[pool].failure
        memory = max(cluster.gpu_memory.get(each, 0.0) for each in _devices(pool, cluster))
        return failure is not Failure.ARCHITECTURE, memory if failure is Failure.GPU_MEMORY else math.inf

    return [pool for pool in pools if hope(pool) == max(map(hope, pools))]


def _node_count(pools: Sequence[Pool]) -> int:
    return sum(len(pool.positions) for pool in pools)
