"""Where a job that Slurm has placed would have gone, had it been steered."""

import math
from dataclasses import replace

from slurm_hetero.model.decision import Decision
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.options import Options, rank, weigh
from slurm_hetero.place.placement import Placement, Step, option_of
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score, score
from slurm_hetero.place.slots import opening
from slurm_hetero.place.wide import best_nodes
from slurm_hetero.predict.saving import is_borne_out


def shadow_decision(request: Request, cluster: Cluster) -> Decision:
    """It leaves the cluster as it was."""
    job = request.job
    if job.unsteerable:
        why = f"it would have been left to Slurm: {job.unsteerable}"
        return Decision(job=job.id, user=job.user, time=cluster.now, app=request.app, outcome="shadow", why=why)
    with cluster.scratch():
        for host in [cluster.host(name) for name in job.nodes if name in cluster.positions]:
            for occupant in [each for each in host.occupants if each.job == job.raw_id]:
                cluster.vacate(host, occupant)
        return _decide(weigh(replace(request, in_shadow=True, tried=None), cluster, job.node_count, False), cluster)


def _decide(options: Options, cluster: Cluster) -> Decision:
    job, actual = options.request.job, _where_it_is(options, cluster)
    if job.node_count > 1:
        best = next(iter(best_nodes(options)), None)
    else:
        best = min(filter(None, (*options.rooms[:1], actual)), key=rank, default=None)
    if actual and best and (best.fault, round(best.cost, 6)) == (actual.fault, round(actual.cost, 6)):
        best = actual
    options.rooms = (
        [best if each.host is best.host and each.pool is best.pool else each for each in options.rooms] if best else []
    )
    why = "no slot was found to compare" if best is None else "this slot would have cost least"
    changes = {"outcome": "shadow", "why": "Slurm chose a slot as good as any" if best and best is actual else why}
    if actual and best:
        saving = _saving(options.request, cluster, actual, best)
        return _decision(options, cluster, best, **changes, actual=option_of(actual), saving=saving)
    return _decision(options, cluster, best, **changes)


def _saving(request: Request, cluster: Cluster, actual: Score, best: Score) -> float | None:
    """None if the job's own part of it would be a guess."""
    before, after = (each.seconds * (1 + each.neighbours_lose) for each in (actual, best))
    speeds = cluster.forecast.predictor.ratio(request.app, request.job.user, best.device, actual.device)
    ratio, reach = best.seconds / actual.seconds, math.hypot(actual.reach, best.reach, speeds.reach)
    is_known = best is actual or is_borne_out(1 - ratio, ratio * math.expm1(reach))
    return (before - after) / actual.seconds if is_known else None


def _decision(options: Options, cluster: Cluster, best: Score | None, **changes: object) -> Decision:
    return Placement(options, Step.LEAVE, "", best).decision(cluster).model_copy(update=changes)


def _where_it_is(options: Options, cluster: Cluster) -> Score | None:
    job = options.request.job
    position = cluster.positions[job.nodes[0]]
    for pool, terms in options.terms.items():
        if job.node_count == 1 and not pool.added and position in pool.positions:
            slot = opening(cluster.hosts[position], pool.wanted)
            if slot and slot.start is None:
                return score(options.request, cluster, terms, cluster.hosts[position], slot)
    return None
