"""Without a device list, a job is never sent where it would be billed more than where Slurm would have put it."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import PAST_OWN_LIMIT, Score, Terms

BILLED_MORE = "it would be billed more there, and it has no device list"
_SAME = 1 + 1e-9


class BillingCap:
    def __init__(self, request: Request, cluster: Cluster, terms: Mapping[Pool, Terms], slots: Sequence[Score]) -> None:
        self._moved = self._steered = math.inf
        if request.listed:
            return
        own = [each for each in slots if not each.pool.added]
        rates = {pool: _rate(pool, cluster) for pool in terms if not pool.added}
        alone = {pool: rate * terms[pool].solo.likely for pool, rate in rates.items()}
        if len(own) < len(slots):
            self._moved = min([each.billing for each in own] or [each / 60 for each in alone.values()], default=0.0)
        if any(pool.partition.billing_weights for pool in rates) and len({*rates.values(), *(s.rate for s in own)}) > 1:
            # A slot in which the job would time out is no bargain to keep it to.
            sound = [each for each in own if each.fault != PAST_OWN_LIMIT] or own
            caps = [*map(_alone, _slurms_choices(sound)), *(alone[p] for p in _awaited(request, cluster, [*alone]))]
            self._steered = min(caps, default=math.inf)

    def allows(self, slot: Score) -> bool:
        if slot.pool.added:
            return slot.billing <= self._moved
        return math.isinf(self._steered) or _alone(slot) <= _SAME * self._steered


def usual_rate(pools: Sequence[Pool], cluster: Cluster) -> float:
    return statistics.fmean(_rate(pool, cluster) for pool in pools) if pools else 0.0


def _rate(pool: Pool, cluster: Cluster) -> float:
    return pool.partition.billing_rate(cluster.hosts[pool.positions[0]].node.typed(pool.wanted, (0,)))


def _alone(slot: Score) -> float:
    """Neighbours are left out, so that the cap never chooses between nodes of one model."""
    return slot.rate * slot.solo.likely


def _slurms_choices(slots: Sequence[Score]) -> list[Score]:
    """The first to have room, in the highest tier, and there of the lowest weight. Slurm may take any of those."""
    first = min(((each.wait, -each.pool.partition.tier) for each in slots), default=None)
    slots = [each for each in slots if (each.wait, -each.pool.partition.tier) == first]
    lowest: dict[str, int] = {}
    for each in sorted(slots, key=lambda each: each.host.node.weight):
        lowest.setdefault(each.pool.partition.name, each.host.node.weight)
    return [each for each in slots if each.host.node.weight == lowest[each.pool.partition.name]]


def _awaited(request: Request, cluster: Cluster, pools: Sequence[Pool]) -> Iterator[Pool]:
    """A job that has let Slurm's slot go waits for one that costs no more. It must not end up with a dearer one."""
    job = request.job
    if job.mark and job.yields and (request.until or math.inf) > cluster.now:
        positions = [cluster.positions[name] for name in job.mark.to if name in cluster.positions]
        yield from (pool for pool in pools if pool.mask[positions].any())
