"""What the jobs that wait for Slurm need, which placement must leave to them."""

from dataclasses import dataclass, field

from slurm_hetero.model.job import Job
from slurm_hetero.predict.features import Array


@dataclass(slots=True)
class Backlog:
    # The first few jobs of each list of partitions that wait for Slurm to start them, in its order.
    waiting: list[Job] = field(default_factory=list)
    planned: tuple[int, ...] = ()  # the positions that Slurm's backfill keeps for some of them, or that run an epilog
    backfill_interval: float = 0.0  # the longest that a job which is made to wait holds up a later one
    whole_nodes: dict[str, int] = field(default_factory=dict)  # by partition: the most that a recent job took
    waits: dict[tuple[str, ...], float] = field(default_factory=dict)  # for `usual_wait` to remember
    confined: Array | None = None  # by position: the waiting jobs that have no choice of device, as they fall to it
    needed: frozenset[int] = frozenset()  # those that no job may wait on, since another needs what is free there
    no_waiting: frozenset[str] = frozenset()  # the partitions in which a wait would hold up another job
