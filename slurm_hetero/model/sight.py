"""What Slurm shows one caller, and so what slurm-hetero may."""

from typing import NamedTuple


class Sight(NamedTuple):
    """By default, nothing but the caller's own."""

    jobs: bool = False  # other users' jobs, and what they use
    nodes: bool = False
    partitions: bool = False
    reservations: bool = False
    accounts: bool = False  # and who is in them
    is_operator: bool = False  # or more. Only these see into other users' jobs and apps, whatever PrivateData says.


OPERATORS = Sight(jobs=True, nodes=True, partitions=True, reservations=True, accounts=True, is_operator=True)
