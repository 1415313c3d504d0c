"""Step two: what a slot costs, in seconds, to the job and to those beside it."""

from dataclasses import dataclass

from slurm_hetero.model.fairness import fairness
from slurm_hetero.place.cluster import Occupant, likely_seconds, time_left
from slurm_hetero.place.filter import Request, Slot
from slurm_hetero.predict.predictor import Estimate, Predictor

_MOVE_MARGIN = 1.1  # accelerators are scarce and a move is final, so it must win clearly


@dataclass(frozen=True, slots=True)
class Score:
    slot: Slot
    estimate: Estimate | None  # the job's time there, beside those neighbours
    seconds: float  # the estimate, or a guess from the time limit
    slowdown: float
    neighbour_slowdown: float | None
    harm: float  # seconds that neighbours lose, plus the price of unfairness
    occupant: Occupant  # what to reserve

    @property
    def running_cost(self) -> float:
        return (self.seconds + self.harm) * (_MOVE_MARGIN if self.slot.added else 1)

    @property
    def too_harmful(self) -> bool:
        limit = self.slot.host.policy.max_slowdown
        return limit is not None and (self.neighbour_slowdown or 1) > limit

    @property
    def billing(self) -> float:
        return self.slot.partition.billing_rate(self.slot.holds) * self.seconds / 60


def score(request: Request, slot: Slot, predictor: Predictor) -> Score:
    job, host = request.job, slot.host
    neighbours = [host.neighbour(occupant) for occupant in slot.neighbours]
    slowdown = predictor.slowdown(request.app, slot.device, neighbours)
    solo = predictor.solo(request.app, slot.device)
    estimate = solo and Estimate(solo.value * slowdown, solo.low * slowdown, solo.high * slowdown)
    seconds = likely_seconds(solo, job.time_limit) * slowdown
    left, left_at_most = time_left(estimate, job.time_limit, 0)
    occupant = Occupant(
        request.app, slot.device, slot.holds, slot.wait + left, slot.wait_at_most + left_at_most, None, job.exclusive
    )

    # Neighbours are taken to stay for the whole job: on a cluster in use, one that leaves is replaced.
    lost, slowdowns = 0.0, []
    for index, other in enumerate(slot.neighbours):
        beside = neighbours[:index] + neighbours[index + 1 :]
        before = predictor.slowdown(other.app, other.device, beside)
        slowdowns.append(predictor.slowdown(other.app, other.device, [*beside, host.neighbour(occupant)]))
        lost += 1 - before / slowdowns[-1]
    unfairness = 1 - fairness([slowdown, *slowdowns])
    harm = seconds * (lost + host.policy.fairness_weight * unfairness)
    return Score(slot, estimate, seconds, slowdown, max(slowdowns, default=None), harm, occupant)
