"""A warm start as evidence for a fit. It gives way to what the site then measures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import AT_ONCE_SECONDS
from slurm_hetero.model.run import NEAR_LIMIT, Allocation, JobSummary
from slurm_hetero.model.warm_start import Ended, WarmStart
from slurm_hetero.predict.speeds import SAME_KIND_SPREAD, Measure, Measures

_AS_APPS = 5  # however many jobs are behind a speed, so many apps that measure it count for as much
_FAILURES = {Ended.FAILED: Failure.OWN, Ended.TIMEOUT: Failure.TIME_LIMIT}


class Past(NamedTuple):
    speeds: Measures = ()  # of the site's usual app
    jobs: Sequence[JobSummary] = ()  # oldest first. Each habit is an app with a name that no real one can have.

    @classmethod
    def of(cls, warm: WarmStart) -> "Past":
        least = SAME_KIND_SPREAD**2 / 2 / _AS_APPS
        speeds = [
            {device: Measure(centre, max(least, variance)) for device, (centre, variance) in group.items()}
            for group in warm.speeds
        ]
        return cls(speeds, sorted(_summaries(warm), key=lambda job: job.end))

    def beside(self, finished: Iterable[JobSummary]) -> "Past":
        """Each job that the service has seen takes the place of its user's oldest with the same request."""
        if not self.jobs:
            return self
        seen, kept = Counter(map(_habit_of, finished)), []
        for job in self.jobs:
            seen[habit := _habit_of(job)] -= 1
            if seen[habit] < 0:
                kept.append(job)
        return self._replace(jobs=kept)


def _habit_of(job: JobSummary) -> tuple[object, ...]:
    given = job.allocation or Allocation()
    return job.user, given.time_limit, given.cores * given.nodes, given.gpus * given.nodes


def _summaries(warm: WarmStart) -> Iterator[JobSummary]:
    for number, (user, limit, cores, gpus, jobs) in enumerate(warm.habits):
        allocation = Allocation(cores=cores, gpus=gpus, time_limit=limit)
        for index, (place, start, seconds, ended) in enumerate(jobs):
            if place >= len(warm.devices):  # the record is damaged
                continue
            is_done = ended is Ended.COMPLETED
            yield JobSummary(
                job=index,
                user=user,
                app=f"/{number}",
                node="",
                device=warm.devices[place],
                start=start,
                end=start + seconds,
                seconds=seconds if is_done and not (limit and seconds >= NEAR_LIMIT * limit) else None,
                succeeded=is_done,
                listed=False,
                failure=_FAILURES.get(ended),
                crashed=ended is Ended.FAILED and seconds <= AT_ONCE_SECONDS,
                features={"asked_seconds": limit} if limit else {},
                allocation=allocation,
            )
