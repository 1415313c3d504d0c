"""The steps by which Slurm is told: one update, or the several that move a job to a device."""

import math
from dataclasses import replace

from slurm_hetero.model.job import Job, Update
from slurm_hetero.model.variant import Needs
from slurm_hetero.place import steering
from slurm_hetero.place.score import Score
from slurm_hetero.scheduler.instructions import ReadJob, ReadNode, Steps, UpdateJob
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox

_SEND_SECONDS = 30  # an update that has waited so long to be sent is out of date
_DEVICE_SEEN_SECONDS = 5  # a device is added only this soon after it was seen free


def send(outbox: Outbox, job: Job, update: Update, open_gate: bool, expires: float | None = None) -> Steps[bool]:
    """Returns whether Slurm is known to have taken it."""
    expires = expires or outbox.now + _SEND_SECONDS
    if open_gate:  # once the gate has lapsed, a new begin time would cost the job its age
        update, expires = replace(update, open_gate=True), min(expires, job.eligible or expires)
    try:
        return (yield from UpdateJob(job, update, expires).ask()) is None
    except NoAnswer:
        return False


def tell(outbox: Outbox, job: Job, update: Update, expires: float | None = None) -> Steps[None]:
    yield from send(outbox, job, update, False, expires)


def move(outbox: Outbox, job: Job, slot: Score, until: float) -> Steps[bool | None]:
    """Changes the partition, reads it back, and only then adds the device. Slurm can refuse and yet apply.

    None if the device has been taken meanwhile. If Slurm cannot be read, NoAnswer is raised, and the next pass puts
    the job back.
    """
    partition, added, needs = slot.pool.partition, slot.pool.added, slot.pool.needs
    assert added
    if not (yield from is_free(slot)):
        return None
    begin = steering.begin_move(job, partition.name, slot.host.node.name, partition.nodes, outbox.now)
    accepted = yield from send(outbox, job, begin, False)
    moved, expires = (yield from ReadJob(job.id).ask()), outbox.now + _DEVICE_SEEN_SECONDS
    # Slurm complains of needs that the variant is about to replace.
    if (
        (accepted or needs)
        and moved
        and moved.mark
        and (finish := steering.finish_move(moved, partition.nodes, until, added, needs))
    ):
        if not (yield from is_free(slot)) or outbox.now >= expires:
            yield from send(outbox, moved, steering.undo(moved), False)
            return None
        if needs:  # which are changed as the job's owner, who cannot write the mark
            if (yield from send(outbox, moved, Update(add_gres=added, needs=needs), False, expires)):
                finish, expires = replace(finish, add_gres=None, needs=None), outbox.now + _SEND_SECONDS
                moved = (yield from ReadJob(job.id).ask()) or moved
            else:
                finish = None
        if finish and (yield from send(outbox, moved, finish, steering.is_gated(moved, outbox.now), expires)):
            return True
        if (moved := (yield from ReadJob(job.id).ask())) and steering.is_moved(moved):
            return True
    if moved and moved.id == job.id and moved.pending:
        back, lost = steering.undo(moved, spent_at=outbox.now), needs and _lost_needs(job, moved)
        # If its owner may not have them back, an administrator can still give them.
        if lost and not (yield from send(outbox, moved, Update(partitions=back.partitions, needs=lost), False)):
            back = replace(back, needs=lost)
        moved = (lost and (yield from ReadJob(job.id).ask())) or moved
        yield from send(outbox, moved, back, steering.is_gated(moved, outbox.now))
    return False


def _lost_needs(job: Job, shown: Job) -> Needs | None:
    """What a refused update has changed all the same."""
    lost = Needs(
        job.shape.cpus_per_task if shown.shape.cpus_per_task != job.shape.cpus_per_task else None,
        job.shape.memory if shown.shape.memory != job.shape.memory and not job.shape.default_memory else None,
        (job.time_limit or math.inf) if shown.time_limit != job.time_limit else None,
    )
    return lost if any(lost) else None


def is_free(slot: Score) -> Steps[bool]:
    node = yield from ReadNode(slot.host.node.name).ask()
    if node is None or not node.available:
        return False
    if slot.pool.added and node.planned and not slot.host.node.planned:  # a flag that the poll showed has been weighed
        return False
    return node.free.holds(slot.opening.holds)
