"""The steps that move a job to a device. Slurm can refuse an update and yet apply part of it, so each is read back.

A variant is sent as the job's owner: an administrator's change of time or size exempts a job from those limits.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from slurm_hetero.model.job import STALE, Job, Update
from slurm_hetero.model.variant import Needs
from slurm_hetero.place import steering
from slurm_hetero.place.score import Score
from slurm_hetero.scheduler.actions import Move
from slurm_hetero.scheduler.instructions import ReadJob, ReadNode, Steps
from slurm_hetero.scheduler.outbox import Outbox

Send = Callable[[Job, Update, float], Steps[str | None]]  # by the time given. Returns why it was not taken.
_DEVICE_SEEN_SECONDS = 5  # a device is added only this soon after it was seen free


def move(outbox: Outbox, send: Send, action: Move) -> Steps[str | None]:
    """Returns why it was not made: STALE if the job or the device is no longer as it was.

    If Slurm cannot be read, NoAnswer is raised, and the next pass puts the job back.
    """
    job, (slot,), until = action.job, action.slots, action.request.until
    partition, added, needs = slot.pool.partition, slot.pool.added, slot.pool.needs
    assert added and until
    kept_to_list = replace(job, excluded=job.excluded | slot.pool.unlisted)
    begin = steering.begin_move(kept_to_list, partition.name, slot.host.node.name, partition.nodes, outbox.now)
    if (refusal := (yield from send(job, begin, math.inf))) == STALE:
        return STALE
    shown, expires = (yield from _read(job)), outbox.now + _DEVICE_SEEN_SECONDS
    is_edited = shown is not None and bool(shown.edited or shown.blocker or _has_other_terms(job, shown))
    finish = None if is_edited else shown and steering.finish_move(shown, partition.nodes, until, added, needs)
    if shown and finish and (needs or not refusal):  # Slurm complains of needs that the variant is about to replace
        if not (yield from is_free(slot)) or outbox.now >= expires:
            yield from send(shown, _as_before(action, shown), math.inf)
            return STALE
        # Needs are changed as the job's owner, who cannot write the mark.
        adding = Update(add_gres=added, needs=needs) if needs else _opening(outbox, shown, finish)
        if not ((refusal := (yield from send(shown, adding, expires))) or needs):
            return None
        if (shown := (yield from _read(job))) and (steering.is_moved(shown) or not shown.pending):
            if shown.pending and not refusal:
                is_as_left = steering.is_steered(shown) and not shown.edited
                rest = replace(finish, add_gres=None, needs=None) if is_as_left else Update()
                yield from send(shown, _opening(outbox, shown, rest), math.inf)
            return None if steering.is_moved(shown) else STALE
    if shown and shown.pending and not (is_edited or refusal == STALE):
        yield from _take_back(outbox, send, shown, before=job if finish and needs else None)
    elif shown and shown.pending and steering.is_half_moved(shown):  # it may be tried again
        yield from send(shown, steering.undo(shown), math.inf)
    return refusal or STALE


def is_free(slot: Score) -> Steps[bool]:
    node = yield from ReadNode(slot.host.node.name).ask()
    if node is None or not node.available:
        return False
    is_newly_planned = node.planned and not slot.host.node.planned  # a flag that the poll showed has been weighed
    return node.free.holds(slot.opening.holds) and not (slot.pool.added and (is_newly_planned or node.completing))


def _as_before(action: Move, shown: Job) -> Update:
    """A job that was made to wait goes on waiting, or Slurm would start it on any node before it is decided again."""
    mark, until = action.job.mark, action.request.until
    assert mark and until
    yields = mark.yields or (action.job.tasks is not None and len(mark.to) == 1)  # as its array did
    to = frozenset() if action.job.edited else mark.to & action.own_nodes  # its owner may have ruled those out
    return steering.narrow(shown, to, action.own_nodes, until, yields) or steering.undo(shown)


def _read(job: Job) -> Steps[Job | None]:
    shown = yield from ReadJob(job.id).ask()
    return shown if shown and shown.id == job.id else None


def _opening(outbox: Outbox, job: Job, update: Update) -> Update:
    return steering.with_gate_opened(job, update, outbox.now) or update


def _has_other_terms(checked: Job, shown: Job) -> bool:
    """A job without --time is shown with its partition's limit, which the move itself changes."""
    has_own_time = checked.mark is not None and "time" in (checked.mark.options or ())
    is_longer = has_own_time and (shown.time_limit or math.inf) > (checked.time_limit or math.inf)
    return is_longer or (shown.account, shown.qos) != (checked.account, checked.qos)


def _take_back(outbox: Outbox, send: Send, shown: Job, before: Job | None) -> Steps[None]:
    """For good, since Slurm has refused. `before` is the job before its variant was sent, if one was."""
    if lost := before and _lost_needs(before, shown):
        yield from send(shown, Update(partitions=steering.undo(shown).partitions, needs=lost), math.inf)
        shown = (yield from _read(shown)) or shown
    # If its owner may not have its needs back, an administrator can still give them.
    back = replace(steering.undo(shown, spent_at=outbox.now), needs=_lost_needs(before, shown) if before else None)
    yield from send(shown, _opening(outbox, shown, back), math.inf)


def _lost_needs(job: Job, shown: Job) -> Needs | None:
    """What a refused variant has changed all the same."""
    lost = Needs(
        job.shape.cpus_per_task if shown.shape.cpus_per_task != job.shape.cpus_per_task else None,
        job.shape.memory if shown.shape.memory != job.shape.memory and not job.shape.default_memory else None,
        (job.time_limit or math.inf) if shown.time_limit != job.time_limit else None,
    )
    return lost if any(lost) else None
