"""The holdout: a random share of marked jobs is left to Slurm, so that a site can measure what placement gains."""

import hashlib
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import Field

from slurm_hetero.model.base import Message
from slurm_hetero.model.job import Job
from slurm_hetero.model.policy import Canary, NodePolicy, Policy

HELD_OUT = "it was drawn at random for the site's comparison with plain Slurm"
_NOTICE_SECONDS = 2  # a new share must not reach a job that has been decided without it
_MOST_PERIODS = 200


class Period(NamedTuple):
    since: int
    share: float


class Holdout(Message):
    """All that a draw depends on. It is stored, so a job keeps its group through restarts and changes of the share."""

    key: str = Field("", repr=False)  # a secret, or a user could tell which job ids will be held out
    periods: tuple[Period, ...] = ()  # oldest first

    @property
    def share(self) -> float:
        return self.periods[-1].share if self.periods else 0.0

    def with_share(self, share: float, now: float, new_key: str) -> "Holdout":
        period = Period(math.ceil(now) + _NOTICE_SECONDS, share)
        return Holdout(key=self.key or new_key, periods=(*self.periods, period)[-_MOST_PERIODS:])


def share_in_force(policy: Policy, own: Iterable[NodePolicy | None]) -> float:
    """That of most of the nodes that are on. A job can go to many nodes, and no one agent may set it for all."""
    shares = (
        policy.holdout if each is None or each.holdout is None else each.holdout
        for each in own
        if ((each and each.mode) or policy.mode) == "on"
    )
    return min(statistics.multimode(shares), default=0.0)


class Draw(NamedTuple):
    held_out: bool
    share: float  # the chance of that


@dataclass(frozen=True, slots=True)
class Draws:
    holdout: Holdout
    canary: Canary

    def of(self, job: Job) -> Draw | None:
        """None for a job in neither group. An array is drawn once, since Slurm keeps its waiting tasks together."""
        if not (self.holdout.periods and job.mark and job.batch and job.submitted and self.canary.takes(job)):
            return None
        first_submitted = min(job.submitted, job.mark.gate or math.inf) if job.restarts else job.submitted
        share = next((each.share for each in reversed(self.holdout.periods) if each.since <= first_submitted), 0.0)
        if not share:
            return None
        digest = hashlib.blake2b(f"{self.holdout.key} {job.submission}".encode(), digest_size=8).digest()
        return Draw(int.from_bytes(digest) < share * 2**64, share)

    def hold_out(self, job: Job) -> bool:
        return (draw := self.of(job)) is not None and draw.held_out
