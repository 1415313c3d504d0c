"""How much of its request a job used, and what to ask for next time."""

import math
from collections.abc import Iterator
from typing import Literal

from slurm_hetero.model.base import Message
from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.ending import COMPLETED, OUT_OF_MEMORY, TIMEOUT
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.sample import GPU_ACTIVITY, GPU_MEMORY_PEAK, MEMORY_PEAK

_LITTLE, _NEARLY_ALL = 0.5, 0.9  # of a request. Between them, it is left as it is.
_MEMORY_MARGIN, _TIME_MARGIN, _AFTER_RUNNING_OUT = 1.25, 1.5, 2
_SHORTEST_SAMPLED_SECONDS = 60  # in less, the samples may well have missed the peak
_LEAST_MINUTES = 5


class UsageRow(Message):
    resource: Literal["cores", "memory", "gpus", "gpu-memory", "time"]
    asked: float | None  # in cores, bytes, GPUs or seconds
    used: float | None
    next_request: str | None = None  # an option of sbatch, if the request should change


def rows(file: JobFile) -> Iterator[UsageRow]:
    job = file.facts
    asked, readings, state = job.allocation, job.readings, job.ending.state if job.ending else None
    # A job that ended early has not shown all that it needs, and one that was moved must still fit its CPU.
    may_shrink = state == COMPLETED and not asked.moved
    was_sampled = job.seconds >= _SHORTEST_SAMPLED_SECONDS
    cores = _cores(job) if may_shrink and was_sampled else None
    yield UsageRow(resource="cores", asked=asked.cores, used=readings.get("cpu_cores"), next_request=cores)
    peak = readings.get("memory_bytes" if job.running else MEMORY_PEAK)
    memory = _memory(asked.memory_mb, peak and peak / 2**20, state, may_shrink and was_sampled and asked.nodes == 1)
    yield UsageRow(resource="memory", asked=asked.memory_mb and asked.memory_mb << 20, used=peak, next_request=memory)
    if kind_of(job.device) == "gpu":
        busy = readings[GPU_ACTIVITY] * readings.get("gpus", 1) if GPU_ACTIVITY in readings else None
        yield UsageRow(resource="gpus", asked=asked.gpus or None, used=busy)
        held = readings.get("gpu_memory_bytes" if job.running else GPU_MEMORY_PEAK)
        yield UsageRow(resource="gpu-memory", asked=None, used=held)
    time = _time(file, state, may_shrink)
    yield UsageRow(resource="time", asked=asked.time_limit, used=job.seconds, next_request=time)


def _cores(job: JobFacts) -> str | None:
    """Only for a job of one task. A thread that waited for a core, behind a neighbour, still needs one."""
    asked, readings = job.allocation, job.readings
    if not is_cpu(job.device) or (asked.nodes, asked.ntasks) != (1, 1) or "cpu_cores" not in readings:
        return None
    wanted = readings["cpu_cores"] + readings.get("waiting_cores", 0)
    cores = max(1, math.ceil(wanted - 0.1)) * asked.threads_per_core
    return f"--cpus-per-task={cores}" if cores <= _LITTLE * asked.cores else None


def _memory(asked_mb: int | None, peak_mb: float | None, state: str | None, may_shrink: bool) -> str | None:
    if not asked_mb:
        return None
    if state == OUT_OF_MEMORY:
        return _memory_option(_AFTER_RUNNING_OUT * asked_mb)
    if not (state and peak_mb):
        return None
    option = _memory_option(_MEMORY_MARGIN * peak_mb)
    is_spare = may_shrink and max(peak_mb, 100) < _LITTLE * asked_mb
    return option if is_spare or peak_mb > _NEARLY_ALL * asked_mb else None


def _memory_option(megabytes: float) -> str:
    return f"--mem={math.ceil(megabytes / 1024)}G" if megabytes > 4096 else f"--mem={100 * math.ceil(megabytes / 100)}M"


def _time(file: JobFile, state: str | None, may_shrink: bool) -> str | None:
    job, limit = file.facts, file.facts.allocation.time_limit
    if state == TIMEOUT:
        ran = max(job.seconds, limit or 0)
        return _time_option(_TIME_MARGIN * (ran + job.seconds_left) if job.seconds_left else _AFTER_RUNNING_OUT * ran)
    if state == COMPLETED and limit and job.seconds > _NEARLY_ALL * limit:
        return _time_option(_TIME_MARGIN * job.seconds)
    # The same request can get a slower model of its device.
    alike = (each for each in file.elsewhere if each.tried and kind_of(each.device) == kind_of(job.device))
    longest = job.seconds * max([1, *(each.time_ratio[0] for each in alike if each.time_ratio)])
    is_spare = may_shrink and max(longest, 60 * _LEAST_MINUTES) < _LITTLE * (limit or math.inf)
    return _time_option(_TIME_MARGIN * longest) if is_spare else None


def _time_option(seconds: float) -> str:
    step = _LEAST_MINUTES if seconds <= 3600 else 15 if seconds <= 6 * 3600 else 60
    hours, minutes = divmod(step * max(1, math.ceil(seconds / 60 / step)), 60)
    return f"--time={hours}:{minutes:02}:00"
