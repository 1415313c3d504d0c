"""The time and memory to ask for: the one rule behind `apps`, `diagnose` and the dry run."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slurm_hetero.model.ending import COMPLETED, OUT_OF_MEMORY, TIMEOUT, Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import Sizing
from slurm_hetero.model.run import Allocation, JobSummary
from slurm_hetero.model.sample import MEMORY_PEAK

SHORTEST_SAMPLED_SECONDS = 60  # in less, the samples may well have missed the peak
LEAST_MINUTES, LEAST_MEGABYTES = 5, 100
_MEMORY_MARGIN, _TIME_MARGIN, _AFTER_RUNNING_OUT = 1.25, 1.5, 2
_RECENT_SUBMISSIONS = 20


class Took(NamedTuple):
    """What one finished job was given, and what it took."""

    state: str | None  # see `state_of`
    allocation: Allocation
    seconds: float
    peak_bytes: float | None = None
    seconds_left: float | None = None  # by the total that it printed
    slower: float = 1.0  # its time on the slowest model that the same request can get, over this

    @classmethod
    def of(cls, job: JobSummary, slower: float = 1.0) -> "Took":
        state = state_of(job.ending, job.failure) if job.ending else COMPLETED if job.succeeded else None
        seconds = job.seconds or max(0, job.end - (job.start or job.end))
        return cls(state, job.allocation or Allocation(), seconds, job.usage.get(MEMORY_PEAK), job.seconds_left, slower)

    @property
    def is_telling(self) -> bool:
        return self.state in (COMPLETED, TIMEOUT, OUT_OF_MEMORY)

    @property
    def shows_its_time(self) -> bool:
        """A job that ended early has not shown all that it needs, and one that was moved must still fit its CPU."""
        return self.state == COMPLETED and not self.allocation.moved

    @property
    def shows_its_memory(self) -> bool:
        was_sampled = bool(self.peak_bytes) and self.seconds >= SHORTEST_SAMPLED_SECONDS
        return self.shows_its_time and was_sampled and self.allocation.nodes == 1


def state_of(ending: Ending | None, failure: Failure | None) -> str | None:
    """Slurm's, but a job that quit on the warning of its limit timed out, and one that hid a crash did not complete."""
    if failure is Failure.TIME_LIMIT:
        return TIMEOUT
    return None if ending is None or (failure and ending.state == COMPLETED) else ending.state


def seconds_to_ask(job: Took) -> int:
    if job.state == TIMEOUT:
        ran = max(job.seconds, job.allocation.time_limit or 0)
        seconds = _TIME_MARGIN * (ran + job.seconds_left) if job.seconds_left else _AFTER_RUNNING_OUT * ran
    else:
        seconds = _TIME_MARGIN * job.seconds * job.slower
    step = 60 * (LEAST_MINUTES if seconds <= 3600 else 15 if seconds <= 6 * 3600 else 60)
    return step * max(1, math.ceil(seconds / step))


def megabytes_to_ask(job: Took) -> int:
    """0 if nothing is known of its memory."""
    megabytes = _MEMORY_MARGIN * (job.peak_bytes or 0) / 2**20
    if job.state == OUT_OF_MEMORY:
        megabytes = max(megabytes, _AFTER_RUNNING_OUT * (job.allocation.memory_mb or 0))
    step = 1024 if megabytes > 4096 else LEAST_MEGABYTES
    return step * math.ceil(megabytes / step)


def time_option(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    return f"--time={hours}:{minutes:02}:00"


def memory_option(megabytes: int) -> str:
    return f"--mem={megabytes // 1024}G" if megabytes % 1024 == 0 else f"--mem={megabytes}M"


def sizing_of(jobs: Iterable[Took]) -> Sizing | None:
    """The request that fits each of these. None if none of them completed, or ran out of time or memory."""
    if not (telling := [job for job in jobs if job.is_telling]):
        return None
    times = [job.seconds for job in telling if job.state == COMPLETED]
    timeouts, overflows = (sum(job.state == state for job in telling) for state in (TIMEOUT, OUT_OF_MEMORY))
    knows_time = timeouts or any(job.shows_its_time for job in telling)
    knows_memory = overflows or any(job.shows_its_memory for job in telling)
    return Sizing(
        completed=len(times),
        out_of_time=timeouts,
        out_of_memory=overflows,
        usual_seconds=statistics.median(times) if times else None,
        longest_seconds=max(times, default=None),
        peak_memory_bytes=max(job.peak_bytes or 0 for job in telling) or None,
        ask_seconds=max(map(seconds_to_ask, telling)) if knows_time else None,
        ask_memory_mb=(max(map(megabytes_to_ask, telling)) or None) if knows_memory else None,
    )


def recent(jobs: Sequence[JobSummary]) -> list[JobSummary]:
    """Those of one user's jobs of an app that say what its next one needs. An array counts as one submission.

    A job that ran out counts only until one of another submission has begun after its end, and completed.
    """

    def submission(job: JobSummary) -> str:
        return (job.id or str(job.job)).partition("_")[0]

    newest = sorted(jobs, key=lambda job: -job.end)
    telling = [job for job in newest if Took.of(job).is_telling]
    kept = list(dict.fromkeys(map(submission, telling)))[:_RECENT_SUBMISSIONS]
    began: dict[str, int] = {}
    for job in (job for job in telling if job.succeeded):
        began[submission(job)] = max(began.get(submission(job), 0), job.start or 0)

    def is_mended(job: JobSummary) -> bool:
        return any(began.get(each, 0) >= job.end for each in kept if each != submission(job))

    return [job for job in telling if submission(job) in kept and (job.succeeded or not is_mended(job))]
