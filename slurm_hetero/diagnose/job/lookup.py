"""Finds what the service and Slurm know of a job or an array. Each may know what the other does not."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import CPU
from slurm_hetero.model.ending import NOT_LAUNCHED
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.failure import failure_of
from slurm_hetero.model.job import Job
from slurm_hetero.model.run import Allocation, Submitted
from slurm_hetero.slurm.client import Slurm, check_job_id

_PATIENCE_SECONDS, _RECENT_SECONDS = 20, 120


class Array(NamedTuple):
    started: dict[int, JobFacts]  # by index
    waiting: set[int]
    dropped: set[int]  # cancelled before they could start
    most_running: int | None = None
    is_whole: bool = True  # or else some tasks never started, and Slurm does not say which


def look_up(name: str, service: ServiceClient) -> JobFile | Array | Job:
    """A bare `Job` has ended without ever starting."""
    check_job_id(name, "--deep before a command")
    try:
        file = service.job_file(name)
    except HeteroError:
        job = Slurm().job(name)
        if not (job and _is_own(job) and job.finished and job.nodes) or (job.tasks and name == str(job.submission)):
            raise
        return JobFile(facts=_as_slurm_shows(job))  # why it failed is still worth telling
    # An array's own id is also that of its last task.
    last_task = file.facts.id if file and (file.facts.id or "").startswith(f"{name}_") else None
    if file and not file.facts.running and not last_task:
        return file
    slurm = Slurm()
    job = slurm.job(name)
    if name.isdecimal() and (_may_be_array(name, job) if job else last_task or not file):
        records = slurm.tasks(name) if job else []
        if array := _array(int(name), records, int(last_task.partition("_")[2]) if last_task else 0, service):
            return array
    if job and job.pending:
        raise HeteroError(f"job {name} has not started. See: slurm-hetero explain {name}")
    if job and not job.nodes and job.finished and _is_own(job):
        return job
    if job and (file or _is_own(job)):
        return _once_heard_of(name, job, file, service)
    if file is None:
        raise HeteroError(f"the service knows no running or finished job {name} of yours. Check the id, or ask again")
    return file


def _may_be_array(name: str, job: Job) -> bool:
    """If an array's waiting tasks are cancelled by their indexes, Slurm shows them as a job that has none."""
    return name == str(job.submission) if job.tasks else job.finished and not job.nodes


def _is_own(job: Job) -> bool:
    return os.geteuid() in (0, job.user)


def _once_heard_of(name: str, job: Job, file: JobFile | None, service: ServiceClient) -> JobFile:
    """The service hears of a start or an end only at its next poll, so this waits a little for one."""
    changed, deadline = (job.end if job.finished else job.start) or 0, time.monotonic() + _PATIENCE_SECONDS
    has_run = not (job.ending and job.ending.signal == NOT_LAUNCHED)  # or else no agent will report on it
    while has_run and time.time() - changed < _RECENT_SECONDS and time.monotonic() < deadline:
        if file and (not file.facts.running or (not job.finished and "cpu_cores" in file.facts.readings)):
            break
        time.sleep(1)
        file = service.job_file(name)
    return file if file and not (job.finished and file.facts.running) else JobFile(facts=_as_slurm_shows(job))


def _array(array: int, records: Sequence[Job], last_index: int, service: ServiceClient) -> Array | None:
    last_index = max([last_index, *(span[-1] for job in records if job.tasks for span in job.tasks.indexes)])
    stored = (each for each in _stored_tasks(array, last_index, service) if _may_belong(each, records))
    started = {int((each.id or "").partition("_")[2]): each for each in stored}
    if not (started or any(map(_is_own, records))):
        return None
    waiting, dropped, most_running = set[int](), set[int](), None
    for job in records:
        assert job.tasks
        indexes = {at for span in job.tasks.indexes for at in span}
        most_running = job.tasks.most_running or most_running
        if job.pending or not job.nodes:
            (waiting if job.pending else dropped).update(indexes)
        elif (index := min(indexes)) not in started or not job.finished or started[index].end != job.end:
            started[index] = _as_slurm_shows(job)
    started = {index: started[index] for index in sorted(started.keys() - waiting - dropped)}
    has_last = any(each.job == array for each in started.values()) or any(job.raw_id == array for job in records)
    return Array(started, waiting, dropped, most_running, has_last)


def _may_belong(task: JobFacts, records: Sequence[Job]) -> bool:
    """Slurm uses an id again once ids wrap or are reset."""
    return not records or records[0].predates(task.end or 0)


def _stored_tasks(array: int, last_index: int, service: ServiceClient) -> Iterator[JobFacts]:
    page = service.tasks(array, 0)
    while page.tasks or page.next <= last_index:
        yield from page.tasks
        page = service.tasks(array, page.next)


def _as_slurm_shows(job: Job) -> JobFacts:
    request, end = job.request, job.end if job.finished else None
    return JobFacts(
        job=job.raw_id,
        id=job.id,
        node=job.home_node or "its node",
        device=request.accelerator.name if request.accelerator else CPU,
        running=not job.finished,
        start=job.start,
        end=end,
        seconds=max(0, (end or time.time()) - job.start) if job.start else 0,
        allocation=Allocation.of(job),
        ending=job.ending,
        failure=failure_of(job, None) if job.finished else None,
        submitted=Submitted.of(job),
    )
