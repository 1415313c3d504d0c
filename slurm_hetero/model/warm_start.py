"""What Slurm's accounting tells a new site before its first job has ended. It holds no job's name or id."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from pydantic import Field

from slurm_hetero.model.base import Message

KEPT_DAYS = 30
_Count = Annotated[int, Field(ge=0)]


class Ended(IntEnum):
    COMPLETED = 0
    CANCELLED = 1
    FAILED = 2
    TIMEOUT = 3


class PastJob(NamedTuple):
    device: _Count  # a place in `WarmStart.devices`
    start: _Count
    seconds: Annotated[int, Field(gt=0)]
    ended: Ended


class Habit(NamedTuple):
    """One user's latest jobs with one request. Accounting does not know apps, so this stands in for one."""

    user: _Count
    limit: Annotated[int, Field(gt=0)] | None
    cores: _Count  # on all of a job's nodes
    gpus: _Count  # likewise, if whole
    jobs: tuple[PastJob, ...]


class Speed(NamedTuple):
    log_seconds: float  # up to a level that its group shares
    variance: Annotated[float, Field(ge=0)]


class WarmStart(Message):
    speeds: tuple[dict[str, Speed], ...] = ()  # in groups of devices that have been compared
    devices: tuple[str, ...] = ()
    habits: tuple[Habit, ...] = ()
