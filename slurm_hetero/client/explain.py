"""Explains a job to its owner, from the service's decision and from what Slurm shows."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Blocker, Job
from slurm_hetero.place.steering import is_gated
from slurm_hetero.scheduler.phases import Phase, phase_of
from slurm_hetero.slurm.client import JOB_ID, Slurm
from slurm_hetero.slurm.words import host_list

_WAITS = {
    Blocker.HOLD: "is held",
    Blocker.DEPENDENCY: "waits for a dependency",
    Blocker.THROTTLE: "waits for its array's throttle",
}


class Explanation(Message):
    job: str
    summary: str
    nodes: tuple[str, ...]  # where it runs or ran, while Slurm still knows
    decision: Decision | None


def explain_job(name: str, url: str, environment: Mapping[str, str] | None = None) -> Explanation:
    if not JOB_ID.fullmatch(name):
        raise HeteroError(f"{name!r} is not a job id. Give one such as 1234, or 1234_7 for an array's task")
    job = Slurm(environment).job(name)
    # An array's own id is also the id of its last task.
    asked = job.id if job and "_" in job.id and name != str(job.submission) else name
    service = ServiceClient(url, environment)
    if (
        job and job.mark and job.mark.to and not job.batch and not job.pending
    ):  # its node was chosen before it had an id
        job = replace(job, unsteerable=None)
    if job and (job.mark is None or job.unsteerable):
        with contextlib.suppress(HeteroError):  # Slurm alone can explain such a job
            if (decision := _decision(service, asked, job)) and decision.outcome == "shadow":
                return _explanation(name, job, decision)
        return _explanation(name, job, None)
    decision = _decision(service, asked, job)
    if decision is None and "_" in asked:  # most tasks are placed together with their array
        decision = _decision(service, asked.partition("_")[0], job)
    if job is None and decision is None:
        raise HeteroError(f"neither Slurm nor the service knows a job {name} of yours. Check the id")
    return _explanation(name, job, decision)


def _decision(service: ServiceClient, name: str, job: Job | None) -> Decision | None:
    decision = service.decision(name)
    return decision if decision and (job is None or job.predates(decision.time)) else None


def _explanation(name: str, job: Job | None, decision: Decision | None) -> Explanation:
    nodes = job.nodes if job and not job.pending else ()
    summary = f"Job {name} {_what_happened(job, decision)}."
    rescue = job.mark if job and job.was_rescued else decision
    if rescue and rescue.rescued_from and rescue.rescued_for:
        summary += f" It was requeued once, since {rescue.rescued_from} failed it: {rescue.rescued_for.words}."
    if job and nodes:
        summary += f" It {'ran' if job.finished else 'runs'} on {host_list(nodes)}."
    return Explanation(job=name, summary=summary, nodes=nodes, decision=decision)


def _what_happened(job: Job | None, decision: Decision | None) -> str:
    now = time.time()
    phase = phase_of(job, now) if job else None
    if decision and decision.outcome == "shadow":
        slot = f" to {decision.chosen.device} on {decision.chosen.node}" if decision.chosen else ""
        return f"was only weighed, in shadow mode{slot and ', and would have gone' + slot}: {decision.why}"
    if job and job.mark is None and "+" not in job.id:
        return "was not submitted with --hetero-auto, so it is left to Slurm"
    if job and job.unsteerable:
        return f"is left to Slurm: {job.unsteerable}"
    if decision and decision.outcome == "not_rescued":
        return f"was not run again: {decision.why}"
    if phase is Phase.SPENT:
        return "is left to Slurm: its steering has expired or was released"
    if job and phase is Phase.BLOCKED:
        return _while_blocked(job, now)
    if decision is None:
        return (
            "is not placed yet" if job and job.pending else "has no decision that you may see: it started without one"
        )
    if (
        decision.outcome in ("steered", "moved")
        and decision.chosen
        and not (job and job.tasks and "_" not in decision.job)
    ):
        return f"was {decision.outcome} to {decision.chosen.device} on {decision.chosen.node}: {decision.why}"
    if decision.outcome == "steered":
        return f"was steered: {decision.why}"
    return f"was not steered: {decision.why}"


def _while_blocked(job: Job, now: float) -> str:
    """From what Slurm shows now. Its last decision may be long out of date."""
    if job.blocker:
        waits = _WAITS[job.blocker]
    elif job.depends_on:
        waits = "waits for a dependency that can never be met"
    else:
        waits = "waits for its begin time" if (job.eligible or 0) > now else "is kept from starting by a limit"
    if job.mark and job.mark.to and not (job.edited or job.yields):
        return f"{waits}. Meanwhile it is steered to {host_list(job.mark.to)}, where it should do best"
    if job.yields or (job.mark and job.mark.late_gate and is_gated(job, now)):
        how = "it is kept to a full node" if job.yields else "its begin time is kept a few seconds ahead"
        return f"{waits}. Meanwhile {how}, so that it can be given a device on its list once it is free"
    if job.mark and job.mark.barred:
        waits += f". It is kept off {host_list(job.mark.barred)}, where it would probably be lost"
    return f"is not placed yet: it {waits}"
