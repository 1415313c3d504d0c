"""The rising count that a job writes to $HETERO_PROGRESS."""

import os
import re
import time
from collections.abc import Sequence

from slurm_hetero.agent.job_files import JobFile, JobFiles, is_large
from slurm_hetero.agent.sources import LocalJob, Measured

TAIL_BYTES = 128


def last_count(tail: bytes) -> float | None:
    """The number on the last line. A job may overwrite the file or append to it."""
    match = re.search(rb"(?:^|[\s\0])(\d{1,18}(?:\.\d{1,18})?)\s*\Z", tail)
    return float(match[1]) if match else None


class Progress:
    def __init__(self, job_files: JobFiles, passive: bool = False) -> None:
        self._files, self._passive = job_files, passive

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        measured = Measured()
        for job in jobs:
            if counts := list(filter(None, self._files.each(job.id, "progress", self._take))):
                written, count = max(counts)
                # The time of the write, so that a count that rises in rare steps still gives a true rate.
                measured.jobs[job.id] = {"progress": count, "progress_time": now - (time.time() - written)}
        return measured

    def _take(self, file: JobFile) -> tuple[float, float] | None:
        """When the count was written, and the count."""
        with file.open(os.O_RDONLY if self._passive else os.O_RDWR) as (descriptor, status):
            count = last_count(os.pread(descriptor, TAIL_BYTES, max(0, status.st_size - TAIL_BYTES)))
            if is_large(status) and not self._passive:
                os.ftruncate(descriptor, 0)
        return None if count is None else (status.st_ctime, count)
