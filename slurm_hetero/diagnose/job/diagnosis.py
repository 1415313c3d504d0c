"""Asks the service about a job, and puts the topics' remarks together."""

from collections.abc import Callable
from typing import Any

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.diagnose.job import bounds, devices, neighbours, numa, threads, traffic, usage
from slurm_hetero.diagnose.job.array import ArrayOutcome, outcome_of
from slurm_hetero.diagnose.job.cause import (
    Cause,
    as_its_log_shows,
    cause_of,
    for_sizing,
    has_failed,
    may_hide_a_crash,
)
from slurm_hetero.diagnose.job.devices import DeviceRow
from slurm_hetero.diagnose.job.log import logs_of
from slurm_hetero.diagnose.job.lookup import Array, look_up
from slurm_hetero.diagnose.job.usage import UsageRow
from slurm_hetero.diagnose.roofline import Roofline
from slurm_hetero.diagnose.units import duration
from slurm_hetero.diagnose.verdict import Remark, Topic, Unmeasured, Verdict, verdict_of
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.ending import COMPLETED, NOT_LAUNCHED, OUT_OF_MEMORY, TIMEOUT, Ending
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.failure import CANNOT_RUN
from slurm_hetero.model.sample import Timeline
from slurm_hetero.model.text import printable

_NO_VERDICT: dict[str, Any] = {"findings": (), "notes": (), "not_measured": (), "roofline": None, "devices": ()}
_NEVER_STARTED = {"CANCELLED": "it was cancelled while it waited", "DEADLINE": "it could not have met its --deadline"}
_UNSEEN = "No agent has readings of it: it is too short or too new, or its node's agent was down."
_ENDINGS = {
    COMPLETED: "It completed.",
    TIMEOUT: "It ran into its time limit.",
    OUT_OF_MEMORY: "It ran out of memory.",
    "CANCELLED": "It was cancelled.",
    "PREEMPTED": "It was preempted.",
    "NODE_FAIL": "Its node failed.",
}


class JobDiagnosis(Verdict):
    job: str
    summary: str
    roofline: Roofline | None
    devices: tuple[DeviceRow, ...]
    ending: Ending | None = None
    usage: tuple[UsageRow, ...] = ()
    timeline: Timeline | None = None
    cause: Cause | None = None
    array: ArrayOutcome | None = None


def diagnose_named(name: str, url: str) -> JobDiagnosis:
    found = look_up(name, service := ServiceClient(url))
    if isinstance(found, Array):
        return diagnose_array(name, found, service.job_file)
    if isinstance(found, JobFile):
        return diagnose_job(name, found)
    refusal = f"Slurm refused it ({printable(found.reason)})" if found.reason else "Slurm refused it"
    why = _NEVER_STARTED.get(found.ending.state if found.ending else "", refusal)
    return JobDiagnosis(job=name, summary=f"Job {name} never started: {why}.", ending=found.ending, **_NO_VERDICT)


def diagnose_job(name: str, file: JobFile) -> JobDiagnosis:
    logs = logs_of(file.facts) if has_failed(file.facts) or may_hide_a_crash(file.facts) else []
    job, table = as_its_log_shows(file.facts, logs), devices.rows(file)
    cause = cause_of(job, logs) if has_failed(job) else None
    roofline, bound = bounds.place(job, file.traits)
    remarks: list[Remark]
    if job.readings and job.sharing:
        remarks = [*neighbours.remarks(job), bound, *numa.remarks(job), *threads.remarks(job), *traffic.remarks(job)]
    else:
        topics: list[Topic] = ["neighbours", "roofline", "numa", "threads"]
        topics += ["gpu-traffic"] if kind_of(job.device) == "gpu" else []
        remarks = [Unmeasured(topic=topic, reason=_UNSEEN) for topic in topics]
    verdict = verdict_of([*remarks, *devices.remarks(file, table)])
    if cause and cause.kind not in ("time-limit", "cluster"):  # the readings of a crash say nothing of its speed
        verdict = verdict.model_copy(update={"findings": ()})
    return JobDiagnosis(
        job=name,
        summary=_summary(name, job),
        cause=cause,
        roofline=roofline,
        devices=table,
        ending=job.ending,
        usage=tuple(usage.rows(file.model_copy(update={"facts": for_sizing(job, cause.kind if cause else None)}))),
        timeline=job.timeline,
        **dict(verdict),
    )


def diagnose_array(name: str, array: Array, file_of: Callable[[str], JobFile | None]) -> JobDiagnosis:
    outcome, ended = outcome_of(array)
    longest = file_of(outcome.longest) if outcome.longest else None  # only its file tells of slower models
    files = [longest if longest and each.id == outcome.longest else JobFile(facts=each) for each in ended]
    is_over = not (outcome.running or outcome.pending)
    worst = outcome.causes[0].ending if outcome.causes else Ending("CANCELLED" if outcome.cancelled else COMPLETED)
    return JobDiagnosis(
        job=name,
        summary=_array_summary(name, array, outcome),
        array=outcome,
        ending=worst if is_over else None,
        usage=tuple(usage.rows_for_all(files, is_over and array.is_whole and not outcome.cancelled)),
        **_NO_VERDICT,
    )


def _array_summary(name: str, array: Array, outcome: ArrayOutcome) -> str:
    app = next((f" ({each.app})" for each in array.started.values() if each.app), "")
    states = ("completed", "failed", "cancelled", "running", "pending")
    counts = {state: count for state in states if (count := getattr(outcome, state))}
    summary = f"Array {name}{app}: {', '.join(f'{count} {state}' for state, count in counts.items())}"
    if outcome.again:
        are_last = not (outcome.running or outcome.pending)
        those = "it" if outcome.failed + outcome.cancelled == 1 else "those"
        which = those if are_last else f"the {' and '.join(each for each in states[1:3] if each in counts)} ones"
        summary += f"; run {which} again with {' and then with '.join(outcome.again)}"
    return summary + ("" if array.is_whole else " (others never started, and Slurm no longer says which)")


def _summary(name: str, job: JobFacts) -> str:
    app, ran = f" ({job.app})" if job.app else "", "has run" if job.running else "ran"
    length = duration(job.seconds) if job.seconds else "under a second"
    summary = f"Job {name}{app} {ran} for {length} on {job.device} on {job.node}."
    if job.ending and job.ending.state == COMPLETED and job.failure:
        summary += " Its work crashed, though its script then ended well."
    elif job.ending:
        summary += f" {_ENDINGS.get(job.ending.state) or _failure(job.ending)}"
        if job.ending.state == TIMEOUT and job.seconds_left:
            summary += f" By its output, it needed {duration(job.seconds_left)} more."
    if job.failure in CANNOT_RUN:
        summary += f" The cause: {job.failure.words}."
    if job.allocation.nodes > 1:
        summary += f" The readings are from that one of its {job.allocation.nodes} nodes."
    return summary + (" While it runs, readings cover only its last few seconds." if job.running else "")


def _failure(ending: Ending) -> str:
    if ending.signal == NOT_LAUNCHED:
        return "It failed to launch."
    if ending.signal:
        return f"It was {ending}."
    return f"It failed with {ending}." if ending.exit_code else f"It ended as {ending.state}."
