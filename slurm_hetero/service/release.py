"""Undoes steering with nothing but Slurm, for the timer beside slurmctld and for admins."""

import time

from slurm_hetero.model.job import Job
from slurm_hetero.place import steering
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError


def release_jobs(slurm: Slurm, everything: bool) -> tuple[list[str], dict[str, str]]:
    """The jobs that were released, and for each that could not be, why."""
    released, failures = [], {}
    for job in slurm.pending_jobs():
        try:
            if _release(slurm, job, everything):
                released.append(job.name)
        except SlurmError as error:
            now = slurm.job(job.name)
            if now and steering.release(now, time.time(), everything):  # else it started, or the service was quicker
                failures[job.name] = str(error)
    return released, failures


def _release(slurm: Slurm, job: Job, everything: bool) -> bool:
    update = steering.release(job, time.time(), everything)
    if update:
        slurm.update(job, update)
    return update is not None
