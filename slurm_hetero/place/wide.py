"""A job on several nodes goes at the pace of its slowest, and disturbs the neighbours on all of them.

The network's topology is ignored, so a job that asks for nearby nodes is left to Slurm.
"""

import heapq
from collections import defaultdict

from slurm_hetero.place.options import Options
from slurm_hetero.place.score import Score


def best_nodes(options: Options) -> list[Score]:
    """Slowest first. Empty if no partition has enough with room."""
    count = options.request.job.node_count
    by_partition: dict[str, list[Score]] = defaultdict(list)
    for each in options.rooms:
        by_partition[each.pool.partition.name].append(each)
    for faults_allowed in (False, True):
        sets = [
            _cheapest([each for each in scores if faults_allowed or not each.fault], count)
            for scores in by_partition.values()
        ]
        if found := [each for each in sets if each[1]]:
            return sorted(min(found, key=lambda each: each[0])[1], key=lambda each: -each.own)
    return []


def _cheapest(scores: list[Score], count: int) -> tuple[float, list[Score]]:
    """Tries each node as the slowest, with the least harmful of those that are no slower."""
    scores = sorted(scores, key=lambda each: each.own)
    kept: list[float] = []  # a heap of negated harms
    harm, best = 0.0, (float("inf"), 0)
    for index, each in enumerate(scores):
        heapq.heappush(kept, -each.harm)
        harm += each.harm + (heapq.heappop(kept) if len(kept) > count else 0)
        if len(kept) == count:
            best = min(best, (round(each.own + harm / count, 6), index + 1))
    return best[0], sorted(scores[: best[1]], key=lambda each: each.harm)[:count]
