"""One job's steering. The job itself holds the state, so each function maps a job, as Slurm shows it, to an update.

READY ── narrow ──► STEERED ── undo ──► READY or BLOCKED, or SPENT once its steering has expired
  └── begin_move ──► HALF_MOVED ── finish_move ──► STEERED
"""

from dataclasses import replace
from enum import Enum, auto

from slurm_hetero.model.job import Job, Mark, State, Update, digest
from slurm_hetero.model.resources import Gres

_LEAD_SECONDS = 10  # how long before a begin time of its own a job is placed


class Phase(Enum):
    UNTOUCHED = auto()  # unmarked, or no longer pending
    HANDS_OFF = auto()  # marked, but not a job that may be narrowed
    BLOCKED = auto()  # it would not start now, wherever we put it
    READY = auto()
    STEERED = auto()
    HALF_MOVED = auto()  # in a device's partition, without the device
    DUE_BACK = auto()  # steered, but that has expired or no longer makes sense
    SPENT = auto()  # its patience is over, and it is never steered again


def phase(job: Job, now: float) -> Phase:
    if job.mark is None or not job.pending:
        return Phase.UNTOUCHED
    expired = job.mark.until is not None and job.mark.until <= now
    startable = job.state is State.WAITING and (is_gated(job, now) or (job.eligible or 0) <= now + _LEAD_SECONDS)
    if _is_half_moved(job):
        return Phase.HALF_MOVED
    if is_steered(job):
        return Phase.STEERED if startable and not expired and not job.unsteerable else Phase.DUE_BACK
    if job.unsteerable:
        return Phase.HANDS_OFF
    if expired:
        return Phase.SPENT
    return Phase.READY if startable else Phase.BLOCKED


def is_gated(job: Job, now: float) -> bool:
    """Any other begin time is the owner's or Slurm's, and is not ours to change."""
    return job.pending and job.mark is not None and job.mark.gate == job.eligible and (job.eligible or 0) > now


def is_steered(job: Job) -> bool:
    return job.mark is not None and (job.mark.excluded_digest is not None or _is_half_moved(job))


def as_submitted(job: Job) -> Job:
    """The job without our changes. A later edit by its owner stands, and so does a finished move."""
    mark = _mark(job)
    return replace(
        job,
        excluded=mark.excluded_before if mark.excluded_digest == digest(job.excluded) else job.excluded,
        partitions=mark.partitions_before
        if _is_half_moved(job) and job.partitions == (mark.moved_to,)
        else job.partitions,
        mark=replace(
            mark,
            excluded_before=frozenset(),
            excluded_digest=None,
            partitions_before=(),
            moved_to=None,
        ),
    )


def narrow(job: Job, avoid: frozenset[str], now: float, patience: float) -> Update | None:
    """Keeps the job off these nodes, in place of any earlier steering. None if that changes nothing."""
    own = as_submitted(job)
    excluded = own.excluded | avoid
    if excluded == job.excluded and not _is_half_moved(job):
        return None
    if excluded == own.excluded:
        return undo(job)
    return replace(undo(job), mark=_steered_mark(own, excluded, now, patience), excluded=excluded)


def begin_move(job: Job, partition: str, avoid: frozenset[str], now: float, patience: float) -> Update:
    own = as_submitted(job)
    excluded = own.excluded | avoid
    mark = replace(_steered_mark(own, excluded, now, patience), partitions_before=own.partitions, moved_to=partition)
    return Update(mark=mark, excluded=excluded, partitions=(partition,))


def finish_move(read_back: Job, gres: Gres) -> Update | None:
    """Adds the device, the one step with no undo, if Slurm shows the job where `begin_move` put it."""
    in_place = _is_half_moved(read_back) and read_back.partitions == (_mark(read_back).moved_to,)
    return Update(add_gres=gres) if in_place and read_back.state is State.WAITING else None


def undo(job: Job, spent_at: float | None = None) -> Update:
    """Puts the job back. With `spent_at`, it is never steered again."""
    own = as_submitted(job)
    return Update(
        mark=_mark(own) if spent_at is None else replace(_mark(own), until=int(spent_at)),
        excluded=own.excluded if own.excluded != job.excluded else None,
        partitions=own.partitions if own.partitions != job.partitions else None,
    )


def put_back(job: Job, now: float) -> Update:
    """The undo for a job that is HALF_MOVED or DUE_BACK."""
    if _is_half_moved(job) or job.state is State.STUCK or (_mark(job).until or 0) <= now:
        return undo(job, spent_at=now)
    # It was held, requeued or edited. Its patience starts anew when it is next steered.
    update = undo(job)
    return replace(update, mark=replace(_mark(as_submitted(job)), until=None))


def release(job: Job, now: float, everything: bool) -> Update | None:
    """What `slurm-hetero release` does to a job, if anything."""
    if job.mark is None or not job.pending:
        return None
    gated = everything and is_gated(job, now)
    if gated or (is_steered(job) and (everything or (job.mark.until or 0) <= now)):
        return replace(undo(job, spent_at=now), open_gate=gated)
    return None


def _mark(job: Job) -> Mark:
    assert job.mark is not None, "unmarked jobs are never changed"
    return job.mark


def _is_half_moved(job: Job) -> bool:
    return job.mark is not None and job.mark.moved_to is not None and job.request.accelerator is None


def _steered_mark(own: Job, excluded: frozenset[str], now: float, patience: float) -> Mark:
    """Steering again keeps the first expiry, so the wait stays bounded."""
    mark = _mark(own)
    until = mark.until or round(now + patience)
    return replace(mark, until=until, excluded_before=own.excluded, excluded_digest=digest(excluded))
