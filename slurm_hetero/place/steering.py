"""One job's steering. The job itself holds the state, so each function maps a job, as Slurm shows it, to an update.

READY ── narrow ──► STEERED ── undo ──► READY or BLOCKED, or SPENT once its steering has expired
  └── begin_move ──► HALF_MOVED ── finish_move ──► STEERED
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

from slurm_hetero.model.job import GATE_SECONDS, Blocker, Exclusion, Job, Mark, State, Update
from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Gres
from slurm_hetero.model.variant import Needs

_LEAD_SECONDS = 10  # how long before a begin time of its own a job is placed
_MOVE_SECONDS = 12  # after which a move that is still half made is undone
_RENEW_WITHIN = 0.25  # of its patience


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
    startable = job.state is State.WAITING and ((job.eligible or 0) <= now + _LEAD_SECONDS or is_gated(job, now))
    if _is_half_moved(job):
        return Phase.HALF_MOVED
    if _is_from_earlier_run(job):
        return Phase.DUE_BACK
    if job.mark.to:
        return Phase.STEERED if startable and not expired and not job.unsteerable else Phase.DUE_BACK
    if job.unsteerable:
        return Phase.HANDS_OFF
    if expired:
        return Phase.SPENT
    return Phase.READY if startable else Phase.BLOCKED


def is_gated(job: Job, now: float) -> bool:
    """Any other begin time is the owner's or Slurm's, and is not ours to change."""
    return (job.eligible or 0) > now and job.mark is not None and job.mark.gate == job.eligible and job.pending


def regate(job: Job, seen_blocked: float) -> Update:
    """Its gate lapses as long after it was last seen blocked as a new job's does after it is submitted."""
    gate = max(int(seen_blocked) + GATE_SECONDS, _mark(job).gate or 0)
    back = undo(job) if is_steered(job) else Update()
    return replace(back, mark=replace(_own_mark(job), gate=gate, late_gate=True, until=None), gate=gate)


def is_steered(job: Job) -> bool:
    return job.mark is not None and (bool(job.mark.to) or _is_half_moved(job))


def is_parked(job: Job, now: float) -> bool:
    """An array's last task, which is shown as a job of its own, and still waits where the array did."""
    in_force = job.mark is not None and (job.mark.until or 0) > now and not _is_from_earlier_run(job)
    return job.blocker is Blocker.THROTTLE and job.yields and in_force and not job.unsteerable


def is_moved(job: Job) -> bool:
    return job.mark is not None and job.mark.moved_to is not None and job.request.accelerator is not None


def narrow(job: Job, to: frozenset[str], among: frozenset[str], until: float, yields: bool = False) -> Update | None:
    """Keeps the job off the rest of `among`, in place of any earlier steering. None if that changes nothing."""
    mark = _mark(job)
    if not to or among <= to:
        return undo(job) if is_steered(job) else None
    if to == mark.to and not (job.edited or job.pinned or _is_half_moved(job)) and (job.yields or not yields):
        return None
    own = replace(_own_mark(job), until=round(until), to=to, excluded_before=job.excluded, yields=yields)
    return replace(undo(job), mark=own, excluded=Exclusion(job.excluded, among, to))


def renew(job: Job, until: float, now: float, patience: float) -> Update | None:
    """Moves the expiry of steering that stays as it is, once that is near."""
    mark = _mark(job)
    if mark.to and mark.until and mark.until < round(until) and mark.until - now < _RENEW_WITHIN * patience:
        return Update(mark=replace(mark, until=round(until)))
    return None


def begin_move(job: Job, partition: str, node: str, among: frozenset[str], now: float) -> Update:
    """It must not start there before it has its device. If no begin time sees to that, it is allowed no node yet."""
    to, back = frozenset([node]), undo(job)
    mark = replace(_own_mark(job), until=round(now + _MOVE_SECONDS), to=to, excluded_before=job.excluded)
    mark = replace(mark, moved_to=partition, partitions_before=back.partitions or job.partitions)
    allowed = to if (job.eligible or 0) > now + _MOVE_SECONDS / 3 else frozenset[str]()
    return replace(back, mark=mark, excluded=Exclusion(job.excluded, among, allowed), partitions=(partition,))


def finish_move(
    shown: Job, among: frozenset[str], until: float, gres: Gres, needs: Needs | None = None
) -> Update | None:
    """Adds the device, the one step with no undo, if Slurm shows the job where `begin_move` put it.

    A variant comes in the same update, so that the job never starts with one and not the other. Until then, the job
    may be too long for that partition.
    """
    mark = _mark(shown)
    in_place = _is_half_moved(shown) and shown.partitions == (mark.moved_to,) and not shown.edited
    is_blocked = shown.state is State.BLOCKED and (shown.blocker or not needs)
    if not (in_place and shown.pending) or is_blocked:
        return None
    excluded = Exclusion(shown.excluded, among, mark.to)
    return Update(replace(mark, until=round(until)), excluded, add_gres=gres, needs=needs)


def undo(job: Job, spent_at: float | None = None) -> Update:
    """Puts the job back. A later edit by its owner stands, and so does a finished move.

    With `spent_at`, it is never steered again.
    """
    mark = _mark(job)
    return Update(
        mark=_own_mark(job) if spent_at is None else replace(_own_mark(job), until=int(spent_at)),
        excluded=Exclusion(job.excluded) if mark.to and not job.edited else None,
        unpin=job.pinned,
        partitions=mark.partitions_before if _is_half_moved(job) and job.partitions == (mark.moved_to,) else None,
    )


def put_back(job: Job, now: float) -> Update:
    """The undo for a job that is HALF_MOVED or DUE_BACK."""
    is_over = job.state is State.STUCK or (_mark(job).until or 0) <= now
    if _is_half_moved(job) or (is_over and not _is_from_earlier_run(job)):
        return undo(job, spent_at=now)
    # It was held, requeued or edited. Its patience starts anew when it is next steered.
    return replace(undo(job), mark=replace(_own_mark(job), until=None))


def release(job: Job, now: float, everything: bool) -> Update | None:
    """What `slurm-hetero release` does to a job, if anything."""
    if job.mark is None or not job.pending:
        return None
    if is_steered(job) and _is_from_earlier_run(job) and not everything:
        return put_back(job, now)
    gated = everything and is_gated(job, now)
    if gated or (is_steered(job) and (everything or (job.mark.until or 0) <= now)):
        return replace(undo(job, spent_at=now), open_gate=gated)
    return None


def in_the_way(pending: Sequence[Job], partitions: Mapping[str, Partition], now: float) -> list[Job]:
    """The steered jobs that may be keeping another, or a task, from starting. With no service, they must go."""
    waiting = [job for job in pending if job.state is State.WAITING and (job.eligible or 0) <= now]
    counts = Counter(name for job in waiting for name in job.partitions if name in partitions)

    def has_company(job: Job) -> bool:
        own = [partitions[name].nodes for name in job.partitions if name in partitions]
        others = counts - Counter(job.partitions)
        return any(not nodes.isdisjoint(partitions[name].nodes) for nodes in own for name in others)

    in_way = [job for job in waiting if is_steered(job) and (has_company(job) or (job.tasks and job.yields))]
    return in_way + [job for job in pending if is_parked(job, now)]


def _mark(job: Job) -> Mark:
    assert job.mark is not None, "unmarked jobs are never changed"
    return job.mark


def _own_mark(job: Job) -> Mark:
    """Without any steering. A finished move stays on record, so that its device counts against the job's limits."""
    mark = _mark(job)
    own = replace(mark, to=frozenset(), pinned=False, yields=False, excluded_before=frozenset(), excluded_digest=None)
    own = replace(own, restarts=job.restarts)
    return own if is_moved(job) else replace(own, partitions_before=(), moved_to=None)


def _is_from_earlier_run(job: Job) -> bool:
    """Its steering, or the end of its patience. Both outlast a requeue."""
    return job.mark is not None and job.mark.until is not None and job.mark.restarts != job.restarts


def _is_half_moved(job: Job) -> bool:
    return job.mark is not None and job.mark.moved_to is not None and job.request.accelerator is None
