"""A placement decision. It never says who or what a neighbour is, and the service screens it for each caller."""

from typing import Literal

from pydantic import Field

from slurm_hetero.model.base import Message
from slurm_hetero.model.failure import Failure

Outcome = Literal["steered", "moved", "left", "failed_open", "shadow", "not_rescued"]


class Option(Message):
    """A node and device that the job could use. Times are absent for an app with no runs that the owner may see."""

    node: str
    device: str
    partition: str
    wait_seconds: float | None
    wait_at_most_seconds: float | None = None  # by the time limits of the jobs in its way
    seconds: float | None
    low: float | None
    high: float | None
    slowdown: float
    neighbour_slowdown: float | None  # the worst among the jobs already there
    billing: float | None  # billing units times minutes
    cost: float | None
    lost_because: str | None = None
    slowdown_doubt: float | None = None  # of its log, as half of a 90% interval


class Rejection(Message):
    reason: str
    count: int
    nodes: tuple[str, ...]  # the first few


class Decision(Message):
    job: str
    user: int
    time: float
    app: str | None = None
    learned_from: dict[str, int] = Field(default_factory=dict)  # the app's runs, by source
    outcome: Outcome
    why: str
    chosen: Option | None = None
    runners_up: tuple[Option, ...] = ()
    rejected: tuple[Rejection, ...] = ()
    kept_off: tuple[str, ...] = ()  # why it is barred from some devices
    actual: Option | None = None  # in shadow mode, the slot that Slurm chose
    saving: float | None = None  # of `chosen` over that, to the job and its neighbours, as a share of the job's time
    rescued_from: str | None = None  # the device that failed its first attempt
    rescued_for: Failure | None = None
    screened: bool = False  # its times and `learned_from` rest only on runs that its owner may see
