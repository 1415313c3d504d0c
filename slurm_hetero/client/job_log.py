"""Finds a job's log from its id. The caller reads it, with its own rights."""

from pathlib import Path

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.client import Slurm, check_job_id


def log_paths(name: str, url: str) -> tuple[Path, ...]:
    """The job's output file, and then its error file if that is another. They need not exist.

    Once Slurm has forgotten the job, the service still has their names.
    """
    check_job_id(name)
    if job := Slurm().job(name):
        if job.tasks and name == str(job.submission):
            raise HeteroError(
                f"job {name} is an array. Give one of its tasks, such as {name}_{job.tasks.indexes[0][0]}"
            )
        if not job.batch:
            raise HeteroError(f"job {name} came from srun or salloc, so it printed to a terminal and has no log")
        if not job.logs:
            raise HeteroError(f"job {name} has not started, so it has no log")
        return tuple(map(Path, job.logs))
    if (file := ServiceClient(url).job_file(name)) is None:
        raise HeteroError(f"neither Slurm nor the service knows a job {name} of yours. Check the id")
    if (task := file.facts.id or "").startswith(f"{name}_"):
        raise HeteroError(f"job {name} is an array. Give one of its tasks, such as {task}")
    if not (logs := file.facts.submitted.logs):
        raise HeteroError(f"Slurm has forgotten job {name}, and the service knows of no log of it")
    return tuple(map(Path, logs))
