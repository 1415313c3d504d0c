"""What a job would take from its QOS and account limits by starting."""

from typing import NamedTuple

from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Resources

BY_SUBMIT_RULES = "the site's submit rules"  # begins a refusal that may hold for one job alone


class Claim(NamedTuple):
    job: Job
    partition: Partition
    request: Resources  # on each node
