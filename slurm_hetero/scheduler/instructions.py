"""What the scheduler asks of its world. A question is slow, so its answer comes back as an event."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

from slurm_hetero.model.allocation import Allocation
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Job, Update
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.outlook import Channel, Notice
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sample import JobReport
from slurm_hetero.predict.knowledge import Knowledge

T = TypeVar("T")
Steps = Generator["Question[Any]", Any, T]  # a rule that stops at each question until it is answered


@dataclass(frozen=True, eq=False)
class Question(Generic[T]):
    timeout: float = field(default=180.0, kw_only=True)  # after which the scheduler does without the answer

    def ask(self) -> Steps[T]:
        """Raises NoAnswer."""
        return cast(T, (yield self))


@dataclass(frozen=True, eq=False)
class UpdateJob(Question[str | None]):
    """Answered with why Slurm refused. Updates are sent in the order given."""

    job: Job
    update: Update
    expires: float  # one that cannot be sent before this is refused


@dataclass(frozen=True, eq=False)
class RequeueJob(Question[str | None]):
    """Only if it still runs. Answered with why Slurm refused."""

    job: Job
    expires: float


@dataclass(frozen=True, eq=False)
class CheckAdmission(Question[str | None]):
    """Answered with why the job could not start so: a limit, or a rule that its owner's own submission would meet."""

    allocation: Allocation
    submitted_as: Resources  # without the model that it will happen to get
    is_move: bool  # then the limits must be read afresh
    about_to_start: Sequence[Allocation]  # which Slurm does not count yet
    own_partitions: Sequence[Partition]  # where it waits now


@dataclass(frozen=True, eq=False)
class ReadJob(Question[Job | None]):
    job: str


@dataclass(frozen=True, eq=False)
class ReadNode(Question[Node | None]):
    node: str


@dataclass(frozen=True, eq=False)
class ReadPending(Question[Sequence[Job]]):
    partitions: Sequence[str]


@dataclass(frozen=True, eq=False)
class FetchScripts(Question[Sequence[str | None]]):
    jobs: Sequence[Job]


@dataclass(frozen=True, eq=False)
class FetchGpus(Question[Mapping[str, tuple[int, ...]]]):
    """Answered with the GPUs that a running job has on each of its nodes."""

    job: Job


class Records(NamedTuple):
    report: JobReport | None
    decision: Decision | None
    neighbours: Mapping[int, JobSummary | JobReport]  # for each in the report: its summary, or else its own report


@dataclass(frozen=True, eq=False)
class FetchRecords(Question[Records]):
    """What the store has on a job, after every decision that was recorded before this."""

    job: Job
    node: str


@dataclass(frozen=True, eq=False)
class StoreFinished(Question[bool]):
    """Answered with whether it was new: storing a job twice changes nothing."""

    job: str
    summary: JobSummary
    runs: Sequence[Run]


@dataclass(frozen=True, eq=False)
class SendNotice(Question[None]):
    """Unless one of its kind has gone by that channel for the same submission, from any replica."""

    notice: Notice
    channel: Channel


class Fitted(NamedTuple):
    knowledge: Knowledge | None  # None if too little is new
    seconds: float


@dataclass(frozen=True, eq=False)
class Fit(Question[Fitted]):
    """Give a `Learner` what has been stored since, and have it refit."""

    running: Sequence[Run] = ()  # the rates of jobs that have not been stored
    may_fit: bool = True  # or else there is time only for an update


@dataclass(frozen=True, slots=True)
class EndFit:
    """Kill whatever works on the last `Fit`."""


@dataclass(frozen=True, slots=True)
class Continue:
    """There is more to do: send a `Tick` once no other event waits."""


@dataclass(frozen=True, slots=True)
class RecordDecision:
    decision: Decision


@dataclass(frozen=True, slots=True)
class AnswerDryRun:
    ticket: object
    decision: Decision | None  # None if nothing can be decided now


@dataclass(frozen=True, slots=True)
class CountAddedWait:
    cause: Literal["gate", "slot", "stall"]
    seconds: float


@dataclass(frozen=True, slots=True)
class CountPutBack:
    """A job was steered to start, and did not."""


@dataclass(frozen=True, slots=True)
class CountIdleRoom:
    """It was free for a job that was made to wait."""

    core_seconds: float


@dataclass(frozen=True, slots=True)
class CountFailOpen:
    reason: Literal["gate_lapsed", "no_state", "refused", "fault"]


@dataclass(frozen=True, slots=True)
class ReportFault:
    part: str
    error: Exception


Instruction = (
    Question[Any]
    | EndFit
    | Continue
    | RecordDecision
    | AnswerDryRun
    | CountAddedWait
    | CountPutBack
    | CountIdleRoom
    | CountFailOpen
    | ReportFault
)
