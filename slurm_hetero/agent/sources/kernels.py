"""How much slower than alone a job's OpenCL kernels run, by the lines that its dispatchers add to $HETERO_KERNELS."""

import os
import re
from collections.abc import Sequence

from slurm_hetero.agent.job_files import MAX_BYTES, JobFile, JobFiles
from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import KERNEL_SLOWDOWN

_LINE = re.compile(rb"^(\d{1,9}\.\d{1,9}) (\d{1,9}\.\d{1,9})$", re.MULTILINE)  # seconds, and what they would be alone


class Kernels:
    def __init__(self, job_files: JobFiles, passive: bool = False) -> None:
        self._files, self._passive = job_files, passive

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        measured = Measured()
        for job in jobs:
            lines = _LINE.findall(b"\n".join(self._files.each(job.id, "kernels", self._take)))
            seconds, alone = (sum(float(line[column]) for line in lines) for column in (0, 1))
            if seconds and alone:
                measured.jobs[job.id] = {KERNEL_SLOWDOWN: seconds / alone}
        return measured

    def _take(self, file: JobFile) -> bytes:
        """A line that comes between the reading and the emptying is lost, which leaves a ratio as true as it was."""
        # A dispatcher does not make the file, which a /dev/shm of the job's own lacks at first.
        with file.open(os.O_RDONLY if self._passive else os.O_RDWR | os.O_CREAT) as (descriptor, _):
            if (content := os.read(descriptor, MAX_BYTES)) and not self._passive:
                os.ftruncate(descriptor, 0)
        return content
