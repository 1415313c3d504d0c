"""A job's options: the nodes that it may use are sifted by a rough cost, and the most promising are scored."""

import heapq
import itertools
import math
import statistics
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

import numpy as np

from slurm_hetero.model.device import CPU
from slurm_hetero.place.billing import BILLED_MORE, BillingCap, usual_rate
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.columns import Positions
from slurm_hetero.place.filter import Filtered, Pool, Rejected, filter_nodes
from slurm_hetero.place.limits import limits_on, why_not_moved
from slurm_hetero.place.packing import (
    KEPT_WHOLE,
    apart_if_they_mind,
    is_scarce,
    kept_whole,
    may_join,
    none_will_do,
    without_doubtful_faults,
)
from slurm_hetero.place.prices import on_evidence
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import PAST_OWN_LIMIT, Score, Terms, passing_room_up, score
from slurm_hetero.place.slots import opening
from slurm_hetero.place.supply import Supply, supply_of
from slurm_hetero.place.weights import WEIGHTS

# In one decision; each takes two predictions. Among many nodes, the few that look best are all good.
_NEIGHBOURS_SCORED, _NEIGHBOURS_SCORED_AMONG_MANY, _MANY = 24, 8, 64
_MOST_SCORED = 128  # nodes with jobs, while all so far have a fault
_EMPTY_SCORED = 2  # in each pool
_WAITS_SCORED, _QUIETER_SCORED = 6, 3
_CHOICE_OF_ROOMS = 7
_BEST_CASE = 0.8  # of a job's cost alone: sharing can be a gain
_ENOUGH_ROOM = 32  # nodes with room, above which a pool is not worth waiting for

AWAITED = "other jobs wait for its nodes, so Slurm may not start this one there at once"


@dataclass(slots=True)
class Options:
    request: Request
    filtered: Filtered
    rooms: list[Score] = field(default_factory=list)  # best first
    waits: list[Score] = field(default_factory=list)  # likewise
    terms: dict[Pool, Terms] = field(default_factory=dict)
    supplies: dict[Pool, Supply] = field(default_factory=dict)
    rejected: list[Rejected] = field(default_factory=list)  # among the nodes that passed the filter
    parking: list[Supply] = field(default_factory=list)  # with nodes without room, on which it can be made to wait
    yielded: str | None = None  # the learned limit that is not kept, since no other device is left

    @property
    def rooms_if_left(self) -> list[Score]:
        """Those in which it could start now if it were left alone."""
        return [each for each in self.rooms if not (each.pool.added and self.filtered.has_own_nodes)]


def rank(each: Score) -> tuple[bool, bool, float, int, float, str]:
    """Between equals, it takes the node that Slurm would."""
    node, free = each.host.node, each.host.free.cores
    room = -free / node.total.cores if each.pool.partition.spreads else free
    return each.fault is not None, not each.trial, round(each.cost, 6), node.weight, room, node.name


def weigh(request: Request, cluster: Cluster, nodes: int = 1, may_wait: bool = True, rivals: int = 0) -> Options:
    """`nodes` is how many with room it needs. With `rivals`, it may lose its best room, so no wait is ruled out."""
    job, limits = request.job, limits_on(request, cluster, filter_nodes(request, cluster))
    options = Options(request, limits.filtered, yielded=limits.yielded)
    filtered, taken = options.filtered, [each for each, waiter in cluster.awaited.items() if waiter != job.id]
    pools = filtered.pools
    solos = [cluster.forecast.solo(job.with_needs(pool.needs), request.app, pool.device) for pool in pools]
    fastest = min([solo.likely for solo in solos], default=1.0)
    rate = usual_rate(pools, cluster)
    for pool in pools:
        kept = [*taken, *cluster.backlog.planned] if request.behind or pool.added else taken
        options.supplies[pool] = supply_of(cluster, pool, tuple(each for each in kept if pool.mask[each]))
    prices = on_evidence(request, cluster, options.supplies, solos, rivals)
    for pool, solo, price, watts in zip(pools, solos, prices, _relative_watts(request, cluster, filtered), strict=True):
        supply = options.supplies[pool]
        options.terms[pool] = Terms(
            pool, solo, price, supply.empty_node, supply.stranger, watts, fastest, rate, limits.losses
        )

    barred = {pool: why for pool in pools if (why := _why_barred(options, pool, cluster))}
    scores = list(_score_rooms(options, cluster, nodes))
    if further := [pool for pool in pools if none_will_do(scores, pool, cluster)]:
        scores = list(_score_rooms(options, cluster, nodes, further))
    scores = without_doubtful_faults(scores)
    whole = kept_whole(scores, nodes, cluster)
    scores = apart_if_they_mind(scores, whole)
    if (
        may_wait
        and cluster.policy.lookahead
        and filtered.may_wait
        and cluster.backlog.no_waiting.isdisjoint(job.partitions)
    ):
        options.parking = _parking(options, cluster)
    if options.parking and any(len(each.with_room) <= _ENOUGH_ROOM for each in options.supplies.values()):
        cap = _billing_cap(options, cluster, scores, barred)
        sound = [
            each.cost
            for each in scores
            if not (rivals or each.fault or (each.pool.added and not request.listed) or each.pool in barred)
            and cap.allows(each)
        ]
        # It must neither wait beside an empty node, nor for one that a large job will need.
        packed = whole | {pool for pool in pools if len(options.supplies[pool].with_room) and is_scarce(pool, cluster)}
        waits = _score_waits(options, cluster, min(sound, default=math.inf))
        waits = (each for each in waits if each.pool not in packed)
        slots = sum(pool.capacity for pool in pools)
        scores += (passing_room_up(each, slots, cluster) for each in waits) if scores else waits
    cap = _billing_cap(options, cluster, scores, barred)
    for each in sorted(scores, key=rank):
        if each.pool in barred:
            why = barred[each.pool]
        elif each.pool in whole and not each.opening.neighbours:
            why = KEPT_WHOLE
        elif each.pool.added and each.fault == PAST_OWN_LIMIT and filtered.has_own_nodes:
            why = PAST_OWN_LIMIT
        elif not cap.allows(each):
            why = BILLED_MORE
        else:
            (options.rooms if each.has_room else options.waits).append(each)
            continue
        options.rejected.append(Rejected(why, np.array([cluster.positions[each.host.node.name]])))
    return options


def _why_barred(options: Options, pool: Pool, cluster: Cluster) -> str | None:
    request, filtered = options.request, options.filtered
    if pool.partition.name in filtered.demoting:
        return f"in partition {pool.partition.name}, the job could be preempted"
    if not pool.added:
        return None
    if why := why_not_moved(request, pool.device, cluster):
        return why
    if cluster.is_behind_others(request.job, pool.partition.name, cluster.backlog.waiting):
        return AWAITED
    if (
        filtered.has_unseen_room
        and not any(len(each.with_room) for own, each in options.supplies.items() if not own.added)
        and options.terms[pool].solo.likely > _time_without_move(options, cluster)
    ):
        return "it is slower there, and Slurm may have room for it as it is"
    return None


def _billing_cap(options: Options, cluster: Cluster, scores: list[Score], barred: Container[Pool]) -> BillingCap:
    return BillingCap(options.request, cluster, options.terms, [each for each in scores if each.pool not in barred])


def _time_without_move(options: Options, cluster: Cluster) -> float:
    own = [terms.solo.likely for pool, terms in options.terms.items() if not pool.added]
    return min(own or [cluster.forecast.solo(options.request.job, options.request.app, CPU).likely])


def _relative_watts(request: Request, cluster: Cluster, filtered: Filtered) -> list[float]:
    watts = [cluster.forecast.knowledge.experience.watts(request.app, pool.device) for pool in filtered.pools]
    known = list(filter(None, watts))
    return [each / statistics.fmean(known) if each else 1.0 for each in watts]


def _scored(options: Options, cluster: Cluster, terms: Terms, position: int, later: bool = False) -> Score | None:
    host = cluster.hosts[position]
    slot = opening(host, terms.pool.wanted, later)
    return slot and score(options.request, cluster, terms, host, slot)


def _score_rooms(options: Options, cluster: Cluster, nodes: int, anywhere: Container[Pool] = ()) -> Iterator[Score]:
    shared = []
    for pool, terms in options.terms.items():
        if len((supply := options.supplies[pool]).with_room):
            for position in supply.empty[: _EMPTY_SCORED + nodes - 1].tolist():
                if each := _scored(options, cluster, terms, position):
                    yield each
            shared.append((terms, supply.shared if pool in anywhere else may_join(pool, supply.shared, nodes, cluster)))
    sound = neighbours = 0
    enough = _NEIGHBOURS_SCORED if sum(len(each) for _, each in shared) < _MANY else _NEIGHBOURS_SCORED_AMONG_MANY
    for count, (terms, position) in enumerate(_most_promising(options, cluster, shared, nodes), 1):
        if each := _scored(options, cluster, terms, position):
            sound += each.fault in (None, PAST_OWN_LIMIT)
            neighbours += len(each.opening.neighbours)
            yield each
        if sound >= nodes and count >= len(shared) + nodes - 1 and neighbours >= enough:
            break


def _most_promising(
    options: Options, cluster: Cluster, shared: list[tuple[Terms, Positions]], nodes: int
) -> Iterator[tuple[Terms, int]]:
    """Each pool's best, and then the rest by their rough cost."""
    beside_room = [options.supplies[terms.pool].shared[: _NEIGHBOURS_SCORED + 1] for terms, _ in shared]
    if sum(sum(cluster.columns.jobs[each].tolist()) for each in beside_room) <= _NEIGHBOURS_SCORED:
        yield from ((terms, position) for terms, positions in shared for position in positions.tolist())
        return
    ranked = [
        _cheapest_first(options.request, cluster, terms, positions, index)
        for index, (terms, positions) in enumerate(shared)
    ]
    best = sorted(first for pool in ranked for first in itertools.islice(pool, 1))
    for _, index, position in itertools.islice(itertools.chain(best, heapq.merge(*ranked)), _MOST_SCORED + nodes):
        yield shared[index][0], position


def _cheapest_first(
    request: Request, cluster: Cluster, terms: Terms, positions: Positions, number: int
) -> Iterator[tuple[float, int, int]]:
    """Rough costs, from how sensitive and how pressing the job is beside anyone, and the same for each node's jobs."""
    columns, (pool, solo, price, *_) = cluster.columns, terms
    suffers, presses = cluster.forecast.traits(request.app, request.job.user, pool.device, terms.stranger.same_device)
    added = columns.tie_breaks[int(pool.partition.spreads)][positions]
    added += suffers * columns.pressure[positions]
    added += presses * columns.sensitivity[positions]
    for _ in range(len(added)):  # a decision seldom takes more than two of thousands, so they are not sorted
        index = added.argmin()
        yield solo.cautious * price * (1 + added.item(index)), number, positions.item(index)
        added[index] = math.inf


def _parking(options: Options, cluster: Cluster) -> list[Supply]:
    """A move is never made in order to wait."""
    # A job cannot wait outside its partitions. One whose partitions are empty waits with no exclusion.
    homeless = not cluster.managed(options.request.job.partitions)
    return [supply for pool, supply in options.supplies.items() if len(supply.full) and (homeless or not pool.added)]


def _score_waits(options: Options, cluster: Cluster, to_beat: float) -> Iterator[Score]:
    """The slots that free first. Where there is a choice of rooms, also those that a neighbour leaves first."""
    pools = len(options.terms)
    for pool, terms in options.terms.items():
        supply = options.supplies[pool]
        if (rooms := len(supply.with_room)) > _ENOUGH_ROOM:
            continue
        objective = terms.for_objective(cluster.hosts[pool.positions[0]], terms.solo.likely)
        at_best = _BEST_CASE * terms.solo.likely * terms.price
        latest = cluster.now + (to_beat - at_best * min(1.0, objective)) / WEIGHTS.wait
        for full, most in ((True, _WAITS_SCORED), (False, _QUIETER_SCORED))[: 1 + (rooms >= _CHOICE_OF_ROOMS)]:
            neighbours = 0
            for end, position in supply.soonest(full, max(1, math.ceil(most / pools))):
                if end > latest or math.isinf(end) or neighbours >= 2 * _NEIGHBOURS_SCORED_AMONG_MANY / pools:
                    break
                if position not in cluster.backlog.needed and (
                    each := _scored(options, cluster, terms, position, True)
                ):
                    neighbours += len(each.opening.neighbours)
                    yield each
