"""Steers what cannot be placed as it starts: an array's tasks, and a job that is blocked.

Slurm starts those the moment that a slot frees or a dependency is met. So they are kept to the best nodes beforehand.
"""

import math
from collections import Counter
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from slurm_hetero.model.job import Job
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.text import counted
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.gpus import pick, room_on_gpus
from slurm_hetero.place.host import Host, Occupant, Opening, held_by
from slurm_hetero.place.options import Options, weigh
from slurm_hetero.place.placement import Placement, Step, leave
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score
from slurm_hetero.place.sharing import sharing
from slurm_hetero.place.slots import opening, reserve

_MOST_NODES = 512  # an array that needs more is left to Slurm
_WORTH_AN_UPDATE = 1.1
NO_CLEAR_CHOICE = "it was blocked, and no node was clearly better for it, so Slurm chooses"


class _Seats(NamedTuple):
    """One node's places for the job. Those that are taken are held by the jobs that it comes after."""

    cost: float
    host: Host
    taken: int
    free: int = 0
    score: Score | None = None  # of a free one


def place_array(request: Request, cluster: Cluster) -> Placement:
    """On the best nodes that hold as many tasks as may run at once. It reserves the slots that can be filled now."""
    job = request.job
    assert job.tasks
    running = cluster.tasks_of(job.submission)
    at_once = int(min(job.tasks.most_running or math.inf, job.tasks.count + running.total()))
    # An accelerator is added task by task, so none is here.
    options = weigh(replace(request, movable=False), cluster, min(_MOST_NODES, at_once), may_wait=False)
    if job.node_count > 1:
        return leave(options, cluster, "each of its tasks needs several nodes, so Slurm chooses")
    seats = _seats(options, cluster, running, at_once)
    best, before = _enough(seats, at_once), job.mark.to if job.mark else frozenset()
    if not best:
        return leave(options, cluster, "its tasks can use every slot that is free, so Slurm chooses")
    kept = _enough([each for each in seats if each.host.node.name in before], at_once)
    if kept and _total_cost(kept) <= _WORTH_AN_UPDATE * _total_cost(best):
        best, nodes = kept, before
    else:
        nodes = frozenset(each.host.node.name for each in best)
    free = [each for each in best for _ in range(each.free)]
    for _, host, _, _, score in free[: max(0, at_once - running.total())]:
        if score and (slot := opening(host, score.pool.wanted)) and slot.start is None:
            reserve(request, cluster, host, slot)
    why = f"the array is kept to the best {counted(len(nodes), 'node')}, with room for {at_once} of its tasks at once"
    return Placement(options, Step.START, why, next(iter(_slots(best)), None), nodes, slots=_slots(best))


def place_blocked(request: Request, cluster: Cluster, after: Counter[Host]) -> Placement:
    """Only if some node with room is clearly worse than the best. `after` counts the jobs that it waits for."""
    options = weigh(replace(request, movable=False), cluster, may_wait=False)
    seats, before = _seats(options, cluster, after, 1), request.job.mark.to if request.job.mark else frozenset()
    usable = [each for each in seats if each.taken or each.free]
    good = [each for each in usable if each.cost <= _WORTH_AN_UPDATE * usable[0].cost]
    nodes = frozenset(each.host.node.name for each in good)
    worse = ({each.host.node.name for each in usable} | {each.host.node.name for each in options.rooms}) - nodes
    if not (nodes and worse and options.filtered.may_wait):
        return leave(options, cluster, NO_CLEAR_CHOICE)
    if not before.isdisjoint(nodes) and before.isdisjoint(worse):
        nodes = before
    why = "while it was blocked, it was kept to the nodes that suit it best"
    return Placement(options, Step.START, why, None, nodes, slots=_slots(good))


def _slots(seats: list[_Seats]) -> tuple[Score, ...]:
    """The best one of each pool."""
    by_pool: dict[Pool, Score] = {}
    for score in (each.score for each in seats if each.score):
        by_pool.setdefault(score.pool, score)
    return tuple(by_pool.values())


def _seats(options: Options, cluster: Cluster, taken: Counter[Host], most: int) -> list[_Seats]:
    """Best first."""
    job, seats = options.request.job, []
    in_use = {*taken, *(cluster.host(name) for name in (job.mark.to if job.mark else ()) if name in cluster.positions)}
    rooms = {each.host: each for each in options.rooms if not each.fault}
    faulty = {each.host for each in options.rooms if each.fault}
    hosts = sorted((cluster.positions[host.node.name], host) for host in in_use | rooms.keys())
    for pool, terms in options.terms.items():
        seconds = terms.solo.cautious
        for host in (host for position, host in hosts if pool.mask[position]):
            score, cost = rooms.get(host), seconds * terms.for_objective(host, seconds)
            if host in in_use:
                cost *= _beside_strangers(options.request, cluster, host, pool, seconds)
            elif score:
                cost *= score.slowdown * (score.neighbour_slowdown or 1)
            count = 0 if host in faulty else _count_seats(host, job, pool.wanted, host in in_use, most)
            own = min(count, taken[host]) if job.blocker else taken[host]
            seats.append(_Seats(cost, host, own, max(0, count - own), score))
    return sorted(seats, key=lambda each: (round(each.cost, 6), not each.taken, -each.free))


def _makes_way(occupant: Occupant, job: Job) -> bool:
    return occupant.array == job.submission or (occupant.array or occupant.job) in job.depends_on


def _beside_strangers(request: Request, cluster: Cluster, host: Host, pool: Pool, seconds: float) -> float:
    """The tasks' own company is left out, or it would drive the array from node to node."""
    others = tuple(each for each in host.stays if not _makes_way(each.occupant, request.job))
    gpus = pick(host.node, held_by(each.occupant for each in others), pool.wanted.accelerator) or ()
    shared = sharing(request, cluster, host, Opening(pool.wanted, gpus, others, None, None), pool.device, seconds)
    return shared.slowdown * (shared.neighbour_slowdown or 1)


def _count_seats(host: Host, job: Job, holds: Resources, in_use: bool, most: int) -> int:
    """On a node in use, what no known job holds is taken to be held by a task that is just starting or ending."""
    node, others = host.node, [each for each in host.occupants if not _makes_way(each, job)]
    free = reduce(Resources.without, (each.holds for each in others), node.total) if in_use else host.free
    held = held_by(others)
    for count in range(most):
        gpus = pick(node, held, holds.accelerator)
        if gpus is None or not room_on_gpus(node, free, held).holds(holds):
            return count
        free = free.without(holds)
        held.append((holds.accelerator, gpus))
    return most


def _enough(seats: list[_Seats], tasks: int) -> list[_Seats]:
    """The first that hold so many, with the last cut to size. Empty if they all do not."""
    for index, each in enumerate(seats):
        if each.taken + each.free >= tasks:
            taken = min(each.taken, tasks)
            return [*seats[:index], each._replace(taken=taken, free=tasks - taken)]
        tasks -= each.taken + each.free
    return []


def _total_cost(seats: list[_Seats]) -> float:
    return sum(each.cost * (each.taken + each.free) for each in seats)
