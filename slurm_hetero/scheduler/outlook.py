"""What a running job's readings, or else its app's history, say of its end and of whether it still works."""

import math
from collections.abc import Mapping
from statistics import NormalDist

from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.outlook import End, Pause
from slurm_hetero.model.sample import (
    DONE,
    EARLIEST_END,
    EXPECTED_END,
    IDLE_GPUS,
    LATEST_END,
    LONGEST_PAUSE,
    QUIET,
    STRAY_GPUS,
    Readings,
)
from slurm_hetero.predict.estimate import Z90
from slurm_hetero.predict.knowledge import Knowledge

_QUICKER, _SLOWER = 1.05, 1.15  # than at any time so far, which a job may yet be
_WARMS_UP_UNTIL, _QUICKER_ONCE_WARM = 0.1, 1.5  # a share of its work, and what is added to _QUICKER at its start
_PAUSES_TO_STALL = 3
# A young job has not shown its pauses, such as that of its first checkpoint.
_LEAST_STALL_SECONDS, _STALL_SHARE, _MOST_FOR_YOUTH_SECONDS = 30, 0.5, 600
_NORMAL = NormalDist()


def limit_end(job: Job, partitions: Mapping[str, Partition]) -> float | None:
    """When Slurm will end it. None if never."""
    if not (job.time_limit and job.start):
        return None
    partition = partitions.get(job.partitions[0])
    end = job.start + job.time_limit + _suspended_seconds(job) + (partition.overtime if partition else 0)
    return end if end < math.inf else None


def means_to_stop_at_its_limit(job: Job) -> bool:
    """As one with --signal does, which may keep its work."""
    return job.mark is not None and "signal" in (job.mark.options or ())


def end_by_progress(job: Job, readings: Readings, now: float) -> End | None:
    """None too once it is well overdue: it does something that its total did not count."""
    ran = max(1.0, now - (job.start or now))
    if EARLIEST_END not in readings or now - readings.get(LATEST_END, 0) > (_SLOWER - 1) * ran:
        return None
    best, worst = (max(0.0, readings[name] - now) for name in (EARLIEST_END, LATEST_END))
    best *= max(0.0, 1 - _suspended_seconds(job) / ran)  # its paces hold that time, and its limit does not
    seen = min(readings.get(DONE, 1.0), ran / (ran + best))  # it may have begun from a checkpoint
    quicker = _QUICKER + _QUICKER_ONCE_WARM * max(0.0, 1 - seen / _WARMS_UP_UNTIL)
    expected = min(max(best, readings.get(EXPECTED_END, now + (best + worst) / 2) - now), worst)
    return End(now + expected, now + best / quicker, now + worst * _SLOWER, now + best)


def end_by_history(
    job: Job, app: str | None, device: str, slowdown: float, knowledge: Knowledge, now: float
) -> End | None:
    """From the runs that its owner may know of. None too once it has outlasted nearly all of them."""
    predictor = knowledge.for_showing(app, job.user)
    if not (job.start and app and predictor.knows_length(app, job.user)):
        return None
    slowdown = slowdown if knowledge.shown.allows_slowdowns(app, device, job.user) else 1.0
    start, alone = job.start + _suspended_seconds(job), predictor.job_seconds(job, app, device)
    if alone is None or (ran := max(1.0, now - start)) >= alone.high * slowdown:
        return None
    # The middle of the runs that last longer than it has.
    spread = max(1e-6, math.log(alone.high / alone.value) / Z90)
    passed = _NORMAL.cdf(math.log(ran / (alone.value * slowdown)) / spread)
    seconds = min(alone.high, alone.value * math.exp(spread * _NORMAL.inv_cdf((1 + passed) / 2)))
    earliest = max(ran, alone.low * min(1.0, slowdown))  # its neighbours may leave
    return End(start + seconds * slowdown, start + earliest, start + alone.high * slowdown)


def pause_of(readings: Readings) -> Pause | None:
    return Pause(readings[QUIET], readings[LONGEST_PAUSE]) if QUIET in readings and LONGEST_PAUSE in readings else None


def has_stalled(job: Job, pause: Pause, now: float) -> bool:
    for_youth = min(_MOST_FOR_YOUTH_SECONDS, _STALL_SHARE * (now - pause.seconds - (job.start or now)))
    return pause.seconds > max(_LEAST_STALL_SECONDS, for_youth, _PAUSES_TO_STALL * pause.longest)


def idle_gpus(job: Job, readings: Readings, node: Readings) -> int | None:
    """Of those that it holds on this node, at this moment."""
    held = job.request.accelerator
    if held is None or not held.device.startswith("gpu") or STRAY_GPUS not in node:
        return None
    count = held.count if held.name == "gpu" else 1
    unused = count - round(readings.get("gpus", 0) - readings.get(IDLE_GPUS, 0))
    idle = unused - round(node[STRAY_GPUS])
    # Slurm may spread a job's GPUs unevenly over its nodes.
    if idle > 0 and (job.node_count == 1 or idle == count):
        return idle
    return 0 if unused <= 0 and IDLE_GPUS in readings else None


def _suspended_seconds(job: Job) -> float:
    """Slurm moves a job's end by them."""
    return max(0.0, job.end - job.start - job.time_limit) if job.end and job.start and job.time_limit else 0.0
