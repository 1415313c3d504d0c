"""Step three: what a slot costs, in seconds, to the job, to those beside it and to those still to come."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from slurm_hetero.model.device import is_listed
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.forecast import Solo
from slurm_hetero.place.host import Host, Occupant, Opening
from slurm_hetero.place.losses import Loss
from slurm_hetero.place.request import Request
from slurm_hetero.place.sharing import sharing
from slurm_hetero.place.weights import WEIGHTS
from slurm_hetero.predict.load import Neighbour

_TRIAL_MARGIN = 2.0  # on the time limit, for a device where the app has no runs
_LEAST_RATE = 1e-3  # so that time still counts among slots that are free of charge

_NO_LOSS = Loss()
PAST_OWN_LIMIT = "the job's time limit may not be enough there"
NO_GPU_MEMORY = "its GPU has less memory free than the app has needed"


class Terms(NamedTuple):
    """What holds for a job throughout one pool."""

    pool: Pool
    solo: Solo
    price: float  # of a second there, in seconds: 1, and more where the device is scarce
    empty_node: float  # what the next job gains, for each second, if this one leaves an empty node to it
    stranger: Neighbour  # an unknown job of this one's size and kind
    watts: float  # over the mean of the job's pools
    fastest: float  # the job's seconds alone on its best device
    usual_rate: float = 0.0  # of billing, over the job's pools
    losses: Mapping[str, Loss] = {}  # by device

    def loss_on(self, device: str) -> Loss:
        return self.losses.get(device, _NO_LOSS)

    def for_objective(self, host: Host, seconds: float, gpus: tuple[int, ...] = (0,)) -> float:
        """What turns the cost of a run of so many seconds into the node's objective, in a unit that compares."""
        if host.policy.objective == "time":
            return 1.0
        if host.policy.objective == "billing":
            rate = self.pool.partition.billing_rate(host.node.typed(self.pool.wanted, gpus))
            return max(_LEAST_RATE, rate / self.usual_rate) if self.usual_rate else 1.0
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
    neighbours_lose: float  # together, for each of the job's seconds
    minds: bool  # the job, or a neighbour, is slowed by more than is in doubt
    loss: float  # the part of its running cost that is for the chance of losing the job

    @property
    def has_room(self) -> bool:
        return self.opening.start is None

    @property
    def seconds(self) -> float:
        return self.solo.likely * self.slowdown

    @property
    def rate(self) -> float:
        return self.pool.partition.billing_rate(self.host.node.typed(self.opening.holds, self.opening.gpus))

    @property
    def billing(self) -> float:
        return self.rate * self.seconds / 60


def score(request: Request, cluster: Cluster, terms: Terms, host: Host, opening: Opening) -> Score:
    job, pool, now = request.job, terms.pool, cluster.now
    holds, gpus, _, start, start_at_most = opening
    device, solo = pool.device, terms.solo
    if len(host.node.gpus) > 1 and (device := host.node.device_for(holds, gpus)) != pool.device:
        solo = cluster.forecast.solo(job.with_needs(pool.needs), request.app, device)
    wait = waiting_cost = 0.0
    if start is not None and start_at_most is not None:
        wait = max(1.0, start - now)
        doubt = min(start_at_most - start, WEIGHTS.most_wait_doubt)
        waiting_cost = WEIGHTS.wait * (wait + WEIGHTS.wait_caution * doubt)

    shared = sharing(request, cluster, host, opening, device, solo.likely)
    slowdown, reach, neighbour_slowdown, own, harm, presence, for_strangers, fault, lost, minds = shared
    trial = start is None and request.tried is not None and not is_listed(device, request.tried)
    if trial and solo.estimate:  # the more jobs an app has, the longer the odds that are worth taking
        odds = WEIGHTS.trial * math.log1p(cluster.forecast.knowledge.experience.successes(request.app or ""))
        trial = solo.likely <= terms.fastest * math.exp(odds * solo.doubt)
    limit = pool.time_limit(job) or math.inf
    if solo.likely * slowdown * (_TRIAL_MARGIN if trial else 1) > limit:
        # If it seems too long for every device, the prediction is more likely wrong than its owner.
        avoidable = pool.added or terms.fastest <= limit
        fault, trial = fault or (PAST_OWN_LIMIT if trial or (solo.estimate and avoidable) else None), False
    if start is None and device in request.doubted and not fault:
        trial = _TRIAL_MARGIN * solo.likely * slowdown <= limit
    if host.gpu_memory and gpus and start is None and _lacks_gpu_memory(request, cluster, host, gpus):
        fault = NO_GPU_MEMORY
    loss = terms.loss_on(device)
    if loss.bar and not all(each.bar for each in terms.losses.values()):  # it had better wait for a move, or a GPU
        fault = loss.bar.why
    trial = not loss.bar and (trial or (start is None and loss.is_due_a_try))

    # A job that minds little should take the slot that others would mind, and leave them the quiet one.
    spared = presence * (terms.empty_node + WEIGHTS.next_job * (1 - 1 / for_strangers))
    price = solo.cautious * terms.price * terms.for_objective(host, solo.likely * own, gpus)
    running_cost = price * (own + harm - spared) * (WEIGHTS.move if pool.added else 1) + loss.seconds
    return Score(
        host, pool, opening, device, solo, wait, slowdown, reach, neighbour_slowdown,
        price * own, price * harm, running_cost, running_cost + waiting_cost, fault, trial, lost, minds, loss.seconds,
    )  # fmt: skip


def passing_room_up(wait: Score, slots: float, cluster: Cluster) -> Score:
    """The cost of a wait for a job that could start now, and may use so many slots in all.

    A later job may take its room. If an awaited job then runs on toward its time limit, only another slot's turn ends
    the wait. And that later job is held up until Slurm's backfill comes by.
    """
    start = wait.opening.start or cluster.now
    overruns = (_overrun(stay.occupant, start) for stay in wait.host.stays if stay.end <= start)
    stranded = max(overruns, default=0.0) / max(1.0, slots - 1)
    risk = WEIGHTS.wait * WEIGHTS.overrun * stranded + cluster.backlog.backfill_interval / 2
    return wait._replace(cost=wait.cost + risk)


def _overrun(job: Occupant, expected_end: float) -> float:
    """By how much it usually does, if at all: halfway to its limit, in logs."""
    length = max(1.0, expected_end - job.start)
    return max(0.0, math.sqrt(length * (job.time_limit or length + WEIGHTS.most_wait_doubt)) - length)


def _lacks_gpu_memory(request: Request, cluster: Cluster, host: Host, gpus: tuple[int, ...]) -> bool:
    """Shares divide no memory. A job that has only just started will grow to its app's peak."""
    peak_of = cluster.forecast.knowledge.experience.gpu_memory_peak
    for gpu in gpus if (peak := peak_of(request.app)) else ():
        total, used = host.gpu_memory[gpu] if gpu < len(host.gpu_memory) else (math.inf, 0.0)
        if total - max(used, sum(peak_of(each.app) for each in host.occupants if gpu in each.gpus)) < peak:
            return True
    return False
