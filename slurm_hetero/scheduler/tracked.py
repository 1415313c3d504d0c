"""All that the scheduler knows of one attempt of one job."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import ArrayTasks, Job
from slurm_hetero.model.outlook import Channel, Trouble
from slurm_hetero.naming.script import Reading
from slurm_hetero.scheduler.instructions import FetchScripts
from slurm_hetero.scheduler.phases import Phase

if TYPE_CHECKING:
    from slurm_hetero.scheduler.actions import Action
    from slurm_hetero.scheduler.arrays import Array


@dataclass(slots=True, eq=False)
class Submission:
    """What one call of sbatch gave. An array's tasks share it."""

    script: Reading | None = None
    script_asked: tuple[float, FetchScripts] | None = None
    given_app: str | None = None  # by --hetero-app
    seen_command: str | None = None  # by an agent
    # Why it may not have a partition and device, until the first poll after the time given.
    refused: Mapping[tuple[str, str], tuple[float, str]] | None = None
    asked: Job | None = None  # as it last waited, if it may be rescued
    is_decided: bool = False
    gate_is_counted: bool = False
    lacked_room: float = -math.inf  # when a pass last found none for it
    noticed: frozenset[tuple[Trouble, Channel]] = frozenset()


@dataclass(slots=True, eq=False)
class Flight:
    """An action, from when it was decided until a poll can show its effect."""

    action: "Action"
    decided: float
    has_sent: bool = False
    ended: float = math.inf


class Room(NamedTuple):
    """The job has had room where it is steered to."""

    since: float
    tasks: ArrayTasks | None  # those that it had left then
    by_backfill: bool  # Slurm's main scheduler has not always got as far as the job


class Limited(NamedTuple):
    """The job's learned limits are right until then, unless it changes or its app has more news."""

    until: float
    job: Job
    app: str | None
    news: int
    due_back: frozenset[str]  # the nodes that were away only for now


@dataclass(slots=True, eq=False)
class Cost:
    """What steering has cost the job."""

    waits_since: float | None = None  # when it first let a slot go
    wait_seconds: float = 0.0
    idle_core_seconds: float = 0.0
    put_back: bool = False


@dataclass(slots=True, eq=False)
class TrackedJob:
    job: Job  # as Slurm last showed it
    phase: Phase  # only `Jobs` changes it
    submission: Submission
    array: "Array | None" = None
    shown: float = -math.inf  # when Slurm was last asked, and showed it
    phase_ends: float = -math.inf
    flight: Flight | None = None
    decision: int | None = None  # a hash of the last one that was recorded
    room: Room | None = None
    rests_until: float = -math.inf  # it has stalled, met a fault or is being rescued, and is left to Slurm meanwhile
    steady_until: float = -math.inf  # it has just been steered while blocked, and is not steered anew meanwhile
    resets_age: bool = False  # with its next update
    cost: Cost | None = None
    limited: Limited | None = None
    kept_off: tuple[str, ...] = ()  # why it has its bars
    yielded: str | None = None  # why it would have more, were any other device left
    needs_all_nodes: bool = False  # Slurm has found no node for it, whatever we make of its request
    shown_needs: tuple[float, Failure | None] | None = None  # as it runs: its GPU memory and its failure
    watched_until: float = -math.inf  # its pace is not weighed for a rescue again before then
    gpus: Mapping[str, tuple[int, ...]] | None = None  # on each of its nodes, if Slurm has been asked
    seconds_per_count: float | None = None  # of its progress, as last taken from its agent
    asks_store: bool = False  # a question about it is open

    @property
    def is_busy(self) -> bool:
        """Whether Slurm's record of it, as we have it, may be older than an update."""
        return self.phase is Phase.SENDING or (self.array is not None and self.array.is_changing(self.job))
