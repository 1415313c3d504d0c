"""Step two: what a slot costs, in seconds, to the job and to those beside it."""

import statistics
from dataclasses import dataclass, replace

from slurm_hetero.model.fairness import fairness
from slurm_hetero.place.cluster import Occupant, likely_seconds, time_left
from slurm_hetero.place.filter import Request, Slot
from slurm_hetero.predict.estimate import Estimate
from slurm_hetero.predict.predictor import Predictor

_MOVE_MARGIN = 1.1  # accelerators are scarce and a move is final, so it must win clearly
_REPLACED = 0.3  # the chance that a neighbour who leaves is followed by one like it
_NEXT_JOB_WEIGHT = 0.3


@dataclass(frozen=True, slots=True)
class Score:
    slot: Slot
    estimate: Estimate | None  # the job's time there, beside those neighbours
    seconds: float  # the estimate, or a guess from the time limit
    slowdown: float
    neighbour_slowdown: float | None
    harm: float  # seconds that neighbours lose, plus the price of unfairness
    total: float  # the job's own time and that harm, less what the next job is spared
    occupant: Occupant  # what to reserve

    @property
    def running_cost(self) -> float:
        return self.total * (_MOVE_MARGIN if self.slot.added else 1)

    @property
    def too_harmful(self) -> bool:
        limit = self.slot.host.policy.max_slowdown
        return limit is not None and (self.neighbour_slowdown or 1) > limit

    @property
    def billing(self) -> float:
        return self.slot.partition.billing_rate(self.slot.holds) * self.seconds / 60


def score(request: Request, slot: Slot, predictor: Predictor) -> Score:
    job, app, host = request.job, request.app, slot.host
    newcomer = Occupant(app, slot.device, slot.holds, 0, 0, None, job.exclusive, job.user)
    before = host.slowdowns(slot.neighbours, predictor)
    *after, slowdown = host.slowdowns([*slot.neighbours, newcomer], predictor)
    neighbours = [host.neighbour(each) for each in slot.neighbours]
    estimate = predictor.job_seconds(job, app, slot.device, neighbours)
    seconds = estimate.value if estimate else likely_seconds(None, job.time_limit) * slowdown
    left, left_at_most = time_left(estimate, job.time_limit, 0)
    occupant = replace(newcomer, left=slot.wait + left, left_at_most=slot.wait_at_most + left_at_most)

    presence = _presence(slot, seconds)
    lost = sum(1 - old / new for old, new in zip(before, after, strict=True))
    harm = presence * seconds * (lost + host.policy.fairness_weight * (1 - fairness([slowdown, *after])))
    # A job that minds little should take the slot that others would mind, and leave them the quiet one.
    for_others = predictor.slowdown(None, slot.device, neighbours).value
    spared = presence * seconds / slowdown * _NEXT_JOB_WEIGHT * (1 - 1 / for_others)
    own = seconds / slowdown * (1 + presence * (slowdown - 1))
    return Score(slot, estimate, seconds, slowdown, max(after, default=None), harm, own + harm - spared, occupant)


def _presence(slot: Slot, seconds: float) -> float:
    """The share of the job's time in which it will have company like the present. One who leaves may be replaced."""
    overlaps = [min(1.0, max(0.0, other.left - slot.wait) / seconds) for other in slot.neighbours]
    return _REPLACED + (1 - _REPLACED) * statistics.fmean(overlaps or [1.0])
