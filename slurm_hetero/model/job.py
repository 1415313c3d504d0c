"""A job as Slurm shows it, the mark that it carries, and the changes that we may ask for."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from slurm_hetero.model.ending import FAILED, Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.shape import Per, Shape
from slurm_hetero.model.variant import Needs, Variant

GATE_SECONDS = 10
STALE = "the job has been changed since it was read"  # the answer to such an update, of which nothing is applied
_CLOCK_SKEW_SECONDS = 2
_MOST_NUMBERS_NAMED = 10_000
AT_ONCE_SECONDS = 300
NEVER_SECONDS = 300 * 86400  # backfill takes a job with no limit to last a year


class State(Enum):
    WAITING = auto()  # for a slot, or for its begin time
    BLOCKED = auto()  # by a hold, a dependency or a limit
    STUCK = auto()  # Slurm finds no node that it may use
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()  # also cancelled, timed out and preempted
    BETWEEN = auto()  # suspended, or on its way from one state to the next


class Blocker(Enum):
    HOLD = auto()
    DEPENDENCY = auto()
    THROTTLE = auto()  # of its array


@dataclass(frozen=True, slots=True)
class Mark:
    """The request of `--hetero-auto` and the undo record of any steering, kept on the job itself."""

    devices: tuple[str, ...] = ()  # empty for the bare flag
    app: str | None = None
    own_partition: bool = False
    watched: bool = False  # by a Nextflow that looks for it in its own partitions alone
    own_batch_node: bool = False
    gate: int | None = None  # the begin time that the gate set
    until: int | None = None  # when steering expires
    to: frozenset[str] = frozenset()  # the nodes that it is steered to
    barred: frozenset[str] = frozenset()  # by learned limits. They stay excluded when its steering is undone.
    pinned: bool = False  # ReqNodeList is ours: a mark from before an upgrade can say so
    excluded_before: frozenset[str] = frozenset()
    excluded_digest: str | None = None  # of what we wrote, to tell it from a later edit by the owner
    partitions_before: tuple[str, ...] = ()
    moved_to: str | None = None
    options: tuple[str, ...] | None = None  # the names of the sbatch options that its owner gave, if known
    yields: bool = False  # it waits for the node in `to`, and lets slots elsewhere go
    size: float | None = None  # from --hetero-size
    variants: tuple[Variant, ...] = ()
    gpu_models: tuple[str, ...] = ()  # those that have the memory of --hetero-gpu-mem
    late_gate: bool = False  # it was set while the job was blocked, and not as the job was submitted
    restarts: int = 0  # the job's, when its steering was written
    retry: bool = False  # from --hetero-retry
    rescued_from: str | None = None  # the device that failed it, once it has been run again for that
    rescued_for: Failure | None = None
    unfit: frozenset[str] = frozenset()  # the nodes to exclude for good as soon as its rescue has requeued it

    @property
    def excludes(self) -> bool:
        """Whether we have added to the job's exclusions."""
        return bool(self.to or self.barred)


@dataclass(frozen=True, slots=True)
class ArrayTasks:
    """The tasks of an array that one record stands for."""

    array: int
    indexes: tuple[range, ...]
    most_running: int | None = None

    @property
    def count(self) -> int:
        return sum(map(len, self.indexes))

    @property
    def can_be_named(self) -> bool:
        """Whether one argument can list them. scontrol takes no step."""
        return sum(2 if each.step == 1 else len(each) for each in self.indexes) <= _MOST_NUMBERS_NAMED


@dataclass(frozen=True, slots=True)
class Job:
    raw_id: int  # sacct's JobIDRaw: unique among array tasks too, and the one that a node knows
    id: str  # as its owner writes it: `7`, `7_3`, or `7` for an array's waiting tasks together
    user: int
    state: State
    partitions: tuple[str, ...]
    request: Resources  # on each of its nodes
    node_count: int = 1
    shape: Shape = Shape()  # noqa: RUF009
    group: int = 0
    account: str | None = None
    qos: str | None = None  # from Slurm 24.11, a waiting job can have several, joined by commas
    priority: int = 1
    tasks: ArrayTasks | None = None
    features: tuple[frozenset[str], ...] = (frozenset(),)  # a node needs all the features of any one set
    excluded: frozenset[str] = frozenset()  # by its owner
    edited: bool = False  # its owner has replaced our exclusion, or hetero.lua has taken it off for another edit
    pinned: bool = False  # our pin is on it
    exclusive: bool = False
    batch: bool = True
    unsteerable: str | None = None  # why its nodes must not be narrowed
    time_limit: float | None = None
    submitted: int | None = None
    eligible: int | None = None
    start: int | None = None
    end: int | None = None
    restarts: int = 0
    may_requeue: bool = True
    has_error: bool = False  # it ended with a bad exit code, or ran out of memory
    ending: Ending | None = None
    ntasks: int = 1
    nodes: tuple[str, ...] = ()
    batch_node: str | None = None
    logs: tuple[str, ...] = ()  # the paths of its output file, and of its error file if that is another
    planned_nodes: tuple[str, ...] = ()  # those that Slurm's backfill keeps for it
    mark: Mark | None = None
    site_comment: str = ""  # the rest of AdminComment
    reason: str | None = None  # in Slurm's word: why it waits, or was refused
    blocker: Blocker | None = None
    depends_on: tuple[int, ...] = ()  # the ids that sbatch printed
    revision: int | None = None  # changes with each update, whoever makes it. A job with --switches has none.

    @property
    def pending(self) -> bool:
        return self.state in (State.WAITING, State.BLOCKED, State.STUCK)

    @property
    def finished(self) -> bool:
        return self.state in (State.SUCCEEDED, State.FAILED)

    @property
    def home_node(self) -> str | None:
        """The one that runs its script, or the first of a job that has none."""
        return self.batch_node if self.batch else next(iter(self.nodes), None)

    @property
    def was_refused(self) -> bool:
        """Slurm keeps a record of a submission that it turns down."""
        return self.ending is not None and self.ending.state == FAILED and not self.nodes

    def expected_start(self, now: float) -> int | None:
        """Slurm's plan for a waiting job. It keeps an old one, and counts a gate as a begin time."""
        is_gated = self.mark is not None and (self.mark.gate or 0) >= (self.start or 0)
        is_planned = self.state is State.WAITING and now < (self.start or 0) < now + NEVER_SECONDS
        return self.start if is_planned and not is_gated else None

    @property
    def crashed(self) -> bool:
        """Whether it failed at once, as a program does on a device that it cannot use."""
        return self.has_error and (self.end or 0) - (self.start or 0) <= AT_ONCE_SECONDS

    @property
    def succeeded(self) -> bool:
        return self.state is State.SUCCEEDED

    @property
    def was_rescued(self) -> bool:
        """Its mark is written just before it is requeued."""
        mark = self.mark
        return bool(mark and mark.rescued_from and not (mark.unfit and mark.restarts == self.restarts))

    @property
    def may_be_rescued(self) -> bool:
        return bool(self.mark and self.mark.retry and self.may_requeue and self.batch and not self.was_rescued)

    @property
    def size(self) -> float | None:
        return self.mark.size if self.mark else None

    @property
    def turn(self) -> tuple[int, int, int]:
        """Within a partition, Slurm starts the job with the least first."""
        return -self.priority, self.submission, self.raw_id

    @property
    def yields(self) -> bool:
        return self.mark is not None and self.mark.yields and not self.edited

    @property
    def each_qos(self) -> list[str | None]:
        return [*self.qos.split(",")] if self.qos else [None]

    @property
    def request_features(self) -> dict[str, float]:
        features: dict[str, float] = {"asked_cores": self.request.cores, "asked_memory_mb": self.request.memory_mb}
        return features | ({"asked_seconds": self.time_limit} if self.time_limit else {})

    @property
    def is_whole_array(self) -> bool:
        """Whether it stands for an array's waiting tasks together."""
        return self.tasks is not None and self.id == str(self.tasks.array)

    @property
    def submission(self) -> int:
        """The id that sbatch printed."""
        return self.tasks.array if self.tasks else self.raw_id

    def with_needs(self, needs: Needs | None) -> "Job":
        """As Slurm would show it after an update to those."""
        if needs is None:
            return self
        request, shape = self.request, self.shape
        if needs.cpus:
            request = request._replace(cores=shape.tasks * needs.cpus)
            shape = shape._replace(cpus_per_task=needs.cpus, default_cpus=False)
        if needs.memory:
            shape = shape._replace(memory=needs.memory, default_memory=False)
        if shape.memory and shape.memory.per is not Per.GPU:
            count = request.cores if shape.memory.per is Per.CPU else 1
            request = request._replace(memory_mb=shape.memory.megabytes * count)
        return replace(self, request=request, shape=shape, time_limit=needs.seconds or self.time_limit)

    def predates(self, time: float) -> bool:
        """Whether a record of that time can be about this job. Slurm uses an id again once ids wrap or are reset."""
        return self.restarts > 0 or (self.submitted or 0) <= time + _CLOCK_SKEW_SECONDS


@dataclass(frozen=True, slots=True)
class Exclusion:
    """The owner's nodes, and all of `among` but a few. It is not spelled out, since a partition can have thousands."""

    own: frozenset[str]
    among: frozenset[str] = frozenset()
    but: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Update:
    """One change to a pending job. A field that is None stays as it is."""

    mark: Mark | None = None
    excluded: Exclusion | None = None
    unpin: bool = False
    partitions: tuple[str, ...] | None = None
    add_gres: Gres | None = None
    open_gate: bool = False
    gate: int | None = None  # a new begin time
    needs: Needs | None = None
    reset_age: bool = False

    @property
    def steers(self) -> bool:
        """Any other update leaves the job to Slurm, so it is safe whoever leads."""
        return bool(self.add_gres or self.gate or (self.mark and (self.mark.to or self.mark.unfit)))
