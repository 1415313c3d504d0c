"""What a second costs on each of a job's devices. One that Slurm would take later is cheaper only on evidence."""

import math
from collections.abc import Mapping, Sequence

from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.forecast import Solo
from slurm_hetero.place.request import Request
from slurm_hetero.place.supply import Supply
from slurm_hetero.place.weights import WEIGHTS

_BEHIND = 1.0001  # so that a matching keeps to Slurm's order too


def on_evidence(
    request: Request, cluster: Cluster, supplies: Mapping[Pool, Supply], solos: Sequence[Solo], rivals: int
) -> list[float]:
    """Takes from each device as much of its lead over an earlier one as the doubt in their ratio could explain.

    Only while that has room for the job and its rivals. Or else Slurm would use both, and a matching needs true costs.
    """
    pools = list(supplies)
    nodes = [cluster.hosts[pool.positions[0]].node for pool in pools]
    own = [index for index, pool in enumerate(pools) if not pool.added]
    order = sorted(own, key=lambda index: (-pools[index].partition.tier, nodes[index].weight, nodes[index].name))
    costs = [solo.cautious * supply.price for solo, supply in zip(solos, supplies.values(), strict=True)]
    for place, index in enumerate(order):
        pool, guessed = pools[index], costs[index]
        for earlier in (each for each in order[:place] if supplies[pools[each]].room > rivals):
            goes_by_room = nodes[earlier].weight == nodes[index].weight and not pool.partition.spreads
            level = costs[earlier] * (1 if goes_by_room else _BEHIND)
            if costs[index] < level:
                reach = cluster.forecast.ratio_reach(request.app, request.job.user, pool.device, pools[earlier].device)
                costs[index] = max(costs[index], min(level, guessed * math.exp(WEIGHTS.proof * reach)))
    return [cost / solo.cautious for cost, solo in zip(costs, solos, strict=True)]
