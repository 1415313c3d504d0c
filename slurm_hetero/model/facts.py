"""What the service tells a job's owner about it. Nothing here says who or what a neighbour is."""

from pydantic import Field

from slurm_hetero.model.base import Message
from slurm_hetero.model.case import Traits
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.run import Allocation, Sharing, Submitted
from slurm_hetero.model.sample import Readings, Timeline


class JobFacts(Message):
    """One job, on the node that ran its script."""

    job: int
    app: str | None = None
    node: str
    device: str
    running: bool = False  # then the readings are those of the last sample, and otherwise their means
    seconds: float = 0.0
    allocation: Allocation = Allocation()
    readings: Readings = Field(default_factory=dict)
    sharing: Sharing | None = None
    predicted_slowdown: float | None = None
    node_cores: float | None = None
    numa_nodes: float | None = None
    peak_flops: float | None = None  # of its whole CPU, or of one of its accelerators
    peak_bytes_per_second: float | None = None
    ending: Ending | None = None
    failure: Failure | None = None
    seconds_left: float | None = None  # when it ended, by the total that it printed
    timeline: Timeline | None = None
    id: str | None = None  # as its owner writes it
    start: int | None = None
    end: int | None = None
    submitted: Submitted = Submitted()


class Elsewhere(Message):
    """The job's app on another device."""

    device: str
    tried: bool = False
    time_ratio: tuple[float, float, float] | None = None  # over its time where it ran, with a 90% interval
    watts: float | None = None
    latest: JobFacts | None = None  # the same owner's last successful job there


class JobFile(Message):
    facts: JobFacts
    elsewhere: tuple[Elsewhere, ...] = ()
    traits: Traits | None = None  # from a short case of its app


class TaskPage(Message):
    """An array's finished tasks, from some index on. Of their readings, only those of what they used."""

    tasks: tuple[JobFacts, ...]
    next: int  # the first index that was not looked for
