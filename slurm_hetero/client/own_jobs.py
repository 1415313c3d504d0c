"""A user's recent jobs, from the service, with their names from Slurm."""

import contextlib
from collections.abc import Sequence

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.own import MOST_JOBS_LISTED, JobList, JobQuery, JobRow
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.job_names import Names, names_in_accounting, names_in_queue


def list_jobs(service: ServiceClient, query: JobQuery, word: str = "") -> JobList:
    """With a `word`, only those that have it in their name or their app's."""
    found = service.own_jobs(query.model_copy(update={"limit": MOST_JOBS_LISTED}) if word else query)
    jobs = [job for job in _named(found.jobs) if word.casefold() in f"{job.name or ''}\n{job.app or ''}".casefold()]

    def entry(job: JobRow) -> object:
        return (query.whole_arrays and job.array) or (job.job, job.start)

    kept = query.within_limit(jobs, entry, lambda job: job.state == "running")
    return JobList(jobs=tuple(kept), more=found.more or len(jobs) > len(kept))


def _named(jobs: Sequence[JobRow]) -> list[JobRow]:
    commands, names = Commands(), Names()
    with contextlib.suppress(SlurmError):  # such as on a host without Slurm, or a cluster without accounting
        names |= names_in_queue(commands) if jobs else {}
        if unnamed := {str(job.array or job.job) for job in jobs if job.start and (job.job, job.start) not in names}:
            names |= names_in_accounting(commands, sorted(unnamed))
    by_id = {job: name for (job, _), name in names.items()}  # for one that never ran, or has begun since the last poll

    def name_of(job: JobRow) -> str | None:
        return names.get((job.job, job.start)) if job.start else by_id.get(job.job)

    return [job.model_copy(update={"name": name_of(job)}) for job in jobs]
