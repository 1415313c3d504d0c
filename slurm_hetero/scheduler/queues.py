"""Sorts the pending jobs into what each pass has to do: most of a long queue needs nothing yet."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from slurm_hetero.model.job import ArrayTasks, Job, State
from slurm_hetero.place import steering
from slurm_hetero.place.steering import Phase


@dataclass
class Queue:
    """The jobs of one list of partitions that are to be decided, in the order in which Slurm starts them."""

    front: list[Job] = field(default_factory=list)
    behind: list[Job] = field(default_factory=list)  # a job that we cannot steer, which takes the next slot
    seen: int = 0

    def jobs(self) -> Iterator[Job]:
        return itertools.chain(self.front, self.behind)


@dataclass
class Work:
    queues: dict[tuple[str, ...], Queue] = field(default_factory=lambda: defaultdict(Queue))
    due_back: list[Job] = field(default_factory=list)
    gated_for_nothing: list[Job] = field(default_factory=list)
    blocked: list[Job] = field(default_factory=list)  # marked, and kept back by a hold or by another job
    waiting: list[Job] = field(default_factory=list)  # the first few of each queue at which Slurm would stop
    left: list[Job] = field(default_factory=list)  # those of them that are not ours to steer


def sort_out(
    pending: Iterable[Job], now: float, depth: int, why_left: Callable[[Job], str | None], skip: Callable[[Job], bool]
) -> Work:
    """Beyond the first `depth` of a queue, only jobs that are steered, or held by a begin time, are decided."""
    work, blocked = Work(), set[str]()
    for job in sorted(pending, key=lambda job: job.turn):
        queue = work.queues[job.partitions]
        if job.mark and job.blocker:
            work.blocked.append(job)
        if queue.seen <= depth and stops_slurm(job, now):
            work.waiting.append(job)
        if (queue.seen > depth and _needs_nothing_far_back(job, now, blocked)) or skip(job):
            continue
        phase = steering.phase(job, now)
        if (phase is Phase.READY or phase is Phase.STEERED) and (why := why_left(job)):
            job = replace(job, unsteerable=why) if phase is Phase.STEERED or steering.is_gated(job, now) else job
            phase = Phase.DUE_BACK if phase is Phase.STEERED else Phase.HANDS_OFF
        if phase is Phase.READY or phase is Phase.STEERED:
            queue.seen += 1
            if queue.seen <= depth or phase is Phase.STEERED or (job.eligible or 0) > now:
                (queue.front if blocked.isdisjoint(job.partitions) else queue.behind).append(job)
        elif phase is Phase.DUE_BACK or phase is Phase.HALF_MOVED:
            work.due_back.append(job)
        elif job.state is State.WAITING and steering.is_gated(job, now):
            work.gated_for_nothing.append(job)
        elif job.state is State.WAITING and (job.eligible or 0) <= now:
            blocked.update(job.partitions)
            work.left += [job] * (queue.seen <= depth)
            queue.seen += 1
    return work


def stops_slurm(job: Job, now: float) -> bool:
    """Whether later jobs go by it only through backfill, for as long as it has no room."""
    is_kept_back = job.yields and job.tasks is not None  # by its throttle, so Slurm goes past it
    return job.state is State.WAITING and (job.eligible or 0) <= now and not is_kept_back


def _needs_nothing_far_back(job: Job, now: float, blocked: set[str]) -> bool:
    """A quick answer for most of a long queue: it is not steered or gated, and blocks nothing anew."""
    if (job.eligible or 0) > now:
        return False
    if (mark := job.mark) is None or mark.until or job.unsteerable:
        return not (mark and (mark.to or mark.moved_to or mark.restarts != job.restarts)) and blocked.issuperset(
            job.partitions
        )
    return not mark.to and not mark.moved_to


def first_task(array: Job) -> tuple[Job, Job | None]:
    """An array's next task as a job of its own, and the rest of the array."""
    assert array.tasks
    first, *others = array.tasks.indexes
    task = replace(array, id=f"{array.tasks.array}_{first[0]}", tasks=ArrayTasks(array.tasks.array, (first[:1],)))
    if array.mark and array.yields:  # the array has waited for its throttle, which is not the task's patience
        task = replace(task, mark=replace(array.mark, until=None, yields=False))
    rest = tuple(filter(None, itertools.chain([first[1:]], others)))
    return task, replace(array, tasks=replace(array.tasks, indexes=rest)) if rest else None
