"""The phases of one attempt of a job, and which may follow which."""

import math
from enum import Enum, auto

from slurm_hetero.model.job import Job, State
from slurm_hetero.place import steering

_LEAD_SECONDS = 10  # how long before a begin time of its own a job is placed


class Phase(Enum):
    UNMARKED = auto()
    LEFT = auto()  # marked, but not a job that may be narrowed
    BLOCKED = auto()  # it would not start now, wherever we put it
    READY = auto()
    STEERED = auto()
    HALF_MOVED = auto()
    DUE_BACK = auto()  # steered, but that has expired or no longer makes sense
    SPENT = auto()  # its patience is over, and it is never steered again
    SENDING = auto()  # an action is under way, or no poll can show its effect yet
    RUNNING = auto()  # or suspended, or completing
    ENDED = auto()
    STORED = auto()


MARKED = frozenset(
    {Phase.LEFT, Phase.BLOCKED, Phase.READY, Phase.STEERED, Phase.HALF_MOVED, Phase.DUE_BACK, Phase.SPENT}
)
_STARTED = frozenset({Phase.RUNNING, Phase.ENDED})

# An owner or a timer can change a marked job in any way between two polls. A job that Slurm shows in a phase which
# may not follow has been requeued, or is a new one with the same id, and gets a new record.
TRANSITIONS: dict[Phase, frozenset[Phase]] = {
    Phase.UNMARKED: _STARTED,
    **dict.fromkeys(MARKED, MARKED | _STARTED | {Phase.SENDING}),
    Phase.SENDING: MARKED | _STARTED,
    Phase.RUNNING: frozenset({Phase.ENDED}),
    Phase.ENDED: frozenset({Phase.STORED}),
    Phase.STORED: frozenset(),
}


def phase_of(job: Job, now: float) -> Phase:
    """By Slurm's word alone, which is never SENDING or STORED."""
    if not job.pending:
        return Phase.ENDED if job.finished else Phase.RUNNING
    if (mark := job.mark) is None:
        return Phase.UNMARKED
    if mark.moved_to and steering.is_half_moved(job):
        return Phase.HALF_MOVED
    if steering.is_from_earlier_run(job):
        return Phase.DUE_BACK
    expired = mark.until is not None and mark.until <= now
    if expired or job.unsteerable:
        return Phase.DUE_BACK if mark.to else Phase.LEFT if job.unsteerable else Phase.SPENT
    if job.state is State.WAITING and ((job.eligible or 0) <= now + _LEAD_SECONDS or steering.is_gated(job, now)):
        return Phase.STEERED if mark.to else Phase.READY
    return Phase.DUE_BACK if mark.to and not job.blocker else Phase.BLOCKED


def phase_ends(job: Job, now: float) -> float:
    """When time alone may next change its phase."""
    if job.mark is None or not job.pending:
        return math.inf
    times = job.mark.until or 0, (job.eligible or 0) - _LEAD_SECONDS
    return min((each for each in times if each > now), default=math.inf)
