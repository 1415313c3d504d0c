"""The latest jobs of each user's apps, as far as they tell what would lose the next one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_hetero.model.failure import Failure, failure_of
from slurm_hetero.model.job import AT_ONCE_SECONDS, Job
from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.sample import GPU_MEMORY_PEAK

LATEST = 12
_OF_EACH_ENDING = 3  # on each device, however long ago


class Attempt(NamedTuple):
    start: float
    job: int
    device: str
    seconds: float
    limit: float | None = None
    is_whole: bool = False  # or else it runs, or was cut short, and its seconds are only a lower bound
    worked: bool = False
    failure: Failure | None = None
    crashed: bool = False  # at once, and for no reason that names its device
    gpu_bytes: float = 0.0  # the most that it was seen to use of one GPU
    build: str | None = None  # of its program


def attempt_of(job: JobSummary) -> Attempt:
    start, failure = job.start or job.end, job.failure
    if failure is Failure.GPU_MEMORY and job.shared_its_gpu:  # a neighbour may have taken it
        failure = Failure.OWN
    is_own = failure in (None, Failure.OWN)
    limit, peak = job.features.get("asked_seconds"), job.usage.get(GPU_MEMORY_PEAK, 0.0)
    # One that was rescued for its limit would have needed all of it.
    seconds = max(job.end - start, (limit or 0) * (failure is Failure.TIME_LIMIT))
    crashed = is_own and (job.crashed or (failure is Failure.OWN and seconds <= AT_ONCE_SECONDS))
    ended = is_own, job.succeeded, failure, crashed
    return Attempt(start, job.job, job.device, seconds, limit, *ended, peak, job.build)


def as_slurm_shows(job: Job, device: str) -> Attempt:
    """Until its agent's report has come. That may yet show a crash behind its exit code, so it has not worked."""
    start, failure = job.start or 0, failure_of(job, None)
    is_own, seconds = failure in (None, Failure.OWN), (job.end or start) - start
    return Attempt(start, job.raw_id, device, seconds, job.time_limit, is_own, False, failure, is_own and job.crashed)


class Attempts:
    """A user's jobs count for nobody else, so no one can bar a shared app for others."""

    def __init__(self) -> None:
        self._by_user: dict[int, dict[str, list[Attempt]]] = {}  # the app that ran last comes last

    def add(self, user: int, app: str, attempt: Attempt) -> None:
        apps = self._by_user.setdefault(user, {})
        own = joined(apps.pop(app, ()), [attempt])
        apps[app] = own if len(own) <= LATEST else _worth_keeping(own)

    def of(self, user: int, app: str | None) -> list[Attempt]:
        """Oldest first."""
        return self._by_user.get(user, {}).get(app or "", [])

    def users(self) -> Iterable[int]:
        return self._by_user

    def apps_of(self, user: int) -> Iterator[list[Attempt]]:
        """The last to run comes first."""
        return reversed(self._by_user.get(user, {}).values())


def joined(*sources: Iterable[Attempt]) -> list[Attempt]:
    """Of two records of one attempt, the later source's stands."""
    return [each for _, each in sorted({attempt[:2]: attempt for own in sources for attempt in own}.items())]


def _worth_keeping(attempts: list[Attempt]) -> list[Attempt]:
    kept, seen = [], Counter[tuple[str, bool, Failure | None]]()
    for age, each in enumerate(reversed(attempts)):
        seen[ending := (each.device, each.worked, each.failure)] += 1
        if age < LATEST or seen[ending] <= _OF_EACH_ENDING:
            kept.append(each)
    return kept[::-1]
