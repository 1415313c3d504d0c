"""What lies ahead of a running job, and the notices that its troubles bring. See docs/reference/progress.md."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Literal, NamedTuple

from pydantic import Field

from slurm_hetero.model.base import Config
from slurm_hetero.model.job import Job

Channel = Literal["mail", "command"]


class Trouble(StrEnum):
    MISSES_LIMIT = auto()
    STALLED = auto()
    GPU_IDLE = auto()


class End(NamedTuple):
    """When a job would end if it had no limit."""

    expected: float
    earliest: float
    latest: float
    at_best_pace: float | None = None  # None for a guess from its app's history

    @property
    def basis(self) -> Literal["progress", "history"]:
        return "history" if self.at_best_pace is None else "progress"

    def misses(self, limit_end: float | None) -> bool | None:
        """None while the limit lies within the doubt."""
        return False if limit_end is None or self.latest <= limit_end else self.earliest > limit_end or None


class Pause(NamedTuple):
    seconds: float  # since its progress last moved
    longest: float  # before this one


class Outlook(NamedTuple):
    """Of one job on one node, at one sample. What is not known is None."""

    start: int | None = None
    done: float | None = None
    end: End | None = None
    pause: Pause | None = None
    stalled: bool | None = None
    idle_gpus: int | None = None  # the fewest since it last used them all
    gpu_idle: bool | None = None  # they have been so for a while
    since: Mapping[Trouble, float] = {}  # when each sign that it shows now began

    @property
    def troubles(self) -> list[Trouble]:
        return [each for each in self.since if each is not Trouble.GPU_IDLE or self.gpu_idle]


class Notice(NamedTuple):
    trouble: Trouble
    job: Job
    node: str
    outlook: Outlook
    limit_end: float | None
    time: float


class NoticeSettings(Config):
    mail: Literal["marked", "all", "none"] = "marked"  # whose jobs get mail, if they have --mail-type
    smtp: str | None = Field(None, pattern=r"^[\w.-]+(:\d{1,5})?$")  # in place of Slurm's MailProg
    command: tuple[str, ...] = ()
    after_seconds: float = Field(1800, ge=1)
