"""Step three: what a slot costs, in seconds, to the job, to those beside it and to those still to come."""

import math
from typing import NamedTuple

from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.forecast import Solo
from slurm_hetero.place.host import Host, Opening, combined, shares_device
from slurm_hetero.place.request import Request

WAIT_WEIGHT = 2.0  # while a job waits, a slot that it passed over may stand idle
_WAIT_CAUTION = 0.03  # how far toward its longest a wait is priced
_MOVE_MARGIN = 1.1  # a move is final, so it must win clearly
_REPLACED = 0.5  # the chance that a neighbour who leaves is followed by one like it
_NEXT_JOB_WEIGHT = 0.25
_CV, _FP = 0.4, 1
_NOTICED = 1.02  # a smaller slowdown than this ends no job
_TRIAL_MARGIN = 2.0  # on the time limit, for a device where the app has no runs

TOO_SLOW_FOR_NEIGHBOUR = "it would slow a neighbour past the node's max_slowdown"
PAST_NEIGHBOURS_LIMIT = "it would push a neighbour past its time limit"
PAST_OWN_LIMIT = "the job's time limit may not be enough there"
NO_GPU_MEMORY = "its GPU has less memory free than the app has needed"


class Terms(NamedTuple):
    """What holds for a job throughout one pool."""

    pool: Pool
    price: float  # of a second there, in seconds: 1, and more where the device is scarce
    quiet: float  # what the next job gains, for each second, if this one leaves an empty node to it
    watts: float  # over the mean of the job's pools
    fastest: float  # the job's seconds alone on its best device

    def for_objective(self, host: Host, seconds: float) -> float:
        """What turns the cost of a run of so many seconds into the node's objective, in a unit that compares."""
        if host.policy.objective == "time":
            return 1.0
        return self.watts * (seconds / self.fastest if host.policy.objective == "energy_delay" else 1)


class Score(NamedTuple):
    host: Host
    pool: Pool
    opening: Opening
    device: str
    solo: Solo
    wait: float
    slowdown: float
    reach: float  # of the log of that, as half of a 90% interval
    neighbour_slowdown: float | None
    own: float  # the job's own time, at its price
    harm: float  # likewise for what neighbours lose, and for unfairness
    running_cost: float  # both, less what the next job is spared
    cost: float  # with the wait
    fault: str | None  # why the slot is only a last resort
    trial: bool

    @property
    def has_room(self) -> bool:
        return self.opening.start is None

    @property
    def seconds(self) -> float:
        return self.solo.likely * self.slowdown

    @property
    def billing(self) -> float:
        return self.pool.partition.billing_rate(self.opening.holds) * self.seconds / 60


def score(request: Request, cluster: Cluster, terms: Terms, host: Host, opening: Opening) -> Score:
    job, app, forecast, pool, now = request.job, request.app, cluster.forecast, terms.pool, cluster.now
    holds, cards, neighbours, start, start_at_most = opening
    device = host.node.device_for(holds, cards) if host.node.cards else pool.device
    solo = forecast.solo(job, app, device)
    wait = cautious_wait = 0.0
    if start is not None and start_at_most is not None:
        wait = max(1.0, start - now)
        cautious_wait = wait + _WAIT_CAUTION * min(max(0.0, start_at_most - start), 5 * cluster.policy.patience_seconds)

    sharing = _sharing(request, cluster, host, opening, device, solo, now + wait, terms.quiet) if neighbours else _ALONE
    slowdown, reach, neighbour_slowdown, own, harm, spared, fault = sharing
    trial = start is None and request.tried is not None and device not in request.tried
    trial = trial and (solo.estimate is None or solo.estimate.low < terms.fastest)  # it could turn out the best
    if job.time_limit and solo.likely * slowdown * (_TRIAL_MARGIN if trial else 1) > job.time_limit:
        fault, trial = fault or (PAST_OWN_LIMIT if solo.estimate or trial else None), False
    if cards and host.gpu_memory and start is None and _lacks_gpu_memory(request, cluster, host, cards):
        fault = NO_GPU_MEMORY

    price = solo.cautious * terms.price * (_MOVE_MARGIN if pool.added else 1)
    price *= terms.for_objective(host, solo.likely * own)
    running_cost = price * (own + harm - spared)
    figures = slowdown, reach, neighbour_slowdown, price * own, price * harm, running_cost
    return Score(
        host, pool, opening, device, solo, wait, *figures, running_cost + WAIT_WEIGHT * cautious_wait, fault, trial
    )


class _Sharing(NamedTuple):
    """`own`, `harm` and `spared` are in units of the job's time alone."""

    slowdown: float
    reach: float
    neighbour_slowdown: float | None
    own: float
    harm: float
    spared: float
    fault: str | None


_ALONE = _Sharing(1.0, 0.0, None, 1.0, 0.0, 0.0, None)


def _sharing(
    request: Request,
    cluster: Cluster,
    host: Host,
    opening: Opening,
    device: str,
    solo: Solo,
    start: float,
    quiet: float,
) -> _Sharing:
    app, user, excess, cards = request.app, request.job.user, cluster.forecast.excess, opening.cards
    newcomer = host.as_neighbour(app, opening.holds, None)
    likely: tuple[list[float], list[float]] = [], []
    caution = reach = for_strangers = 0.0
    for stay in opening.neighbours:
        same = shares_device(device, cards, stay.occupant.cards)
        suffered = excess(app, user, device, stay.as_neighbour[same])
        likely[same].append(suffered.likely)
        caution, reach = caution + suffered.cautious - suffered.likely, reach + suffered.reach**2
        for_strangers += excess(None, None, device, stay.as_neighbour[same]).cautious
    slowdown = combined(cluster.forecast, device, likely)
    cautious = slowdown + caution
    seconds = solo.likely * slowdown

    fault, lost, overlap, worst, least, most = None, 0.0, 0.0, 0.0, cautious, cautious
    all_stay = len(opening.neighbours) == len(host.stays)
    for other, _, before, end, _ in opening.neighbours:
        if not all_stay:  # those who leave take their part of its slowdown along
            before = 1 + (before - 1) * (len(opening.neighbours) - 1) / (len(host.stays) - 1)
        caused = excess(other.app, other.user, other.device, newcomer[shares_device(other.device, other.cards, cards)])
        after, cautious_after = max(0.01, before + caused.likely), max(0.01, before + caused.cautious)
        together = min(1.0, max(0.0, end - start) / seconds)
        lost += (_REPLACED + (1 - _REPLACED) * together) * (1 - before / cautious_after)
        overlap += together
        worst, least, most = max(worst, after), min(least, cautious_after), max(most, cautious_after)
        if after > _NOTICED * before and other.time_limit:
            delay = min((end - start) * (after / before - 1), seconds * (1 - before / after))
            fault = PAST_NEIGHBOURS_LIMIT if end + delay > other.start + other.time_limit else fault
    if worst > (host.policy.max_slowdown or math.inf):
        fault = TOO_SLOW_FOR_NEIGHBOUR

    # The share of the job's time in which it will have company like the present.
    presence = _REPLACED + (1 - _REPLACED) * overlap / len(opening.neighbours)
    unfairness = host.policy.fairness_weight * (1 - least / most) ** _FP + _CV * math.log(max(1, most)) ** 2
    harm = cautious * (lost + presence * unfairness)
    # A job that minds little should take the slot that others would mind, and leave them the quiet one.
    spared = presence * (quiet + _NEXT_JOB_WEIGHT * (1 - 1 / max(0.5, 1 + for_strangers)))
    return _Sharing(slowdown, math.sqrt(reach), worst, 1 + presence * (cautious - 1), harm, spared, fault)


def _lacks_gpu_memory(request: Request, cluster: Cluster, host: Host, cards: tuple[int, ...]) -> bool:
    """Shares divide no memory. A job that has only just started will grow to its app's peak."""
    peak_of = cluster.forecast.knowledge.experience.gpu_memory_peak
    for card in cards if (peak := peak_of(request.app)) else ():
        total, used = host.gpu_memory[card] if card < len(host.gpu_memory) else (math.inf, 0.0)
        if total - max(used, sum(peak_of(each.app) for each in host.occupants if card in each.cards)) < peak:
            return True
    return False
