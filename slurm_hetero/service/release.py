"""Undoes steering with nothing but Slurm, for the timer beside slurmctld and for admins."""

import time

from slurm_hetero.place import steering
from slurm_hetero.slurm.client import Slurm


def release_jobs(slurm: Slurm, everything: bool) -> tuple[list[str], dict[str, str]]:
    """The jobs that were released, and for each that could not be, why."""
    now = time.time()
    changes = [(job, update) for job in slurm.pending_jobs() if (update := steering.release(job, now, everything))]
    released, failures = [], {}
    for (job, _), refusal in zip(changes, slurm.update(changes), strict=True):
        if refusal is None:
            released.append(job.name)
        # Otherwise it has started, or the service was quicker.
        elif (shown := slurm.job(job.name)) and steering.release(shown, time.time(), everything):
            failures[job.name] = refusal
    return released, failures
