"""Why a job failed, as far as that bears on its device. Nothing more of its output leaves its node."""

import signal
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from slurm_hetero.model.ending import REQUEUED, TIMEOUT

if TYPE_CHECKING:
    from slurm_hetero.model.job import Job
    from slurm_hetero.model.sample import JobReport

_WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_WARNING_SECONDS, _WARNING_SHARE = 120, 0.1  # of a limit. Slurm sends --signal up to a minute early.


class Failure(StrEnum):
    ARCHITECTURE = auto()  # it was built for another processor or GPU
    GPU_MEMORY = auto()
    TIME_LIMIT = auto()
    OWN = auto()  # anything else, which another device would not mend

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Failure.ARCHITECTURE: "wrong architecture",
    Failure.GPU_MEMORY: "out of GPU memory",
    Failure.TIME_LIMIT: "time limit",
    Failure.OWN: "its own fault",
}
CANNOT_RUN = (Failure.ARCHITECTURE, Failure.GPU_MEMORY)  # on that device, however long it is given


def failure_of(job: "Job", report: "JobReport | None") -> Failure | None:
    """Of a job that has ended. One that was cancelled or preempted, or whose node failed, has none."""
    if job.ending and job.ending.state == REQUEUED:
        return job.mark.rescued_for if job.mark else None
    seen = possible_for(job, report.failure) if report else None
    if job.ending and job.ending.state == TIMEOUT:
        return seen if seen in CANNOT_RUN else Failure.TIME_LIMIT
    if not job.has_error:
        return seen if job.succeeded else None
    if seen and seen is not Failure.OWN:
        return seen
    if job.ending and job.ending.killed_by == signal.SIGILL:
        return Failure.ARCHITECTURE
    return Failure.TIME_LIMIT if _quit_on_warning(job) else Failure.OWN


def possible_for(job: "Job", failure: Failure | None) -> Failure | None:
    """Some libraries have the same words for a lack of the host's memory as for the GPU's."""
    return Failure.OWN if failure is Failure.GPU_MEMORY and job.request.accelerator is None else failure


def _quit_on_warning(job: "Job") -> bool:
    asked = job.mark is not None and "signal" in (job.mark.options or ())
    if not (job.time_limit and (asked or (job.ending and job.ending.killed_by in _WARNING_SIGNALS))):
        return False
    left = job.time_limit - ((job.end or 0) - (job.start or 0))
    return left <= min(job.time_limit / 2, max(_WARNING_SECONDS, _WARNING_SHARE * job.time_limit))
