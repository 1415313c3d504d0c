"""A job's options: the nodes that it may use are sifted by a rough cost, and the most promising are scored."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from slurm_hetero.model.device import CPU, SHARE_NAMES
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.columns import Positions
from slurm_hetero.place.filter import Filtered, Pool, filter_nodes
from slurm_hetero.place.host import Host
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import PAST_OWN_LIMIT, WAIT_WEIGHT, Score, Terms, score
from slurm_hetero.place.slots import opening
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.load import Neighbour

_QUIET_WEIGHT = 0.85
_SCARCITY = 2.0  # the most that a full device's price rises by
# In one decision; each takes two predictions. Among many nodes, the few that look best are all good.
_NEIGHBOURS_SCORED, _NEIGHBOURS_SCORED_AMONG_MANY, _MANY = 24, 8, 64
_MOST_SCORED = 128  # nodes with jobs, while all so far have a fault
_EMPTY_SCORED = 2  # in each pool
_WAITS_SCORED, _QUIETER_SCORED = 6, 3
_CHOICE_OF_ROOMS = 7
_BEST_CASE = 0.8  # of a job's cost alone: sharing can be a gain
_ENOUGH_ROOM = 32  # nodes with room, above which a pool is not worth waiting for


@dataclass(slots=True)
class Options:
    request: Request
    filtered: Filtered
    rooms: list[Score] = field(default_factory=list)  # best first
    waits: list[Score] = field(default_factory=list)  # likewise
    terms: dict[Pool, Terms] = field(default_factory=dict)
    with_room: dict[Pool, Positions] = field(default_factory=dict)
    full: dict[Pool, Positions] = field(default_factory=dict)
    barred: list[tuple[str, Host]] = field(default_factory=list)
    parking: Host | None = None  # a node without room, on which it can be made to wait

    @property
    def could_start(self) -> bool:
        """Whether it would start now if it were left alone."""
        return any(not (each.pool.added and self.filtered.has_own_nodes) for each in self.rooms)


def rank(each: Score) -> tuple[bool, bool, float, int, int, str]:
    node = each.host.node
    return each.fault is not None, not each.trial, round(each.cost, 6), node.weight, each.host.free.cores, node.name


def weigh(request: Request, cluster: Cluster, nodes: int = 1, may_wait: bool = True, rivals: bool = False) -> Options:
    """`nodes` is how many with room it needs. With `rivals`, it may lose its best room, so no wait is ruled out."""
    job, columns = request.job, cluster.columns
    options = Options(request, filter_nodes(request, cluster))
    taken = [position for position, claimant in cluster.claims.items() if claimant != job.name]
    terms = []
    for pool, watts in zip(options.filtered.pools, _relative_watts(request, cluster, options.filtered), strict=True):
        fits = columns.fits_now(pool.wanted, job.exclusive)
        positions = pool.positions[~np.isin(pool.positions, taken)] if taken else pool.positions
        here = fits[positions]
        options.with_room[pool], options.full[pool] = positions[(has_room := here >= 1)], positions[~has_room]
        solo, stranger = cluster.forecast.solo(job, request.app, pool.device), _stranger(cluster, pool)
        price, quiet = _price(cluster, pool, float(here.sum())), _quiet(cluster, pool, stranger)
        terms.append((pool, solo, price, quiet, stranger, watts))
    fastest = min((each[1].likely for each in terms), default=1.0)
    options.terms = {each[0]: Terms(*each, fastest) for each in terms}

    scores = list(_score_rooms(options, cluster, nodes))
    if may_wait and cluster.policy.lookahead and not options.filtered.has_unmanaged:
        options.parking = _parking(options, cluster)
    if options.parking:
        sound = [each.cost for each in scores if not (rivals or each.fault or (each.pool.added and not request.listed))]
        scores += _score_waits(options, cluster, min(sound, default=math.inf))
    moves = [each for each in scores if each.pool.added]
    own_billing = _own_billing(options, scores) if moves and not request.listed else math.inf
    for each in sorted(scores, key=rank):
        if each.pool.added and each.fault == PAST_OWN_LIMIT and options.filtered.has_own_nodes:
            options.barred.append((PAST_OWN_LIMIT, each.host))
        elif each.pool.added and not request.listed and each.billing > own_billing:
            options.barred.append(("it would be billed more there, and it has no device list", each.host))
        else:
            (options.rooms if each.has_room else options.waits).append(each)
    return options


def _price(cluster: Cluster, pool: Pool, fitting: float) -> float:
    """A device costs more the fuller it is, and the more it is worth to the jobs that are on it."""
    if not (jobs := cluster.columns.jobs[pool.positions].sum()):
        return 1.0
    worth = cluster.columns.speeds[pool.positions].sum() / jobs
    return float(1 + _SCARCITY * (1 - fitting / pool.capacity) ** 2 * worth)


def _quiet(cluster: Cluster, pool: Pool, stranger: Neighbour) -> float:
    """The fewer nodes are empty, the more it is worth to leave one to a job that minds company."""
    in_use = int(np.count_nonzero(cluster.columns.jobs[pool.positions])) / len(pool.positions)
    return _QUIET_WEIGHT * in_use**2 * cluster.forecast.excess(None, None, pool.device, stranger).likely


def _stranger(cluster: Cluster, pool: Pool) -> Neighbour:
    accelerator, node = pool.wanted.accelerator, cluster.hosts[pool.positions[0]].node
    same = pool.device == CPU or node.one_device or (accelerator is not None and accelerator.name in SHARE_NAMES)
    return Neighbour(None, pool.wanted.cores / max(1, node.total.cores), None, same)


def _relative_watts(request: Request, cluster: Cluster, filtered: Filtered) -> list[float]:
    watts = [cluster.forecast.knowledge.experience.watts(request.app, pool.device) for pool in filtered.pools]
    known = [each for each in watts if each]
    return [each / statistics.fmean(known) if each else 1.0 for each in watts]


def _own_billing(options: Options, scores: list[Score]) -> float:
    """The least that the job would be billed without a move."""
    own = (terms for pool, terms in options.terms.items() if not pool.added)
    unscored = (pool.partition.billing_rate(pool.wanted) * solo.likely / 60 for pool, solo, *_ in own)
    return min([each.billing for each in scores if not each.pool.added] or unscored, default=0.0)


def _scored(options: Options, cluster: Cluster, terms: Terms, position: int, later: bool = False) -> Score | None:
    host = cluster.hosts[position]
    slot = opening(host, terms.pool.wanted, options.request.job.exclusive, later)
    return slot and score(options.request, cluster, terms, host, slot)


def _score_rooms(options: Options, cluster: Cluster, nodes: int) -> Iterator[Score]:
    jobs, shared = cluster.columns.jobs, []
    for terms in options.terms.values():
        if len(positions := options.with_room[terms.pool]):
            counts = jobs[positions]
            for position in positions[counts == 0][: _EMPTY_SCORED + nodes - 1].tolist():
                if each := _scored(options, cluster, terms, position):
                    yield each
            shared.append((terms, positions[counts > 0]))
    sound = neighbours = 0
    enough = _NEIGHBOURS_SCORED if sum(len(each) for _, each in shared) < _MANY else _NEIGHBOURS_SCORED_AMONG_MANY
    for count, (terms, position) in enumerate(_most_promising(options, cluster, shared, nodes)):
        if sound >= nodes and count >= len(shared) + nodes - 1 and neighbours >= enough:
            break
        if each := _scored(options, cluster, terms, position):
            sound, neighbours = (
                sound + (each.fault in (None, PAST_OWN_LIMIT)),
                neighbours + len(each.opening.neighbours),
            )
            yield each


def _most_promising(
    options: Options, cluster: Cluster, shared: list[tuple[Terms, Positions]], nodes: int
) -> Iterator[tuple[Terms, int]]:
    """Each pool's best, and then the rest by their rough cost."""
    if sum(cluster.columns.jobs[positions].sum() for _, positions in shared) <= _NEIGHBOURS_SCORED:
        yield from ((terms, position) for terms, positions in shared for position in positions.tolist())
        return
    costs = [rough_costs(options.request, cluster, terms, positions) for terms, positions in shared]
    for each in (each for each in costs if len(each)):
        each[each.argmin()] -= 1e12
    cost, positions = np.concatenate(costs), np.concatenate([positions for _, positions in shared])
    pools = np.repeat(np.arange(len(shared)), list(map(len, costs)))
    most = _MOST_SCORED + nodes
    chosen = np.argpartition(cost, most)[:most] if len(cost) > most else np.arange(len(cost))
    for index in chosen[np.argsort(cost[chosen], kind="stable")]:
        yield shared[pools[index]][0], int(positions[index])


def rough_costs(request: Request, cluster: Cluster, terms: Terms, positions: Positions) -> Array:
    """From how sensitive and how pressing the job is beside anyone, and the same for each node's jobs."""
    columns, (pool, solo, price, *_) = cluster.columns, terms
    suffers, presses = cluster.forecast.traits(request.app, request.job.user, pool.device, terms.stranger.same_device)
    sharing = suffers * columns.pressure[positions] + presses * columns.sensitivity[positions]
    return solo.cautious * price * (1 + sharing)


def _parking(options: Options, cluster: Cluster) -> Host | None:
    """The last to free, so that the job does not start there by accident. A move is never made in order to wait."""
    own = [options.full[pool] for pool in options.filtered.pools if not pool.added] or list(options.full.values())
    if not own or not len(full := np.concatenate(own)):
        return None
    ends = cluster.columns.first_end[full]
    return cluster.hosts[int(full[np.where(np.isinf(ends), -np.inf, ends).argmax()])]


def _score_waits(options: Options, cluster: Cluster, to_beat: float) -> Iterator[Score]:
    """The slots that free first. Where there is a choice of rooms, also those that a neighbour leaves first."""
    ends, pools = cluster.columns.first_end, len(options.terms)
    for pool, terms in options.terms.items():
        rooms = options.with_room[pool]
        if len(rooms) > _ENOUGH_ROOM:
            continue
        at_best = _BEST_CASE * terms.solo.likely * terms.price
        latest = cluster.now + (to_beat - at_best * min(1.0, terms.watts)) / WAIT_WEIGHT
        quieter = rooms if len(rooms) >= _CHOICE_OF_ROOMS else rooms[:0]
        for positions, most in ((options.full[pool], _WAITS_SCORED), (quieter, _QUIETER_SCORED)):
            if not len(positions):
                continue
            if len(positions) > (count := max(1, math.ceil(most / pools))):
                positions = positions[np.argpartition(ends[positions], count)[:count]]
            neighbours = 0
            for end, position in sorted(zip(ends[positions].tolist(), positions.tolist(), strict=True)):
                if end > latest or math.isinf(end) or neighbours >= 2 * _NEIGHBOURS_SCORED_AMONG_MANY / pools:
                    break
                if each := _scored(options, cluster, terms, position, later=True):
                    neighbours += len(each.opening.neighbours)
                    yield each
