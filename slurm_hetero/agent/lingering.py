"""Jobs with --hetero-retry whose scripts have ended. spank/linger.c holds each back, if it is told to."""

import contextlib
import socket
from dataclasses import dataclass

from slurm_hetero.agent.descriptors import Descriptor
from slurm_hetero.agent.failures import Verdict
from slurm_hetero.model.failure import CANNOT_RUN
from slurm_hetero.model.sample import JobSample


@dataclass(slots=True)
class _Job:
    plugin: Descriptor  # a socket. Closing it lets the job end, unless it has been told to stay.
    verdict: Verdict
    sample: JobSample
    is_told: bool = False


class Lingering:
    def __init__(self) -> None:
        self._jobs: dict[int, _Job] = {}

    def add(self, job: int, plugin: Descriptor, verdict: Verdict, sample: JobSample) -> None:
        self._jobs[job] = _Job(plugin, verdict, sample)

    @property
    def awaits_verdict(self) -> bool:
        return any(each.sample.failure is None for each in self._jobs.values())

    def take_verdicts(self, now: float) -> bool:
        """Returns whether there is a new failure to publish."""
        due = {job: each for job, each in self._jobs.items() if not each.sample.failure and each.verdict.is_in(now)}
        for job, each in due.items():
            each.sample = each.sample.model_copy(update={"failure": each.verdict.failure})
            if each.sample.failure not in CANNOT_RUN:
                del self._jobs[job]
        return not self._jobs.keys().isdisjoint(due)

    def samples(self) -> dict[int, JobSample]:
        """Of those that a device has failed, for as long as they stay."""
        self._jobs = {job: each for job, each in self._jobs.items() if not (each.is_told and _has_left(each.plugin))}
        return {job: each.sample for job, each in self._jobs.items() if each.sample.failure}

    def tell(self, is_published: bool) -> None:
        """A job stays only if the service can know of its failure."""
        for job, each in [*self._jobs.items()]:
            if each.sample.failure and not each.is_told:
                each.is_told = is_published and _tell_to_stay(each.plugin)
                if not each.is_told:
                    del self._jobs[job]


def _tell_to_stay(plugin: Descriptor) -> bool:
    with contextlib.suppress(OSError), plugin.as_socket() as line:
        return bool(line.send(b"y", socket.MSG_DONTWAIT))
    return False


def _has_left(plugin: Descriptor) -> bool:
    try:
        with plugin.as_socket() as line:
            return not line.recv(1, socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
