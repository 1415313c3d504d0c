"""Answers `explain --dry-run`, and leaves no trace."""

from dataclasses import replace

from slurm_hetero.model.decision import Decision
from slurm_hetero.naming.script import Reading
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.limits import limits_on
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import request_for
from slurm_hetero.scheduler.admission import Admission, place_of
from slurm_hetero.scheduler.events import DryRunAsked
from slurm_hetero.scheduler.instructions import Steps
from slurm_hetero.scheduler.phases import Phase
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.tracked import Submission, TrackedJob
from slurm_hetero.scheduler.view import View


def dry_run(asked: DryRunAsked, view: View, readiness: Readiness, admission: Admission) -> Steps[Decision | None]:
    """None if nothing can be decided now."""
    job, request = asked.job, None
    draft = TrackedJob(job, Phase.READY, Submission())
    command = view.apps.command_of(job.user, Reading(asked.command, asked.script_kind))
    app = view.apps.named(job.user, job.mark and job.mark.app, command)
    while readiness.can_place and (cluster := view.cluster):
        if request is None:
            request = request_for(job, app, cluster, view.apps.catalogue_devices(app))
            if job.batch:
                request = replace(request, in_shadow=cluster.policy.mode == "shadow")
            else:  # the answer is acted on, and a person waits for it
                request = replace(request, movable=False, until=cluster.now)
        with cluster.scratch():
            placement = Plan((), cluster).place_newcomer(request)
            kept_off = limits_on(request, cluster, filter_nodes(request, cluster)).why_barred
            decision = placement.decision(cluster).model_copy(update={"kept_off": kept_off})
        why = (yield from admission.check_without_trace(draft, placement.slots[0])) if placement.slots else None
        if why is None:
            return decision
        request = replace(request, refused={**request.refused, place_of(placement.slots[0]): why})
    return None
