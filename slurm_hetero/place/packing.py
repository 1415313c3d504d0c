"""Slurm packs small jobs together, which keeps whole nodes free for large ones. Placement keeps to that."""

import math
from collections.abc import Sequence

import numpy as np

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.columns import Positions
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.score import PAST_OWN_LIMIT, Score
from slurm_hetero.place.sharing import PAST_NEIGHBOURS_LIMIT
from slurm_hetero.place.weights import WEIGHTS

KEPT_WHOLE = "it is empty, and is kept whole for a job that needs all of it"
_SPARE_SHARE = 0.5  # of a pool's nodes: while more are empty, the jobs that need whole nodes have enough


def without_doubtful_faults(rooms: list[Score]) -> list[Score]:
    """Where Slurm packs jobs, a slowdown that is in doubt is no reason to wait, or to take an empty node."""
    if any(each.opening.neighbours and not each.fault for each in rooms):
        return rooms
    return [each._replace(fault=None) if each.fault and _has_doubtful_fault(each) else each for each in rooms]


def _has_doubtful_fault(slot: Score) -> bool:
    rests_on_slowdown = slot.fault in (PAST_NEIGHBOURS_LIMIT, PAST_OWN_LIMIT) and bool(slot.opening.neighbours)
    return rests_on_slowdown and not (slot.minds or slot.pool.partition.spreads or slot.pool.added)


def kept_whole(rooms: Sequence[Score], nodes: int, cluster: Cluster) -> set[Pool]:
    """The pools whose empty nodes a job must leave alone, since `nodes` that are in use will do.

    Where Slurm packs jobs, one is given an empty node only if it clearly minds the others, and the node can be spared.
    """
    kept = set()
    for pool in {each.pool for each in rooms if not (each.opening.neighbours or each.pool.partition.spreads)}:
        alike = (each for each in rooms if each.pool.device == pool.device and each.pool.partition is pool.partition)
        shared = [each for each in alike if each.opening.neighbours and not each.fault]
        if sum(_will_do(each, pool, cluster) for each in shared) >= nodes:
            kept.add(pool)
    return kept


def _will_do(slot: Score, pool: Pool, cluster: Cluster) -> bool:
    """For large jobs that are only expected, a job puts up with a mild slowdown. For one that waits, with any."""
    if not (slot.minds and is_scarce(pool, cluster)):
        return not slot.minds
    at_least = max(slot.slowdown, 1 + slot.neighbours_lose) * math.exp(-slot.reach)
    by_each = (at_least - 1) / len(slot.opening.neighbours)
    wide = (job for job in cluster.backlog.waiting if job.exclusive or job.node_count > 1)
    return by_each < WEIGHTS.obvious or any(cluster.overlap(pool.partition.name, job.partitions) for job in wide)


def apart_if_they_mind(rooms: list[Score], whole: set[Pool]) -> list[Score]:
    """No credit makes a job join others on a host where it is known to mind them, while a node of the pool is idle."""
    idle = {each.pool: each for each in rooms if not (each.opening.neighbours or each.fault or each.pool in whole)}

    def dearer(each: Score) -> Score:
        is_share = (accelerator := each.pool.wanted.accelerator) and accelerator.name in SHARE_NAMES
        if not each.minds or is_share or each.pool not in idle:
            return each
        more = max(0.0, (1 + WEIGHTS.noticed) * idle[each.pool].cost - each.cost)
        return each._replace(cost=each.cost + more, running_cost=each.running_cost + more)

    return list(map(dearer, rooms))


def none_will_do(rooms: Sequence[Score], pool: Pool, cluster: Cluster) -> bool:
    """Whether `may_join` has left only nodes that will not do, so that the others in use must be scored."""
    shared = [each for each in rooms if each.pool is pool and each.opening.neighbours]
    return bool(shared) and not any(_will_do(each, pool, cluster) for each in shared) and is_scarce(pool, cluster)


def may_join(pool: Pool, shared: Positions, nodes: int, cluster: Cluster) -> Positions:
    """Of the nodes in use that have room. While whole nodes are scarce, only the fullest, so that the others drain."""
    if len(shared) <= nodes or not is_scarce(pool, cluster):
        return shared
    free = cluster.columns.free_cores[shared]
    return np.extract(free <= np.partition(free, nodes - 1)[nodes - 1], shared)


def is_scarce(pool: Pool, cluster: Cluster) -> bool:
    """Whether its empty nodes are needed by large jobs. A site that has Slurm spread jobs does not keep any."""
    taken = () if pool.partition.spreads else cluster.backlog.whole_nodes.items()
    wanted = max((count for name, count in taken if cluster.overlap(pool.partition.name, [name])), default=0)
    enough = wanted + _SPARE_SHARE * len(pool.positions)
    return wanted > 0 and int((cluster.columns.jobs[pool.positions] == 0).sum()) <= enough
