"""What is to be done with one job, and the account of it that `explain` prints."""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from slurm_hetero.model.decision import Decision, Option, Outcome, Rejection
from slurm_hetero.model.device import kind_of
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Rejected
from slurm_hetero.place.options import Options, rank
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score
from slurm_hetero.place.sharing import sharing

_RUNNERS_UP = 5
_NODES_NAMED = 8


class Step(Enum):
    START = auto()  # on these nodes, now
    PASS = auto()  # wait on this node, and leave other slots to later jobs, which Slurm's backfill starts
    STOP = auto()  # wait on this node, and keep later jobs from a slot that frees until it has been matched
    LEAVE = auto()  # to Slurm, among these nodes if there are any


@dataclass(frozen=True, slots=True)
class Placement:
    options: Options
    step: Step
    why: str
    best: Score | None = None
    nodes: frozenset[str] = frozenset()
    far_back: bool = False  # there is no room for it, and other jobs have the next slots
    slots: tuple[Score, ...] = ()  # one of each pool that it is to start in, for Slurm's limits to be checked

    @property
    def is_move(self) -> bool:
        return self.step is Step.START and self.best is not None and self.best.pool.added is not None

    @property
    def outcome(self) -> Outcome:
        return "moved" if self.is_move else "steered" if self.nodes else "left"

    def decision(self, cluster: Cluster) -> Decision:
        request, best = self.options.request, self.best
        others = sorted((each for each in (*self.options.rooms, *self.options.waits) if each is not best), key=rank)
        others = [each for each in others if self.step is not Step.START or each.host.node.name not in self.nodes]

        def shown(each: Score, lost_because: str | None = None) -> Option:
            return option_of(_as_its_owner_may_see(each, request, cluster), lost_because, cluster.now)

        user = request.job.user
        return Decision(
            job=request.job.id,
            user=user,
            time=cluster.now,
            app=request.app,
            learned_from=cluster.forecast.knowledge.for_showing(request.app, user).runs_by_source(request.app, user),
            outcome=self.outcome,
            why=self.why
            + (f". No other device is left, though {yielded}" if (yielded := self.options.yielded) else ""),
            chosen=best and shown(best),
            runners_up=tuple(shown(each, _why_lost(each, best)) for each in others[:_RUNNERS_UP]) if best else (),
            rejected=_rejections(self.options, cluster),
            screened=True,
        )


def leave(options: Options, cluster: Cluster, why: str, best: Score | None = None) -> Placement:
    """Even a job that Slurm places is kept off the nodes that it must not use."""
    own = [pool.positions for pool in options.filtered.pools if not pool.added]
    allowed = np.concatenate(own).tolist() if own and options.filtered.has_forbidden else []
    return Placement(options, Step.LEAVE, why, best, frozenset(cluster.hosts[each].node.name for each in allowed))


def _rejections(options: Options, cluster: Cluster) -> tuple[Rejection, ...]:
    counts: dict[str, int] = defaultdict(int)
    named: dict[str, list[str]] = defaultdict(list)
    rejected = [*options.filtered.rejected, *options.rejected]
    for pool, supply in options.supplies.items():
        full = supply.full
        if pool.added:
            rejected.append(Rejected(f"no {kind_of(pool.device)} is free there now", full))
            continue
        for each in (each for each in options.waits if each.pool is pool):
            full = full[full != cluster.positions[each.host.node.name]]
        rejected.append(Rejected("it is full", full))
    for reason, positions in (each for each in rejected if len(each.positions)):
        counts[reason] += len(positions)
        named[reason] += [cluster.hosts[position].node.name for position in positions[:_NODES_NAMED].tolist()]
    return tuple(
        Rejection(reason=reason, count=count, nodes=tuple(sorted(named[reason])[:_NODES_NAMED]))
        for reason, count in sorted(counts.items())
    )


def _why_lost(each: Score, best: Score) -> str:
    if each.fault and not best.fault:
        return each.fault
    if best.trial and not each.trial:
        return "a trial of another device was due"
    if each.cost < best.cost - 1e-6:
        return "better kept for another job"
    gaps = {
        "a longer wait": (each.cost - each.running_cost) - (best.cost - best.running_cost),
        "slower there": each.seconds - best.seconds,
        "more likely to be lost there": each.loss - best.loss,
        "more harm to neighbours": each.harm - best.harm,
    }
    reason = max(gaps, key=gaps.__getitem__)
    if gaps[reason] > 1e-6:
        return reason
    if each.host.policy.objective != "time" and each.own > best.own + 1e-6:
        return "it is billed more there" if each.host.policy.objective == "billing" else "it takes more energy there"
    if each.pool.added and not best.pool.added:
        return "too small a gain for a move"
    return "better kept for another job" if each.cost > best.cost + 1e-6 else "no better"


def _as_its_owner_may_see(each: Score, request: Request, cluster: Cluster) -> Score:
    """With no time or slowdown that rests on a few other users' runs of a shared app."""
    shown, app, job = cluster.forecast.knowledge.shown, request.app, request.job
    if shown.has_others(app, job.user):
        estimate = shown.predictor.job_seconds(job.with_needs(each.pool.needs), app, each.device)
        each = each._replace(solo=each.solo._replace(estimate=estimate, likely=estimate.value if estimate else 0.0))
    if not shown.allows_slowdowns(app, each.device, job.user):
        unknown = sharing(Request(job), cluster, each.host, each.opening._replace(start=None), each.device, 1.0)
        each = each._replace(
            slowdown=unknown.slowdown, reach=unknown.reach, neighbour_slowdown=unknown.neighbour_slowdown
        )
    return each


def _wait_by_limits(each: Score, now: float) -> float | None:
    """As anyone could work it out from squeue."""
    staying = {id(stay.occupant) for stay in each.opening.neighbours}
    ends = [job.start + (job.time_limit or math.inf) for job in each.host.occupants if id(job) not in staying]
    return max(0.0, max(ends) - now) if ends and math.isfinite(max(ends)) else None


def option_of(each: Score, lost_because: str | None = None, now: float = 0.0) -> Option:
    low = high = None
    if estimate := each.solo.estimate:
        reach = math.hypot(math.log(estimate.high / estimate.value), each.reach)
        low, high = each.seconds * math.exp(-reach), each.seconds * math.exp(reach)
    return Option(
        node=each.host.node.name,
        device=each.device,
        partition=each.pool.partition.name,
        wait_seconds=each.wait,
        wait_at_most_seconds=0.0 if each.has_room else _wait_by_limits(each, now),
        seconds=each.seconds if estimate else None,
        low=low,
        high=high,
        slowdown=each.slowdown,
        neighbour_slowdown=each.neighbour_slowdown,
        billing=each.billing if estimate else None,
        cost=each.cost,
        lost_because=lost_because,
        slowdown_doubt=round(each.reach, 3),
    )
