"""Explains a job to its owner, from the service's decision and from what Slurm shows."""

import contextlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.client.waiting import reason_words, start_words
from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.holdout import HELD_OUT
from slurm_hetero.model.job import Blocker, Job, State
from slurm_hetero.model.text import counted
from slurm_hetero.place.steering import is_gated
from slurm_hetero.scheduler.phases import Phase, phase_of
from slurm_hetero.slurm.client import Slurm, check_job_id
from slurm_hetero.slurm.words import host_list

_TASKS_TRIED = 3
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
    reason: str | None = None  # in Slurm's word: why it waits, or was refused
    expected_start: int | None = None  # by Slurm's plan


def explain_job(name: str, url: str, environment: Mapping[str, str] | None = None) -> Explanation:
    check_job_id(name)
    slurm, service = Slurm(environment), ServiceClient(url, environment)
    job = slurm.job(name)
    # An array's own id is also the id of its last task.
    is_array = job is not None and job.tasks is not None and name == str(job.submission)
    asked, tasks = job.id if job and "_" in job.id and not is_array else name, slurm.tasks(name) if is_array else []
    if job and job.mark and job.mark.to and not (job.batch or job.pending):  # it was placed before it had an id
        job = replace(job, unsteerable=None)
    if job and (job.mark is None or job.unsteerable):
        with contextlib.suppress(HeteroError):  # Slurm alone can explain such a job
            if (decision := _decision(service, asked, job)) and decision.outcome == "shadow":
                return _explanation(name, job, decision, tasks)
        return _explanation(name, job, None, tasks)
    decision = _decision(service, asked, job)
    if decision is None and "_" in asked:  # most tasks are placed together with their array
        decision = _decision(service, asked.partition("_")[0], job)
    if decision is None and name.isdecimal() and int(name) < 2**32:  # perhaps each task was placed by itself
        some = (tasks if job else service.tasks(int(name), 0).tasks)[:_TASKS_TRIED]
        decision = next(filter(None, (_decision(service, each.id, job) for each in some if each.id)), None)
    if job is None and decision is None:
        raise HeteroError(f"neither Slurm nor the service knows a job {name} of yours. Check the id")
    return _explanation(name, job, decision, tasks)


def _decision(service: ServiceClient, name: str, job: Job | None) -> Decision | None:
    decision = service.decision(name)
    return decision if decision and (job is None or job.predates(decision.time)) else None


def _explanation(name: str, job: Job | None, decision: Decision | None, tasks: Sequence[Job] = ()) -> Explanation:
    """For an array, `job` is its own record, and `tasks` are all of them."""
    started, now = [each for each in tasks or filter(None, [job]) if not each.pending], time.time()
    nodes = tuple(dict.fromkeys(node for each in started for node in each.nodes))
    if decision and "_" in decision.job and "_" not in name and (tasks or not job):
        subject = f"Array {name} was placed task by task. Task {decision.job}"
        job = next((each for each in tasks if each.id == decision.job), None)
    else:
        subject = f"{'Array' if tasks else 'Job'} {name}"
    said = [f"{subject} {_what_happened(job, decision)}."]
    if job and job.mark and job.mark.barred:
        why = "; ".join(decision.kept_off if decision else ()) or "it would probably be lost there"
        said.append(f"It {'is' if job.pending else 'was'} kept off {host_list(sorted(job.mark.barred))}: {why}.")
    elif decision and decision.kept_off and not job:
        said.append(f"It was kept off some nodes: {'; '.join(decision.kept_off)}.")
    rescue = job.mark if job and job.was_rescued else decision
    if rescue and rescue.rescued_from and rescue.rescued_for:
        said.append(f"It was requeued once, since {rescue.rescued_from} failed it: {rescue.rescued_for.words}.")
    if nodes:
        verbs = ("Its tasks ran", "Its tasks run") if tasks else ("It ran", "It runs")
        said.append(f"{verbs[not all(each.finished for each in started)]} on {host_list(nodes)}.")
    waiting = [each for each in tasks or filter(None, [job]) if each.pending]
    first = min(waiting, key=lambda each: each.expected_start(now) or math.inf, default=job)
    reason, start = (first.reason, first.expected_start(now)) if first else (None, None)
    if waiting and tasks:
        said.append(f"Still waiting: {counted(sum(each.tasks.count for each in waiting if each.tasks), 'task')}.")
    if reason and (waiting or (job and job.was_refused)):
        said.append(f"Slurm's reason is {reason_words(reason)}.")
    said += [start_words(reason, start, now, is_next=bool(started))] if waiting else []
    summary = " ".join(filter(None, said))
    return Explanation(job=name, summary=summary, nodes=nodes, decision=decision, reason=reason, expected_start=start)


def _what_happened(job: Job | None, decision: Decision | None) -> str:
    now = time.time()
    phase = phase_of(job, now) if job else None
    if job and job.was_refused:
        return "was refused by Slurm"
    if decision and decision.outcome == "shadow":
        slot = f" to {decision.chosen.device} on {decision.chosen.node}" if decision.chosen else ""
        return f"was only weighed, in shadow mode{slot and ', and would have gone' + slot}: {decision.why}"
    if job and job.mark is None and "+" not in job.id:
        return "was not submitted with --hetero-auto, so it is left to Slurm"
    if job and job.unsteerable:
        return f"is left to Slurm: {job.unsteerable}"
    if decision and decision.why == HELD_OUT:
        return f"{'is' if job and job.pending else 'was'} left to Slurm, within its owner's limits: {HELD_OUT}"
    if decision and decision.outcome == "not_rescued":
        return f"was not run again: {decision.why}"
    if job and job.mark and job.mark.barred and phase is Phase.SPENT:
        return "waits for a node that is safe for it, and Slurm chooses among them"
    if phase is Phase.SPENT:
        return "is left to Slurm: its steering has expired or was released"
    if job and phase is Phase.BLOCKED:
        return _while_blocked(job, now)
    if decision is None:
        if job and job.user != os.geteuid():
            return "has no decision that you may see"
        return "is not placed yet" if job and job.pending else "has no decision: it started without one"
    if (
        decision.outcome in ("steered", "moved")
        and decision.chosen
        and not (job and job.tasks and "_" not in decision.job)
    ):
        return f"was {decision.outcome} to {decision.chosen.device} on {decision.chosen.node}: {decision.why}"
    if decision.outcome == "steered":
        return f"was steered: {decision.why}"
    if decision.kept_off or (job and job.mark and job.mark.barred):
        return f"{'is' if job and job.pending else 'was'} free to take any node that is safe for it: {decision.why}"
    return f"was not steered: {decision.why}"


def _while_blocked(job: Job, now: float) -> str:
    """From what Slurm shows now. Its last decision may be long out of date."""
    if job.blocker:
        waits = _WAITS[job.blocker]
    elif job.state is State.STUCK:
        waits = "waits for a node that it may use"
    elif job.depends_on:
        waits = "waits for a dependency that can never be met"
    else:
        waits = "waits for its begin time" if (job.eligible or 0) > now else "is kept from starting by a limit"
    if job.mark and job.mark.to and not (job.edited or job.yields):
        return f"{waits}. Meanwhile it is steered to {host_list(job.mark.to)}, where it should do best"
    if job.yields or (job.mark and job.mark.late_gate and is_gated(job, now)):
        how = "it is kept to a full node" if job.yields else "its begin time is kept a few seconds ahead"
        return f"{waits}. Meanwhile {how}, so that it can be given a device on its list once it is free"
    return f"is not placed yet: it {waits}"
