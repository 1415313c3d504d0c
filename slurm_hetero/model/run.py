"""What the service learns from."""

import functools
from typing import Annotated

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from slurm_hetero.model.base import Message
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Job, Mark
from slurm_hetero.model.node import Node
from slurm_hetero.model.sample import GPU_MEMORY_PEAK, GPU_POWER, POWER, DeviceSample, Timeline

# Sources, most trusted first. Each has its own unit of work, so slowdown is a ratio within one source.
PROFILE = "profile"
PROGRESS = "progress"  # one count of $HETERO_PROGRESS
OUTPUT = "output"  # one of the steps that the job prints
RATES = (PROGRESS, OUTPUT)
INSTRUCTIONS_RETIRED = "instructions"  # one instruction
GPU_WORK = "gpu-activity"  # one second in which the GPU ran the job's kernels
KERNELS = "kernels"  # one second that its OpenCL kernels take alone
CORE_WAIT = "core-wait"  # one second of the job with nothing in its way, so that alone it takes 1
WALL = "wall"  # the whole job
TIMEOUT = "timeout"  # the whole job, which would have taken longer than this
NEAR_LIMIT = 0.95  # of its time limit: a job that runs so long may have stopped itself
UNKNOWN_APP = "unknown"
PROFILING_APP = "hetero-profile"
_LONGEST_PATH = 1024


@dataclass(frozen=True, slots=True, config=ConfigDict(extra="ignore", allow_inf_nan=False))
class Run:
    """This app, at this size, on this device, beside these neighbours, took this long for a unit of work."""

    app: str
    device: str
    seconds: Annotated[float, Field(gt=0)]
    neighbours: tuple[str, ...] = ()
    source: str = ""
    time: float | None = None
    cores: int | None = None
    gpus: int | None = None
    job: int | None = None  # if set, the unit of work holds only among the runs that share this number
    owner: int | None = None  # if set, the run rests on this user's word, and counts only a little for others' jobs
    host_neighbours: tuple[str, ...] = ()  # for a job on an accelerator: those on its host, but not on its device
    size: Annotated[float, Field(gt=0)] | None = None  # of a whole job, from --hetero-size
    limit: Annotated[float, Field(gt=0)] | None = None  # a whole job's time limit, if set before its device was chosen


class Check(Message):
    """A prediction beside what then happened, in seconds for a unit of work."""

    actual: float = Field(gt=0)
    predicted: float = Field(gt=0)
    low: float
    high: float
    alone: float = Field(gt=0)  # what "no slowdown" would have predicted


class Allocation(Message):
    cores: int = 1  # on each node, as Slurm counts them
    threads_per_core: int = 1
    nodes: int = 1
    ntasks: int | None = None  # on all of them
    memory_mb: int | None = None  # on each
    gpus: int = 0  # likewise, if whole
    time_limit: float | None = None
    moved: bool = False  # its request was made for a CPU, and it was given an accelerator

    @classmethod
    def of(cls, job: Job, node: Node | None = None) -> "Allocation":
        accelerator = job.request.accelerator
        return cls(
            cores=job.request.cores,
            threads_per_core=node.threads_per_core if node else 1,
            nodes=job.node_count,
            ntasks=job.ntasks,
            memory_mb=job.request.memory_mb or None,
            gpus=accelerator.count if accelerator and accelerator.name == "gpu" else 0,
            time_limit=job.time_limit,
            moved=bool(accelerator and job.mark and job.mark.moved_to),
        )


class Submitted(Message):
    """What its owner needs to look into a job, once Slurm has forgotten it."""

    batch: bool = True
    marked: bool = False
    retry: bool = False
    devices: tuple[str, ...] = ()  # its list
    logs: tuple[str, ...] = ()  # paths only

    @classmethod
    def of(cls, job: Job) -> "Submitted":
        can_be_stored = all(len(path) <= _LONGEST_PATH and path.isprintable() for path in job.logs)
        mark, logs = job.mark or Mark(), job.logs if can_be_stored else ()
        return cls(batch=job.batch, marked=bool(job.mark), retry=mark.retry, devices=mark.devices, logs=logs)


class Sharing(Message):
    """Shares of a job's time."""

    beside: float = 0.0  # with neighbours
    known: float = 0.0  # the part of that in which its slowdown was measured
    lost: float = 0.0
    lost_for_cores: float = 0.0  # the part of that in which it waited for a core


class Harm(Message):
    """What steering cost a marked job, and the cluster, before the job started."""

    wait_seconds: float = 0.0
    idle_core_seconds: float = 0.0  # that it could have used while it was made to wait
    put_back: bool = False


@dataclass(frozen=True, slots=True, config=ConfigDict(extra="ignore", allow_inf_nan=False))
class Drawn:
    """A job's place in the comparison with plain Slurm."""

    held_out: bool  # as it was drawn, whatever was then done with it
    share: Annotated[float, Field(gt=0, lt=1)]  # the chance of that
    submission: int  # an array's tasks share one draw
    likeness: int  # the same for a user's jobs that were submitted alike
    billing_rate: float | None = None  # on all of its nodes
    requeued: bool = False  # by its rescue, so another attempt follows


class JobSummary(Message):
    """One finished job."""

    job: int
    user: int
    end: int
    app: str | None
    node: str
    device: str
    succeeded: bool
    listed: bool  # it was submitted with a device list
    start: int | None = None
    crashed: bool = False  # it failed at once
    failure: Failure | None = None
    shared_its_gpu: bool = False
    script: str | None = None  # stands for the commands in its script, if an agent saw which of them did the work
    command: str | None = None  # that one
    build: str | None = None  # changes when its program is rebuilt
    id: str | None = None  # as its owner writes it
    harm: Harm | None = None
    slowdown: float | None = None  # as measured
    predicted_slowdown: float | None = None
    saving: float | None = None  # from its decision in shadow mode
    check: Check | None = None
    features: dict[str, float] = Field(default_factory=dict)
    seconds: float | None = None  # its wall time, if it ran once and ended well before its limit
    usage: dict[str, float] = Field(default_factory=dict)  # the mean of each reading, and the peaks of memory
    node_readings: dict[str, float] = Field(default_factory=dict)  # as it ended
    devices: tuple[DeviceSample, ...] = ()
    allocation: Allocation | None = None
    sharing: Sharing | None = None
    ending: Ending | None = None
    wait_seconds: float | None = None
    saved_seconds: float | None = None  # of its run time by its placement, as predicted
    seconds_left: float | None = None  # by the total that it printed
    timeline: Timeline | None = None
    forgotten: bool = False  # nothing is learned from it: its app was forgotten after it began, or it was interactive
    submitted: Submitted | None = None
    drawn: Drawn | None = None

    def for_learning(self) -> "JobSummary":
        """Without what only its owner looks at. The service holds tens of thousands of these."""
        usage = {name: self.usage[name] for name in (POWER, GPU_POWER, GPU_MEMORY_PEAK) if name in self.usage}
        absent = dict.fromkeys(("sharing", "id", "ending", "wait_seconds", "saved_seconds", "timeline"))
        absent["submitted"] = None
        kept = {"usage": usage, "node_readings": {}, "devices": (), "allocation": _shared(self.allocation)}
        return self.model_copy(update=kept | absent)


@functools.lru_cache(maxsize=1024)
def _shared(allocation: Allocation | None) -> Allocation | None:
    """One copy of each, since most jobs repeat a request."""
    return allocation


def wait_of(job: Job, now: float) -> float | None:
    """Since it was free to start. Slurm counts the gate as a begin time of the job's own, and this does not."""
    was_gated = job.mark and job.mark.gate and job.eligible and job.eligible <= job.mark.gate
    since, until = job.submitted if was_gated else job.eligible, now if job.pending else job.start
    return until - since if since and until and since <= until else None
