"""What the service learns from."""

from pydantic import Field

from slurm_hetero.model.base import Message

CORE_WAIT = "core-wait"  # the unit of work is one second of the job with nothing in its way
WALL = "wall"  # the unit of work is the whole job
UNKNOWN_APP = "unknown"


class Run(Message):
    """This app, at this size, on this device, beside these neighbours, took this long for a unit of work."""

    app: str
    device: str
    neighbours: tuple[str, ...] = ()
    seconds: float = Field(gt=0)
    source: str = WALL
    time: float | None = None
    cores: int | None = None
    gpus: int | None = None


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
    slowdown: float | None = None
    features: dict[str, float] = Field(default_factory=dict)
