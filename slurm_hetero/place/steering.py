"""One job's steering. The job itself holds the state, so each function maps a job, as Slurm shows it, to an update."""

from dataclasses import replace

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import GATE_SECONDS, Exclusion, Job, Mark, State, Update
from slurm_hetero.model.resources import Gres
from slurm_hetero.model.variant import Needs

_MOVE_SECONDS = 12  # after which the undo timer takes a half-made move back
_RENEW_WITHIN = 0.25  # of its patience


def is_gated(job: Job, now: float) -> bool:
    """Any other begin time is the owner's or Slurm's, and is not ours to change."""
    return (job.eligible or 0) > now and job.mark is not None and job.mark.gate == job.eligible and job.pending


def is_steered(job: Job) -> bool:
    return job.mark is not None and bool(job.mark.to)


def is_moved(job: Job) -> bool:
    return job.mark is not None and job.mark.moved_to is not None and job.request.accelerator is not None


def is_half_moved(job: Job) -> bool:
    """It has a device's partition without the device, or the device without the partition."""
    return _lacks_device(job) or _lacks_partition(job)


def is_from_earlier_run(job: Job) -> bool:
    """Its steering, or the end of its patience. Both outlast a requeue."""
    return job.mark is not None and job.mark.until is not None and job.mark.restarts != job.restarts


def narrow(job: Job, to: frozenset[str], among: frozenset[str], until: float, yields: bool = False) -> Update | None:
    """Keeps the job off the rest of `among`, in place of any earlier steering. None if that changes nothing."""
    mark = _mark(job)
    if not to or among <= to:
        return undo(job) if is_steered(job) else None
    if to == mark.to and not (job.edited or job.pinned or is_half_moved(job)) and (job.yields or not yields):
        return None
    own = replace(_own_mark(job), until=round(until), to=to, excluded_before=job.excluded, yields=yields)
    own = own if is_moved(job) else replace(own, partitions_before=(), moved_to=None)
    return replace(undo(job), mark=own, excluded=Exclusion(job.excluded, among, to))


def renew(job: Job, until: float, now: float, patience: float) -> Update | None:
    """Moves the expiry of steering that stays as it is, once that is near."""
    mark = _mark(job)
    if mark.to and mark.until and mark.until < round(until) and mark.until - now < _RENEW_WITHIN * patience:
        return Update(mark=replace(mark, until=round(until)))
    return None


def with_gate_opened(job: Job, update: Update | None, now: float) -> Update | None:
    return replace(update or Update(), open_gate=True) if is_gated(job, now) else update


def renew_gate(job: Job, seen_blocked: float) -> Update:
    """Its gate lapses as long after it was last seen blocked as a new job's does after it is submitted."""
    gate = max(int(seen_blocked) + GATE_SECONDS, _mark(job).gate or 0)
    return replace(undo(job), mark=replace(_own_mark(job), gate=gate, late_gate=True, until=None), gate=gate)


def begin_move(job: Job, partition: str, node: str, among: frozenset[str], now: float) -> Update:
    """It must not start there before it has its device, even if the service dies. So it is allowed no node yet."""
    to, back = frozenset([node]), undo(job)
    mark = replace(_own_mark(job), until=round(now + _MOVE_SECONDS), to=to, excluded_before=job.excluded)
    mark = replace(mark, moved_to=partition, partitions_before=back.partitions or job.partitions)
    return replace(back, mark=mark, excluded=Exclusion(job.excluded, among), partitions=(partition,))


def finish_move(
    shown: Job, among: frozenset[str], until: float, gres: Gres, needs: Needs | None = None
) -> Update | None:
    """Adds the device, the one step with no undo, if Slurm shows the job where `begin_move` put it.

    A variant comes in the same update, so that the job never starts with one and not the other. Until then, the job
    may be too long for that partition.
    """
    mark = _mark(shown)
    in_place = _lacks_device(shown) and shown.partitions == (mark.moved_to,) and not shown.edited
    is_blocked = shown.state is State.BLOCKED and (shown.blocker or not needs)
    if not (in_place and shown.pending) or is_blocked:
        return None
    excluded = Exclusion(shown.excluded, among, mark.to)
    return Update(replace(mark, until=round(until), barred=frozenset()), excluded, add_gres=gres, needs=needs)


def for_rescue(job: Job, device: str, failure: Failure, unfit: frozenset[str], now: float) -> Mark:
    """Slurm lets no running job exclude more nodes. So this is due back after a requeue, and `undo` excludes them."""
    mark = replace(_mark(job), rescued_from=device, rescued_for=failure, unfit=unfit)
    return replace(mark, until=mark.until or int(now), restarts=job.restarts)


def undo(job: Job, spent_at: float | None = None) -> Update:
    """Puts the job back. A later edit by its owner stands, and so does a device that has been added.

    With `spent_at`, it is never steered again.
    """
    mark = _mark(job)
    partitions: tuple[str, ...] | None = None
    if _lacks_partition(job):
        partitions = (mark.moved_to or "",)
    elif _lacks_device(job) and job.partitions == (mark.moved_to,):
        partitions = mark.partitions_before
    own = replace(_own_mark(job), until=mark.until if spent_at is None else int(spent_at), unfit=frozenset())
    theirs = job.excluded | mark.unfit
    if job.edited and job.excluded != mark.excluded_before:  # beside the owner's new list, no node may be left
        own = replace(own, barred=frozenset())
    own = replace(own, excluded_before=theirs) if own.barred else own
    return Update(
        mark=replace(own, partitions_before=()) if is_moved(job) else own,
        excluded=Exclusion(theirs, own.barred) if mark.unfit or own.barred or (mark.to and not job.edited) else None,
        unpin=job.pinned,
        partitions=partitions,
    )


def with_bars(job: Job, update: Update | None, barred: frozenset[str]) -> Update | None:
    """The same update, if it leaves the job with those. While the job is steered, they are only noted."""
    mark = (update and update.mark) or _mark(job)
    was_taken_off = job.edited and not (mark.to or (update and update.mark))
    if mark.barred == barred and not was_taken_off:
        return update
    update = update or Update()
    if mark.to:
        return replace(update, mark=replace(mark, barred=barred))
    theirs = update.excluded.own if update.excluded else job.excluded
    mark = replace(mark, barred=barred, excluded_before=theirs if barred else frozenset(), excluded_digest=None)
    return replace(update, mark=mark, excluded=Exclusion(theirs, barred))


def put_back(job: Job, now: float) -> Update:
    """For good if its patience is over, or Slurm could not place it. Otherwise its patience starts anew."""
    is_over = job.state is State.STUCK or ((_mark(job).until or 0) <= now and not job.blocker)
    if is_half_moved(job) or (is_over and not is_from_earlier_run(job)):
        return undo(job, spent_at=now)
    back = undo(job)
    return replace(back, mark=back.mark and replace(back.mark, until=None))


def release(job: Job, now: float, everything: bool, has_service: bool = True) -> Update | None:
    """What `slurm-hetero release` does to a job, if anything. With no service, nobody would mend a wrong choice."""
    if job.mark is None or not job.pending:
        return None
    gated, is_changed = is_gated(job, now), is_steered(job) or is_half_moved(job) or bool(job.mark.unfit)
    update = None
    if everything and (gated or is_changed or job.mark.barred):
        update = replace(undo(job, spent_at=now), open_gate=gated)
    elif is_changed and ((job.mark.until or 0) <= now or is_from_earlier_run(job) or _lacks_partition(job)):
        update = put_back(job, now)
    elif is_changed and not has_service:
        update = put_back(job, now) if job.blocker else undo(job)
    return with_bars(job, update, frozenset()) if everything or not has_service else update


def _mark(job: Job) -> Mark:
    assert job.mark is not None, "unmarked jobs are never changed"
    return job.mark


def _own_mark(job: Job) -> Mark:
    """Without any steering. A move stays on record: its device counts against limits, or may yet come late."""
    own = replace(_mark(job), to=frozenset(), pinned=False, yields=False, excluded_before=frozenset())
    return replace(own, excluded_digest=None, restarts=job.restarts)


def _lacks_device(job: Job) -> bool:
    return is_steered(job) and _mark(job).moved_to is not None and job.request.accelerator is None


def _lacks_partition(job: Job) -> bool:
    """Its move was undone just as it was finished, and Slurm cannot take a device away."""
    mark = job.mark
    is_back = mark is not None and not mark.to and job.partitions == mark.partitions_before != (mark.moved_to,)
    return is_back and is_moved(job) and job.state is not State.WAITING and not job.blocker
