"""What the running and finished jobs of one poll say about those that wait."""

import math
from collections import Counter
from collections.abc import Iterable

from slurm_hetero.model.job import Job, State


class Activity:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._active: Counter[int] = Counter()  # each array's tasks that count against its throttle
        self._last_start: dict[object, int] = {}  # by partition, and by array
        for job in jobs:
            if job.tasks and not job.finished and not job.is_whole_array:
                self._active[job.submission] += 1
            if job.nodes and (job.state is State.RUNNING or job.finished):
                for key in (job.partitions[0], job.tasks and job.tasks.array):
                    self._last_start[key] = max(self._last_start.get(key, 0), job.start or 0)

    def may_start(self, array: Job) -> float:
        """How many more tasks its throttle allows."""
        return ((array.tasks and array.tasks.most_running) or math.inf) - self._active[array.submission]

    def passed_over(self, job: Job, since: float) -> bool:
        """Whether a later job may have started in its place."""
        if job.is_whole_array:
            return self.may_start(job) > 0 and self._last_start.get(job.submission, 0) <= since
        return any(self._last_start.get(each, 0) >= since for each in job.partitions)
