"""What a job would take from its QOS and account limits by starting."""

from typing import NamedTuple

from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Resources

# A refusal that begins so may hold for one job alone.
FOR_ONE_JOB = BY_SUBMIT_RULES, NOT_SUBMITTED = "the site's submit rules", "its owner could not submit it there"


class Allocation(NamedTuple):
    job: Job
    partition: Partition
    request: Resources  # on each node
