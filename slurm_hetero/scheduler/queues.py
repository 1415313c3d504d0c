"""Sorts the pending jobs into what a pass has to do: most of a long queue needs nothing yet."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from slurm_hetero.model.holdout import HELD_OUT
from slurm_hetero.model.job import Job, State
from slurm_hetero.place import steering
from slurm_hetero.scheduler.phases import Phase
from slurm_hetero.scheduler.tracked import TrackedJob

WhyLeft = Callable[[Job], str | None]
UNDONE = "its steering was undone, so Slurm chooses"
_BLOCKED_A_USER, _MOST_BLOCKED = 64, 2000


@dataclass
class Work:
    # By list of partitions, the jobs to decide, in the order in which Slurm starts them.
    queues: dict[tuple[str, ...], list[TrackedJob]] = field(default_factory=lambda: defaultdict(list))
    behind: set[TrackedJob] = field(default_factory=set)  # those with a job ahead that we cannot steer
    blocked: list[TrackedJob] = field(default_factory=list)  # by a hold or by another job: each user's first
    to_leave: list[tuple[TrackedJob, str | None]] = field(default_factory=list)  # they need an update first, and why
    waiting: list[Job] = field(default_factory=list)  # the first few of each queue at which Slurm would stop
    left: list[Job] = field(default_factory=list)  # those of them that are not ours to steer


def sort_out(pending: Iterable[TrackedJob], now: float, depth: int, why_left: WhyLeft) -> Work:
    """Beyond the first `depth` of a queue, only jobs that are steered, or held by a begin time, are decided."""
    work, stopped, seen, blocked = Work(), set[str](), Counter[tuple[str, ...]](), Counter[int]()
    for tracked in sorted(pending, key=lambda each: each.job.turn):
        job, phase = tracked.job, tracked.phase
        queue, is_near, is_early = work.queues[job.partitions], seen[job.partitions] <= depth, (job.eligible or 0) > now
        if not (is_near or is_early or tracked.resets_age) and (
            phase is Phase.READY or (phase is Phase.UNMARKED and stopped.issuperset(job.partitions))
        ):
            continue
        if is_near and stops_slurm(job, now) and not (tracked.array and tracked.array.is_throttled(job)):
            work.waiting.append(job)
        if tracked.is_busy:
            continue
        is_changed = steering.is_steered(job) or steering.is_gated(job, now)
        if phase is Phase.BLOCKED:
            blocked[job.user] += bool(job.blocker)
            is_among_first = blocked[job.user] <= _BLOCKED_A_USER and len(work.blocked) < _MOST_BLOCKED
            if not (job.blocker and (is_changed or is_among_first)):
                continue
        is_ours = phase in (Phase.READY, Phase.STEERED, Phase.BLOCKED) and now >= tracked.rests_until
        if not (why := why_left(job) if is_ours else job.unsteerable) and is_ours:
            if phase is Phase.BLOCKED:
                work.blocked.append(tracked)
                continue
            seen[job.partitions] += 1
            if seen[job.partitions] <= depth or is_changed or is_early or tracked.resets_age:
                queue.append(tracked)
                work.behind |= set() if stopped.isdisjoint(job.partitions) else {tracked}
        elif is_changed or tracked.resets_age or phase in (Phase.DUE_BACK, Phase.HALF_MOVED):
            work.to_leave.append((tracked, None if now < tracked.rests_until else why or UNDONE))
        elif why == HELD_OUT and not tracked.submission.is_decided:  # it needs no update, but `explain` must know
            work.to_leave.append((tracked, why))
        elif job.state is State.WAITING and not is_early:
            stopped.update(job.partitions)
            work.left += [job] * is_near
            seen[job.partitions] += 1
    return work


def stops_slurm(job: Job, now: float) -> bool:
    """Whether later jobs go by it only through backfill, for as long as it has no room."""
    is_kept_back = job.yields and job.tasks is not None  # by its throttle, so Slurm goes past it
    return job.state is State.WAITING and (job.eligible or 0) <= now and not is_kept_back
