"""Takes out of an answer what Slurm would not show its caller. docs/reference/security.md has the rules."""

from slurm_hetero.model.decision import Decision, Option
from slurm_hetero.model.sight import Sight
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.shown import is_shared

_OF_OTHER_JOBS = ("a neighbour", "other jobs", "kept whole")
_HIDDEN = "the reason tells of what the site's PrivateData hides"
_TIMES = ("seconds", "low", "high", "billing")


def screened_decision(decision: Decision, sight: Sight) -> Decision:
    if sight.is_operator:
        return decision
    shared = is_shared(decision.app)
    from_any_runs = shared and not decision.screened

    def option(each: Option | None) -> Option | None:
        return each and _screened_option(each, sight, shared, from_any_runs)

    sees_cluster = sight.nodes and sight.partitions
    rejected = [each for each in decision.rejected if sees_cluster and _may_tell(each.reason, sight)]
    return decision.model_copy(
        update={
            "why": decision.why if _may_tell(decision.why, sight) else _HIDDEN,
            "learned_from": {} if from_any_runs else decision.learned_from,
            "chosen": option(decision.chosen) if sees_cluster or decision.outcome in ("steered", "moved") else None,
            "actual": decision.actual and _screened_option(decision.actual, sight, shared, from_any_runs=shared),
            "runners_up": tuple(map(option, decision.runners_up)) if sees_cluster else (),
            "rejected": tuple(rejected),
            "kept_off": decision.kept_off if sees_cluster else (),
            "saving": decision.saving if sight.jobs and not shared else None,
        }
    )


def _may_tell(reason: str, sight: Sight) -> bool:
    return (
        (sight.jobs or not any(words in reason for words in _OF_OTHER_JOBS))
        and (sight.partitions or "partition" not in reason)
        and (sight.reservations or "reserved before" not in reason)
    )


def _screened_option(option: Option, sight: Sight, shared: bool, from_any_runs: bool) -> Option:
    changes: dict[str, object] = {"slowdown_doubt": None}  # it tells how well a neighbour is known
    if option.wait_seconds:  # it is when another job is predicted to end
        changes["wait_seconds"] = None
    # A cost is made of the app's time by all runs, and of when each neighbour will end.
    if shared or option.wait_seconds or option.neighbour_slowdown is not None or not sight.jobs:
        changes["cost"] = None
    if not sight.jobs:
        changes["wait_at_most_seconds"] = None
    if from_any_runs or not sight.jobs:
        changes["neighbour_slowdown"] = None
    if (from_any_runs or not sight.jobs) and option.slowdown != 1:
        changes["slowdown"] = slowdown = rough(option.slowdown)
        for name in (name for name in _TIMES if getattr(option, name)):
            changes[name] = float(f"{getattr(option, name) * slowdown / option.slowdown:.2g}")
    if from_any_runs:
        changes |= dict.fromkeys(_TIMES)
    if option.lost_because and not _may_tell(option.lost_because, sight):
        changes["lost_because"] = "more harm to neighbours"
    return option.model_copy(update=changes)


def screened_slowdown(
    predicted: float | None, app: str | None, device: str, user: int, sight: Sight, knowledge: Knowledge
) -> float | None:
    """Of one of the user's jobs, beside its neighbours."""
    if predicted in (None, 1) or sight.is_operator:
        return predicted
    if not knowledge.shown.allows_slowdowns(app, device, user):
        return None
    return predicted if sight.jobs else predicted and rough(predicted)


def rough(slowdown: float) -> float:
    """So that it is no fingerprint of a neighbour."""
    return max(0.1, round(slowdown, 1))
