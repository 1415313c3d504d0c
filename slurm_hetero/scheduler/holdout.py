"""What is kept of a job that was drawn for the comparison with plain Slurm."""

import zlib

from slurm_hetero.model.ending import REQUEUED
from slurm_hetero.model.holdout import HELD_OUT
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Node
from slurm_hetero.model.run import Drawn
from slurm_hetero.scheduler import decisions
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View


def note_start(outbox: Outbox, view: View, tracked: TrackedJob) -> None:
    """So that `explain` can tell of a job that no pass has reached."""
    if not tracked.submission.is_decided and view.draws.hold_out(job := tracked.job):
        decision = decisions.with_no_slot(job, outbox.now, HELD_OUT)
        decisions.record(outbox, tracked, decision.model_copy(update={"job": str(job.submission)}))


def drawn(view: View, tracked: TrackedJob, node: Node) -> Drawn | None:
    """Of a job that has ended, on this node among others."""
    if (draw := view.draws.of(job := tracked.job)) is None:
        return None
    was_requeued = job.ending is not None and job.ending.state == REQUEUED
    return Drawn(*draw, job.submission, _likeness(tracked), _billing_rate(view, job, node), was_requeued)


def _likeness(tracked: TrackedJob) -> int:
    """From nothing that placement can change. Its app's name will not do: a script may run another command on a GPU."""
    mark, script = tracked.job.mark, tracked.submission.script
    assert mark
    limit = tracked.job.time_limit if "time" in (mark.options or ()) and not mark.variants else None
    return zlib.crc32(ascii((mark.app or (script and (script.name, script.kind)), mark.size, limit)).encode())


def _billing_rate(view: View, job: Job, node: Node) -> float | None:
    if (partition := view.partitions.get(job.partitions[0])) is None:
        return None
    held = node.total if job.exclusive else node.typed(job.request, view.gpus.known(job.raw_id, node, job))
    return partition.billing_rate(held) * job.node_count
