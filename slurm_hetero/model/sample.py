"""What agents publish. A reading that could not be taken is absent, never zero. docs/agent.md lists them all."""

import math
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from slurm_hetero.model.base import Message

Readings = dict[str, float]
POWER, CPU_POWER, GPU_POWER = "power_watts", "cpu_power_watts", "gpu_power_watts"
GPU_MEMORY = "gpu_memory_bytes"  # in use
GPU_MEMORY_PEAK = "gpu_memory_peak_bytes"
GPU_MEMORY_TOTAL = "gpu_memory_total_bytes"
GPU_ACTIVITY, GPU_MEMORY_ACTIVITY, GPU_NEIGHBOURS = "gpu_activity", "gpu_memory_activity", "gpu_neighbours"
INSTRUCTIONS, CYCLES = "instructions_per_second", "cycles_per_second"
CACHE_MISSES, MEMORY_STALLS = "cache_misses_per_second", "memory_stall_cycles_per_second"
CACHE_OCCUPANCY, MEMORY_BANDWIDTH = "cache_occupancy_bytes", "memory_bytes_per_second"
PEAK_BANDWIDTH = "peak_memory_bytes_per_second"
LATENCY_SLOWDOWN, BANDWIDTH_SLOWDOWN = "probe_latency_slowdown", "probe_bandwidth_slowdown"
COUNTED_SLOWDOWN = "counted_slowdown"

SourceState = Literal["ok", "partial", "starting", "missing", "off", "failed", "hung"]


class DeviceSample(Message):
    kind: str
    name: str
    driver: str | None = None
    memory_bytes: float | None = None
    peak_flops: float | None = Field(None, gt=0)  # in single precision
    peak_bytes_per_second: float | None = Field(None, gt=0)


class JobSample(Message):
    app: str | None = None  # from --hetero-app
    command: str | None = None  # the name of its busiest process
    readings: Readings = Field(default_factory=dict)


class NodeSample(Message):
    readings: Readings = Field(default_factory=dict)
    jobs: dict[int, JobSample] = Field(default_factory=dict)
    gpus: tuple[Readings, ...] = ()  # in the order of their device files, as Slurm numbers them
    devices: tuple[DeviceSample, ...] = ()
    sources: dict[str, str] = Field(default_factory=dict)  # each one's SourceState
    policy_error: str | None = None  # why the agent's file was not applied


class Stretch(Message):
    """All the time that a job spent beside one set of neighbours."""

    neighbours: tuple[int, ...]
    seconds: float = Field(gt=0)
    slowdown: float | None = Field(None, gt=0)  # from time spent waiting for a core
    seconds_per_count: float | None = Field(None, gt=0)  # of $HETERO_PROGRESS
    seconds_per_counted: float | None = Field(None, gt=0)  # of what the report's `counter` counts


class JobReport(Message):
    """What an agent saw of a job, once it has left the node."""

    app: str | None = None
    command: str | None = None
    seconds: float | None = Field(None, gt=0)  # absent unless the agent saw both start and end
    stretches: tuple[Stretch, ...] = ()
    counter: str | None = None  # a source of runs
    features: Readings = Field(default_factory=dict)
    usage: Readings = Field(default_factory=dict)  # the mean of each reading, and the peaks of memory
    node: Readings = Field(default_factory=dict)  # as it ended
    devices: tuple[DeviceSample, ...] = ()


def rounded(readings: Mapping[str, float]) -> Readings:
    """Six digits are more than any source knows, and halve a sample. Counts and times keep theirs."""
    finite = ((name, value) for name, value in readings.items() if math.isfinite(value))
    return {name: value if name.startswith("progress") else float(f"{value:.6g}") for name, value in finite}
