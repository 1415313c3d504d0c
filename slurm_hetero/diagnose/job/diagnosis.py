"""Asks the service about a job, and puts the topics' remarks together."""

import os
import time

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.diagnose.job import bounds, devices, neighbours, numa, threads, traffic, usage
from slurm_hetero.diagnose.job.devices import DeviceRow
from slurm_hetero.diagnose.job.usage import UsageRow
from slurm_hetero.diagnose.roofline import Roofline
from slurm_hetero.diagnose.units import duration
from slurm_hetero.diagnose.verdict import Remark, Topic, Unmeasured, Verdict, verdict_of
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.ending import COMPLETED, OUT_OF_MEMORY, TIMEOUT, Ending
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.failure import CANNOT_RUN
from slurm_hetero.model.sample import Timeline
from slurm_hetero.slurm.client import JOB_ID, Slurm

_PATIENCE_SECONDS, _RECENT_SECONDS = 20, 120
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


def fetch(name: str, url: str) -> JobFile:
    """The service hears of a start or an end only at its next poll, so this waits a little for one."""
    if not JOB_ID.fullmatch(name):
        raise HeteroError(f"{name!r} is not a job id. Give one such as 1234, or --deep before a command")
    service, deadline = ServiceClient(url), time.monotonic() + _PATIENCE_SECONDS
    file = service.job_file(name)
    if file and not file.facts.running:
        return file
    job = Slurm().job(name)
    if job and (job.pending or not job.nodes):
        fix = f"Give a task that has, such as {job.id}_1" if job.is_whole_array else f"See: slurm-hetero explain {name}"
        raise HeteroError(f"job {name} has not started. {fix}")
    may_see = job and (file or os.geteuid() in (0, job.user))
    changed = (job.end if job.finished else job.start) if job and may_see else None
    while job and time.time() - (changed or 0) < _RECENT_SECONDS and time.monotonic() < deadline:
        if file and (not file.facts.running or (not job.finished and "cpu_cores" in file.facts.readings)):
            break
        time.sleep(1)
        file = service.job_file(name)
    if file is None:
        raise HeteroError(f"the service knows no running or finished job {name} of yours. Check the id, or ask again")
    return file


def diagnose_job(name: str, file: JobFile) -> JobDiagnosis:
    job, table = file.facts, devices.rows(file)
    roofline, bound = bounds.place(job, file.traits)
    remarks: list[Remark]
    if job.readings and job.sharing:
        remarks = [*neighbours.remarks(job), bound, *numa.remarks(job), *threads.remarks(job), *traffic.remarks(job)]
    else:
        topics: list[Topic] = ["neighbours", "roofline", "numa", "threads"]
        topics += ["gpu-traffic"] if kind_of(job.device) == "gpu" else []
        remarks = [Unmeasured(topic=topic, reason=_UNSEEN) for topic in topics]
    verdict = verdict_of([*remarks, *devices.remarks(file, table)])
    return JobDiagnosis(
        job=name,
        summary=_summary(name, job),
        roofline=roofline,
        devices=table,
        ending=job.ending,
        usage=tuple(usage.rows(file)),
        timeline=job.timeline,
        **dict(verdict),
    )


def _summary(name: str, job: JobFacts) -> str:
    app, ran = f" ({job.app})" if job.app else "", "has run" if job.running else "ran"
    summary = f"Job {name}{app} {ran} for {duration(job.seconds)} on {job.device} on {job.node}."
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
    if ending.signal:
        return f"It was {ending}."
    return f"It failed with {ending}." if ending.exit_code else f"It ended as {ending.state}."
