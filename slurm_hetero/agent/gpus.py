"""Divides what is known of each GPU among the jobs that have a process on it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import (
    GPU_ACTIVITY,
    GPU_MEMORY,
    GPU_MEMORY_ACTIVITY,
    GPU_NEIGHBOURS,
    GPU_POWER,
    IDLE_GPUS,
    STRAY_GPUS,
    Readings,
)

SENT, RECEIVED = "pcie_from_gpu_bytes_per_second", "pcie_to_gpu_bytes_per_second"
_SHARES_OF_TIME = (GPU_ACTIVITY, GPU_MEMORY_ACTIVITY)


@dataclass(slots=True)
class Gpu:
    file: str  # in /dev. The parts of a GPU in MIG mode have the same one.
    readings: Readings = field(default_factory=dict)
    processes: dict[int, Readings] = field(default_factory=dict)
    model: str = ""


def divide(gpus: Sequence[Gpu], jobs: Sequence[LocalJob]) -> Measured:
    job_of = {pid: job.id for job in jobs for pid in job.threads}
    on_each: dict[int, list[Readings]] = defaultdict(list)
    for gpu in gpus:
        by_job: dict[int, Readings] = {}
        for pid in gpu.processes.keys() & job_of.keys():
            own = by_job.setdefault(job_of[pid], {})
            for name, value in gpu.processes[pid].items():
                own[name] = own.get(name, 0) + value
        for job, own in by_job.items():
            # Traffic is not known by process, so it is a job's only while no other job is there.
            whole = {n: v for n, v in gpu.readings.items() if n in _SHARES_OF_TIME or n.endswith("_per_second")}
            own = (whole if len(by_job) == 1 else {}) | own | {GPU_NEIGHBOURS: len(by_job) - 1}
            if GPU_POWER in gpu.readings:
                own[GPU_POWER] = gpu.readings[GPU_POWER] / len(by_job)
            if GPU_ACTIVITY in own:
                own[IDLE_GPUS] = own[GPU_ACTIVITY] == 0
            on_each[job].append(own)
    measured = Measured(jobs={job: _over_gpus(each) for job, each in on_each.items()})
    if gpus:
        measured.node[STRAY_GPUS] = sum(_is_stray(gpu, job_of) for gpu in gpus)
    for gpu in gpus:
        measured.gpus.setdefault(gpu.file, []).append(gpu.readings)
        measured.gpu_models.setdefault(gpu.file, []).append(gpu.model)
    return measured


def _is_stray(gpu: Gpu, job_of: Mapping[int, int]) -> bool:
    """Whether it may work for a job in a way that cannot be traced: through a daemon, or as a graphics card."""
    if (activity := gpu.readings.get(GPU_ACTIVITY)) == 0:
        return False
    if gpu.processes:
        return any(own.get(GPU_ACTIVITY) != 0 for pid, own in gpu.processes.items() if pid not in job_of)
    return activity is not None or GPU_MEMORY not in gpu.readings


def _over_gpus(readings: Sequence[Readings]) -> Readings:
    joined: Readings = {"gpus": len(readings)}
    for name in set.intersection(*map(set, readings)):
        values = [each[name] for each in readings]
        if name in _SHARES_OF_TIME:
            joined[name] = min(1.0, sum(values) / len(values))
        else:  # its memory is the most on any one, which is what a GPU must have for it
            joined[name] = max(values) if name in (GPU_MEMORY, GPU_NEIGHBOURS) else sum(values)
    return joined
