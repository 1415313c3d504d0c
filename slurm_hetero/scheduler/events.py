"""What a world tells the scheduler. Any event may be lost, late or repeated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from slurm_hetero.model.forgetting import Forgotten
from slurm_hetero.model.holdout import Holdout
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Ageing, Hardware, Node, Pace, Partition, Reservation
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.scheduler.instructions import Question


class Role(Enum):
    STANDBY = auto()  # another replica leads
    LEADER = auto()
    NO_LEASE = auto()  # none is known to lead, so this one may undo steering and open gates, but not steer


@dataclass(frozen=True, slots=True)
class Tick:
    """Time for a short piece of work. Send one after each `Continue`, and a few times a second."""


@dataclass(frozen=True, slots=True)
class QueueRead:
    """A poll of all that Slurm knows. A job or node that has not changed should be the same object as before."""

    asked: float  # just before Slurm was asked
    period: float  # until the next poll
    jobs: Sequence[Job]
    nodes: Mapping[str, Node]
    partitions: Mapping[str, Partition]
    reservations: Sequence[Reservation] = ()
    pace: Pace = Pace()  # noqa: RUF009
    ageing: Ageing = Ageing.FIXED


@dataclass(frozen=True, slots=True)
class ChangesRead:
    """Between polls: the jobs that are new, or have started or ended, and their nodes. With none, Slurm is at rest."""

    asked: float
    jobs: Sequence[Job] = ()
    nodes: Mapping[str, Node] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class JobsSubmitted:
    """The pending jobs of users whose sbatch has sent a nudge."""

    asked: float
    jobs: Sequence[Job]


@dataclass(frozen=True, slots=True)
class SamplesRead:
    """Of some of the nodes. None for one that has no fresh sample."""

    samples: Mapping[str, NodeSample | None]


@dataclass(frozen=True, slots=True)
class PoliciesRead:
    """Of every node. None for one that has no policy of its own."""

    policies: Mapping[str, NodePolicy | None]
    holdout: Holdout | None = None  # as stored, once it has their share. No job may be placed before it is known.


@dataclass(frozen=True, slots=True)
class HardwareRead:
    """Of the nodes whose agents have ever told. Send it before the first policies, for which placement waits."""

    hardware: Mapping[str, Hardware]


@dataclass(frozen=True, slots=True)
class StoreReached:
    switched_off: bool


@dataclass(frozen=True, slots=True)
class StoreUnreachable:
    pass


@dataclass(frozen=True, slots=True)
class EvidenceAdded:
    """Runs or traits have been stored by someone else."""


@dataclass(frozen=True, slots=True)
class AppsForgotten:
    """The store has been told so, through any replica."""

    times: Forgotten


@dataclass(frozen=True, slots=True)
class RoleChanged:
    role: Role


@dataclass(frozen=True, slots=True)
class Answered:
    question: Question[Any]
    answer: object


@dataclass(frozen=True, slots=True)
class Unanswered:
    """It failed, or timed out. If it was to change something, it may have done so all the same."""

    question: Question[Any]
    why: str


@dataclass(frozen=True, slots=True)
class DryRunAsked:
    """Where would this job go, if it were submitted now?"""

    ticket: object  # comes back with the answer
    job: Job
    command: str | None
    script_kind: str | None = None


Event = (
    Tick
    | QueueRead
    | ChangesRead
    | JobsSubmitted
    | SamplesRead
    | PoliciesRead
    | HardwareRead
    | StoreReached
    | StoreUnreachable
    | EvidenceAdded
    | AppsForgotten
    | RoleChanged
    | Answered
    | Unanswered
    | DryRunAsked
)
