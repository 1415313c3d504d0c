"""How much of its request a job used, and what to ask for next time."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from slurm_hetero.model.base import Message
from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.ending import COMPLETED, OUT_OF_MEMORY, TIMEOUT
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.sample import GPU_ACTIVITY, GPU_MEMORY_PEAK, MEMORY_PEAK
from slurm_hetero.predict import sizing
from slurm_hetero.predict.sizing import Took

_LITTLE, _NEARLY_ALL = 0.5, 0.9  # of a request. Between them, it is left as it is.


class UsageRow(Message):
    resource: Literal["cores", "memory", "gpus", "gpu-memory", "time"]
    asked: float | None  # in cores, bytes, GPUs or seconds
    used: float | None
    next_request: str | None = None  # an option of sbatch, if the request should change


def rows(file: JobFile) -> Iterator[UsageRow]:
    job, used = file.facts, took(file)
    asked, readings = job.allocation, job.readings
    cores = _cores(job) if _shows_its_cores(used) else None
    yield UsageRow(resource="cores", asked=asked.cores, used=readings.get("cpu_cores"), next_request=cores)
    peak = readings.get("memory_bytes" if job.running else MEMORY_PEAK)
    memory = _memory(used) if job.ending else None
    yield UsageRow(resource="memory", asked=asked.memory_mb and asked.memory_mb << 20, used=peak, next_request=memory)
    if kind_of(job.device) == "gpu":
        busy = readings[GPU_ACTIVITY] * readings.get("gpus", 1) if GPU_ACTIVITY in readings else None
        yield UsageRow(resource="gpus", asked=asked.gpus or None, used=busy)
        held = readings.get("gpu_memory_bytes" if job.running else GPU_MEMORY_PEAK)
        yield UsageRow(resource="gpu-memory", asked=None, used=held)
    yield UsageRow(resource="time", asked=asked.time_limit, used=job.seconds, next_request=_time(used))


def rows_for_all(files: Sequence[JobFile], is_over: bool) -> Iterator[UsageRow]:
    """The most that any of an array's ended tasks used, and a request that fits each of them.

    The long tasks end last, so nothing shrinks until the array `is_over`.
    """
    by_resource: dict[str, list[UsageRow]] = {}
    for row in (row for file in files for row in rows(file)):
        by_resource.setdefault(row.resource, []).append(row)
    options = _options_for_all(files, is_over)
    for resource, each in by_resource.items():
        asked, used = ([value for row in each if (value := getattr(row, key)) is not None] for key in ("asked", "used"))
        most = {"asked": max(asked, default=None), "used": max(used, default=None)}
        yield each[0].model_copy(update=most | {"next_request": options.get(resource)})


def _options_for_all(files: Sequence[JobFile], is_over: bool) -> dict[str, str | None]:
    tasks = list(map(took, files))
    if (fit := sizing.sizing_of(tasks)) is None:
        return {}
    # A task that crashed has not shown all that it needs, but it needs no less than it took.
    longest, largest = max(tasks, key=sizing.seconds_to_ask), max(tasks, key=sizing.megabytes_to_ask)
    seconds, megabytes = sizing.seconds_to_ask(longest), sizing.megabytes_to_ask(largest)
    needs_time = is_over or seconds > (longest.allocation.time_limit or math.inf)
    needs_memory = is_over or megabytes > (largest.allocation.memory_mb or math.inf)
    cores = [_needed_cores(file.facts) for file in files]
    may_shrink = is_over and all(cores) and all(_shows_its_cores(task) for task in tasks if task.state == COMPLETED)
    return {
        "cores": _cores(files[cores.index(max(filter(None, cores)))].facts) if may_shrink and fit.completed else None,
        "memory": sizing.memory_option(megabytes) if fit.ask_memory_mb and needs_memory else None,
        "time": sizing.time_option(seconds) if fit.ask_seconds and needs_time else None,
    }


def _shows_its_cores(job: Took) -> bool:
    return job.shows_its_time and job.seconds >= sizing.SHORTEST_SAMPLED_SECONDS


def _cores(job: JobFacts) -> str | None:
    cores = _needed_cores(job)
    return f"--cpus-per-task={cores}" if cores and cores <= _LITTLE * job.allocation.cores else None


def _needed_cores(job: JobFacts) -> int | None:
    """Only for a job of one task. A thread that waited for a core, behind a neighbour, still needs one."""
    asked, readings = job.allocation, job.readings
    if not is_cpu(job.device) or (asked.nodes, asked.ntasks) != (1, 1) or "cpu_cores" not in readings:
        return None
    wanted = readings["cpu_cores"] + readings.get("waiting_cores", 0)
    return max(1, math.ceil(wanted - 0.1)) * asked.threads_per_core


def took(file: JobFile) -> Took:
    job = file.facts
    # The same request can get a slower model of its device.
    alike = (each for each in file.elsewhere if each.tried and kind_of(each.device) == kind_of(job.device))
    slower = max([1, *(each.time_ratio[0] for each in alike if each.time_ratio)])
    state, peak = sizing.state_of(job.ending, job.failure), job.readings.get(MEMORY_PEAK)
    return Took(state, job.allocation, job.seconds, peak, job.seconds_left, slower)


def _memory(job: Took) -> str | None:
    if not (asked_mb := job.allocation.memory_mb):
        return None
    peak_mb = (job.peak_bytes or 0) / 2**20
    is_short = job.state == OUT_OF_MEMORY or peak_mb > _NEARLY_ALL * asked_mb
    is_spare = job.shows_its_memory and max(peak_mb, sizing.LEAST_MEGABYTES) < _LITTLE * asked_mb
    return sizing.memory_option(sizing.megabytes_to_ask(job)) if is_short or is_spare else None


def _time(job: Took) -> str | None:
    limit = job.allocation.time_limit or math.inf
    is_short = job.state == TIMEOUT or (job.state == COMPLETED and job.seconds > _NEARLY_ALL * limit)
    is_spare = job.shows_its_time and max(job.seconds * job.slower, 60 * sizing.LEAST_MINUTES) < _LITTLE * limit
    return sizing.time_option(sizing.seconds_to_ask(job)) if is_short or is_spare else None
