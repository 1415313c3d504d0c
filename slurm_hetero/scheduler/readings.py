"""The little of a node's sample that placement uses. The rest is not kept: 10,000 whole samples fill 150 MiB."""

import math
from typing import NamedTuple

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.sample import EXPECTED_END, GPU_MEMORY, GPU_MEMORY_TOTAL, NodeSample
from slurm_hetero.model.signals import gpu_pressure, pressure

_CLEARLY_MORE = 1.02
_PRESSURE_STEP = 1.25  # pressures are rounded to its powers, so that predictions can be remembered


class JobReadings(NamedTuple):
    app: str | None = None  # from --hetero-app
    command: str | None = None
    pressure: float | None = None
    gpu_pressure: float | None = None
    end: float | None = None  # as its progress foretells it
    failure: Failure | None = None
    gpu_bytes: float = 0.0  # the most so far


class NodeReadings(NamedTuple):
    jobs: dict[int, JobReadings]
    gpu_memory: tuple[tuple[float, float], ...] = ()  # each GPU's bytes: in all, and in use


def readings_of(sample: NodeSample, before: NodeReadings | None = None, now: float = 0.0) -> NodeReadings:
    ends = {raw_id: job.end for raw_id, job in before.jobs.items()} if before else {}
    peaks = {raw_id: job.gpu_bytes for raw_id, job in before.jobs.items()} if before else {}
    jobs = {
        raw_id: JobReadings(
            job.app,
            job.command,
            _stepped(pressure(job.readings, sample.readings)),
            _stepped(gpu_pressure(job.readings)),
            _steadied(job.readings.get(EXPECTED_END), ends.get(raw_id), now),
            job.failure,
            _peak(job.readings.get(GPU_MEMORY, 0.0), peaks.get(raw_id, 0.0)),
        )
        for raw_id, job in sample.jobs.items()
    }
    memory = tuple((gpu.get(GPU_MEMORY_TOTAL, math.inf), gpu.get(GPU_MEMORY, 0.0)) for gpu in sample.gpus)
    return NodeReadings(jobs, memory)


def _steadied(end: float | None, before: float | None, now: float) -> float | None:
    """A node is worked out anew whenever its readings change, so a small change is not taken."""
    return before if end and before and abs(end - before) <= (end - now) / 10 else end


def _peak(used: float, before: float) -> float:
    return used if used > _CLEARLY_MORE * before else before


def _stepped(share: float | None) -> float | None:
    if not share:
        return share
    return float(_PRESSURE_STEP ** round(math.log(min(1.0, max(share, 1e-3)), _PRESSURE_STEP)))
