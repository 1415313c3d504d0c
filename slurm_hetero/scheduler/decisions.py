"""The record of a decision that `explain` prints. A waiting job is decided at every pass, so only a change is news."""

from typing import Literal

from slurm_hetero.model.decision import Decision, Outcome
from slurm_hetero.model.job import Job
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.placement import Placement
from slurm_hetero.scheduler.instructions import CountFailOpen, RecordDecision
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.tracked import TrackedJob

Failure = Literal["no_state", "refused", "fault"]
_WHY: dict[Failure, str] = {
    "no_state": "the service could not read the cluster's state, so Slurm chooses",
    "refused": "Slurm refused the change, so it chooses by itself",
    "fault": "the service met a fault of its own while it weighed this job, so Slurm chooses",
}


def with_no_slot(job: Job, now: float, why: str, outcome: Outcome = "left") -> Decision:
    return Decision(job=job.id, user=job.user, time=now, outcome=outcome, why=why)


def news_in(tracked: TrackedJob, placement: Placement, cluster: Cluster) -> Decision | None:
    """None if the job's last decision says the same. Writing one out is a tenth of the work of a pass."""
    best = placement.best
    gist = _gist(placement.outcome, placement.why, best and (best.host.node.name, best.device))
    return None if tracked.decision == gist else placement.decision(cluster)


def record(outbox: Outbox, tracked: TrackedJob, decision: Decision | None) -> bool:
    """Returns whether it was news."""
    if decision is None:
        return False
    chosen = decision.chosen
    gist = _gist(decision.outcome, decision.why, (chosen.node, chosen.device) if chosen else None)
    if is_news := tracked.decision != gist:
        tracked.decision, tracked.submission.is_decided = gist, True
        if (mark := tracked.job.mark) and tracked.job.was_rescued:
            decision = decision.model_copy(update={"rescued_from": mark.rescued_from, "rescued_for": mark.rescued_for})
        if tracked.kept_off:
            decision = decision.model_copy(update={"kept_off": tracked.kept_off})
        outbox.put(RecordDecision(decision))
    return is_news


def record_failure(outbox: Outbox, tracked: TrackedJob, failure: Failure) -> None:
    if record(outbox, tracked, with_no_slot(tracked.job, outbox.now, _WHY[failure], "failed_open")):
        outbox.put(CountFailOpen(failure))


def _gist(outcome: Outcome, why: str, slot: tuple[str, str] | None) -> int:
    return hash((outcome, why, None if outcome == "left" else slot))
