"""The cluster as it is now, as `top` and `doctor` show it."""

from pydantic import Field

from slurm_hetero.model.base import Message

MOST_NODES_SHOWN = 500
MOST_CLOCK_SKEW_SECONDS = 2


class JobStatus(Message):
    job: str
    user: int
    app: str | None
    device: str
    cpu_cores: float | None
    measured_slowdown: float | None
    predicted_slowdown: float | None


class NodeStatus(Message):
    """What PrivateData hides is absent."""

    name: str
    mode: str | None = None
    devices: tuple[str, ...] = ()
    has_sample: bool | None = None
    pressure: dict[str, float] = Field(default_factory=dict)  # from 0 to 1, by resource
    faults: tuple[str, ...] = ()
    running: int | None = None
    jobs: tuple[JobStatus, ...] = ()  # those that the caller may see


class ClusterStatus(Message):
    node_count: int | None = None
    job_count: int | None = None
    fairness: dict[str, float] = Field(default_factory=dict)  # by basis
    nodes: tuple[NodeStatus, ...] = ()
    unknown_nodes: tuple[str, ...] = ()  # the first few that were asked for, and that Slurm lacks


class Agents(Message):
    """Each list is of nodes."""

    reporting: int
    silent: tuple[str, ...]
    invalid_policy: tuple[str, ...]
    failing_source: tuple[str, ...]
    skewed_clock: tuple[str, ...]


class Health(Message):
    version: str
    time: float
    uid: int
    rights: str  # in Slurm: administrator, operator or user
    steers: bool  # some node's mode is on
    moves: bool  # it offers devices
    switched_off: bool
    agents: Agents | None  # absent while it cannot read the cluster
