"""Step three: the best slot, how far to narrow the job's nodes for it, and the account that `explain` prints."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass

from slurm_hetero.model.decision import Decision, Option, Outcome, Rejection
from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Filtered, Request, filter_slots
from slurm_hetero.place.score import Score, score
from slurm_hetero.predict.predictor import Predictor

_RUNNERS_UP = 5
_NODES_NAMED = 8
_TIME_LIMIT_MARGIN = 2.0  # on a device where the app has no runs


@dataclass(frozen=True, slots=True)
class Placement:
    decision: Decision
    best: Score | None = None
    avoid: frozenset[str] = frozenset()  # the nodes to exclude

    def reserve(self) -> None:
        """Lets the next decisions count this job, before any sample shows it."""
        if self.best:
            self.best.slot.host.reserve(self.best.occupant)


def choose(
    request: Request,
    cluster: Cluster,
    predictor: Predictor,
    policy: Policy,
    offers: Mapping[str, DeviceOffer],
    now: float,
) -> Placement:
    found = filter_slots(request, cluster, offers)
    scores = [score(request, slot, predictor) for slot in found.slots]
    own = [each for each in scores if not each.slot.added]
    # With no room anywhere, Slurm takes the first slot that frees. That needs no steering, so its wait is no risk.
    first_to_free = None if any(each.slot.has_room for each in own) else min(own, key=_wait, default=None)
    cheapest_own = min((each.billing for each in own), default=0.0)

    def cost(each: Score) -> float:
        return each.running_cost + (each.slot.wait if each is first_to_free else each.slot.wait_at_most)

    def rank(each: Score) -> tuple[bool, bool, float, int, int, str]:
        host = each.slot.host
        # Between equals, follow the site's node weights, and keep empty nodes for large jobs.
        ties = host.node.weight, host.free.cores, host.node.name
        return each.too_harmful, not _is_trial(request, each), round(cost(each), 6), *ties

    eligible = []
    for each in scores:
        if each is not first_to_free and (reason := _why_not(request, each, policy, cheapest_own)):
            found.rejected[reason].append(each.slot.host.node.name)
        else:
            eligible.append(each)
    ranked = heapq.nsmallest(1 + _RUNNERS_UP, eligible, key=rank)
    best = ranked[0] if ranked else None

    outcome, why, avoid = _verdict(request, cluster, found, best, best is first_to_free)
    decision = Decision(
        job=request.job.name,
        user=request.job.user,
        time=now,
        app=request.app,
        outcome=outcome,
        why=why,
        chosen=best and _option(best, cost(best), None),
        runners_up=tuple(_option(each, cost(each), _why_lost(request, each, ranked[0])) for each in ranked[1:]),
        rejected=tuple(
            Rejection(reason=reason, count=len(nodes), nodes=tuple(sorted(nodes)[:_NODES_NAMED]))
            for reason, nodes in sorted(found.rejected.items())
        ),
    )
    return Placement(decision, best, avoid)


def _wait(each: Score) -> tuple[float, float, str]:
    return each.slot.wait, each.running_cost, each.slot.host.node.name


def _is_trial(request: Request, each: Score) -> bool:
    return request.tried is not None and each.slot.device not in request.tried and each.slot.has_room


def _why_not(request: Request, each: Score, policy: Policy, cheapest_own: float) -> str | None:
    if each.slot.wait_at_most > policy.patience_seconds:
        return "it is full, and may stay so for longer than a job is made to wait"
    if not each.slot.added:
        return None
    limit = request.job.time_limit
    if limit and each.seconds * (_TIME_LIMIT_MARGIN if _is_trial(request, each) else 1) > limit:
        return "the job's time limit may not be enough there"
    if not request.listed and each.billing > cheapest_own:
        return "it would be billed more there, and it has no device list"
    return None


def _verdict(
    request: Request, cluster: Cluster, found: Filtered, best: Score | None, is_first_to_free: bool
) -> tuple[Outcome, str, frozenset[str]]:
    if best is None:
        return "left", "no node suits it now, so Slurm chooses", frozenset()
    if is_first_to_free:
        outcome: Outcome = "steered" if found.forbidden else "left"
        return outcome, "no node has room, and the first slot to free up will do", frozenset(found.forbidden)
    slot = best.slot
    if _is_trial(request, best):
        why = f"its list names {slot.device}, which this app has not tried yet"
    elif best.too_harmful:
        why = "every slot slows a neighbour past its node's max_slowdown, and this one costs least"
    elif slot.has_room:
        why = "it costs least in the job's own time, harm to neighbours and unfairness"
    else:
        why = "it costs least, even with the wait for it to free up"
    if slot.added:
        return "moved", why, slot.partition.nodes - {slot.host.node.name}
    return "steered", why, cluster.nodes_of(request.job.partitions) - {slot.host.node.name} - found.unmanaged


def _why_lost(request: Request, each: Score, best: Score) -> str:
    if each.too_harmful and not best.too_harmful:
        return "it would slow a neighbour past the node's max_slowdown"
    if _is_trial(request, best) and not _is_trial(request, each):
        return "a trial of a new device was due"
    gaps = {
        "a longer wait": each.slot.wait_at_most - best.slot.wait,
        "slower there": each.seconds - best.seconds,
        "more harm to neighbours": each.harm - best.harm,
    }
    reason = max(gaps, key=gaps.__getitem__)
    if gaps[reason] > 1e-6:
        return reason
    if each.slot.added and not best.slot.added:
        return "too small a gain for a move"
    return "better kept for another job" if each.total > best.total + 1e-6 else "no better"


def _option(each: Score, cost: float, lost_because: str | None) -> Option:
    estimate = each.estimate
    return Option(
        node=each.slot.host.node.name,
        device=each.slot.device,
        partition=each.slot.partition.name,
        wait_seconds=each.slot.wait,
        seconds=estimate.value if estimate else None,
        low=estimate.low if estimate else None,
        high=estimate.high if estimate else None,
        slowdown=each.slowdown,
        neighbour_slowdown=each.neighbour_slowdown,
        billing=each.billing if estimate else None,
        cost=cost,
        lost_because=lost_because,
    )
