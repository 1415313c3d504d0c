"""How a job is made to wait. Slurm has no such thing as "not yet", so it is sent to a node that has no room for it."""

from collections.abc import Sequence

from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.options import Options
from slurm_hetero.place.placement import Placement, Step
from slurm_hetero.place.score import Score


def matching_pays(
    window: Sequence[Options], matched: Sequence[Score | None], latest: float, reaction_seconds: float
) -> bool:
    """Whether a job could gain more from a choice of slots than a slot loses by standing free meanwhile.

    `latest` is when the patience of the window's first job ends.
    """
    for options, best in zip(window, matched, strict=True):
        own = [each for each in options.waits if not each.pool.added]
        if not own:
            continue
        first = min(own, key=lambda each: (each.wait, each.cost))
        costs = [each.running_cost for each in own]
        gain = max(costs) - min(costs)
        if len(window) == 1:  # with no other job to take the first slot, passing it up must be safe
            gain = first.cost - best.cost if best and (best.opening.start_at_most or 0) <= latest else 0
        if gain > 2 * reaction_seconds or (first.fault and len(own) > 1):
            return True
    return False


def wait(options: Options, cluster: Cluster, best: Score | None, step: Step) -> Placement:
    assert options.parking
    job = options.request.job
    # It would start at once on a node with room, and cannot wait in a partition that it has not been moved to.
    on_its_node = (
        best and not best.pool.added and cluster.positions[best.host.node.name] in options.supplies[best.pool].full
    )
    # The last to free, so that the job does not start there by accident.
    _, last = max((supply.last_to_free() for supply in options.parking), key=lambda each: each[0])
    host = best.host if best and on_its_node else cluster.hosts[last]
    # Where it already waits for the same device, a new plan is not worth an update.
    before = cluster.positions.get(min(job.mark.to), -1) if job.mark and len(job.mark.to) == 1 else -1
    for pool in (pool for pool, supply in options.supplies.items() if not pool.added and before in supply.full):
        if best is None or not on_its_node or best.device == pool.device:
            host = cluster.hosts[before]
    if step is Step.STOP:
        why = "no node has room, and the waiting jobs are matched to each slot as it frees"
    elif options.rooms and options.rooms[0].fault:
        why = f"it waits, since where there is room, {options.rooms[0].fault}"
    else:
        why = "it waits, since a slot that suits it better is due, or another job gains more from the free one"
    return Placement(options, step, why, best, frozenset([host.node.name]))
