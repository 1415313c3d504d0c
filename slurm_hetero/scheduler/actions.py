"""What a pass decides for one job. `sender.py` carries each out."""

from dataclasses import dataclass, field

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Job, Update
from slurm_hetero.place import steering
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score
from slurm_hetero.scheduler.decisions import Failure, with_no_slot
from slurm_hetero.scheduler.tracked import TrackedJob


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """By itself, it is an update that reserves nothing, or only a decision to record."""

    tracked: TrackedJob
    job: Job  # as it was when this was decided
    update: Update | None
    decision: Decision | None  # None if the last one stands
    slots: tuple[Score, ...]  # one of each pool that it may start in, for Slurm's limits to be checked
    lacks_room: bool = field(default=False, kw_only=True)  # left alone, it could not start now either


@dataclass(frozen=True, slots=True, eq=False)
class Start(Action):
    """The job has room on these nodes, and its slot is reserved."""

    request: Request
    nodes: frozenset[str]
    passes_others: bool  # they are made to wait, so only Slurm's backfill can start it


@dataclass(frozen=True, slots=True, eq=False)
class Move(Start):
    """To the device of its one slot. `request` is the job as it will be there."""

    own_nodes: frozenset[str]  # of the partitions that it leaves


@dataclass(frozen=True, slots=True, eq=False)
class Wait(Action):
    """For a slot on this node. It lets later jobs pass."""

    node: str
    rooms: tuple[tuple[str, int], ...]  # the nodes on which it could start now, and the cores that it would take


@dataclass(frozen=True, slots=True, eq=False)
class PutBack(Action):
    """The job is left to Slurm, with any steering undone and its gate open."""

    failure: Failure | None = None
    stalled_seconds: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Rescue(Action):
    """The job runs. It gets its update, and is then requeued."""


def put_back(tracked: TrackedJob, now: float, why: str | None = None) -> PutBack:
    """Without a reason, its last decision stands."""
    job = tracked.job
    is_changed = steering.is_steered(job) or steering.is_half_moved(job) or steering.is_from_earlier_run(job)
    update = steering.with_gate_opened(job, steering.put_back(job, now) if is_changed else None, now)
    return PutBack(tracked, job, update, with_no_slot(job, now, why) if why else None, ())


def narrowing(
    job: Job, nodes: frozenset[str], cluster: Cluster, until: float | None = None, yields: bool = False
) -> Update | None:
    """None if it is kept to those nodes already, and not about to expire. By default, its patience starts now."""
    now, patience = cluster.now, cluster.policy.patience_seconds
    update = steering.narrow(job, nodes, cluster.managed(job.partitions), until or now + patience, yields)
    return update or (steering.renew(job, until or now + patience, now, patience) if nodes else None)
