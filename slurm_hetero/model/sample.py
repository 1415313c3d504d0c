"""What agents publish. A reading that could not be taken is absent, never zero. docs/reference/agent.md lists them."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from slurm_hetero.model.base import AppClaim, Command, Message
from slurm_hetero.model.device import Model
from slurm_hetero.model.failure import Failure

Readings = dict[str, float]
_MOST = 1e24
_SHORT = frozenset(range(256))  # half of all readings, which are quicker found than rounded
_Checked = dict[str, Annotated[float, Field(ge=0, le=_MOST)]]  # anything else is damage
POWER, CPU_POWER, GPU_POWER = "power_watts", "cpu_power_watts", "gpu_power_watts"
GPU_MEMORY = "gpu_memory_bytes"  # in use
MEMORY_PEAK, GPU_MEMORY_PEAK = "memory_peak_bytes", "gpu_memory_peak_bytes"
GPU_MEMORY_TOTAL = "gpu_memory_total_bytes"
GPU_ACTIVITY, GPU_MEMORY_ACTIVITY, GPU_NEIGHBOURS = "gpu_activity", "gpu_memory_activity", "gpu_neighbours"
IDLE_GPUS = "idle_gpus"  # of those on which a job has a process
STRAY_GPUS = "stray_gpus"  # of a node: those that may be at work, and for no job that is known
INSTRUCTIONS, CYCLES = "instructions_per_second", "cycles_per_second"
CACHE_MISSES, MEMORY_STALLS = "cache_misses_per_second", "memory_stall_cycles_per_second"
FLOPS, VECTOR_FLOPS = "flops_per_second", "vector_flops_per_second"  # as single precision: a double counts twice
LOPSIDED_MEMORY = "lopsided_memory_share"
CACHE_OCCUPANCY, MEMORY_BANDWIDTH = "cache_occupancy_bytes", "memory_bytes_per_second"
PEAK_BANDWIDTH = "peak_memory_bytes_per_second"
LATENCY_SLOWDOWN, BANDWIDTH_SLOWDOWN = "probe_latency_slowdown", "probe_bandwidth_slowdown"
COUNTED_SLOWDOWN, KERNEL_SLOWDOWN = "counted_slowdown", "kernel_slowdown"
PRINTED, PRINTED_TIME, PRINTED_UNIT = "progress_printed", "progress_printed_time", "progress_printed_unit"
PRINTED_LEFT, PRINTED_TOTAL, DONE = "progress_printed_left", "progress_printed_total", "progress_done"
EXPECTED_END, EARLIEST_END, LATEST_END = "progress_end", "progress_end_earliest", "progress_end_latest"
QUIET, LONGEST_PAUSE = "progress_quiet_seconds", "progress_longest_pause_seconds"
SECONDS_PER_COUNT = "progress_seconds_per_count"  # beside its present neighbours
PROGRESS_MADE, CORES_USED = "progress", "cores"  # measures of speed, beside the counters that are sources of runs

_Word = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,32}$")]
SourceState = Literal["ok", "partial", "starting", "missing", "off", "failed", "hung"]


class DeviceSample(Message):
    kind: str
    name: str
    driver: str | None = None
    memory_bytes: float | None = None
    peak_flops: float | None = Field(None, gt=0)  # in single precision
    peak_bytes_per_second: float | None = Field(None, gt=0)


class JobSample(Message):
    app: AppClaim | None = None  # from --hetero-app
    command: Command | None = None  # the name of its busiest process
    failure: Failure | None = None  # that has ended its work, though its script may go on
    readings: _Checked = Field(default_factory=dict)


class NodeSample(Message):
    readings: _Checked = Field(default_factory=dict)
    jobs: dict[int, JobSample] = Field(default_factory=dict)
    gpus: tuple[_Checked, ...] = ()  # as Slurm numbers them. One that does not answer has no readings.
    cpu_model: Model | None = None
    instructions: frozenset[_Word] = Field(frozenset(), exclude=True)  # stored with the model, and not in each sample
    gpu_models: tuple[Model, ...] = ()  # of each of `gpus`, or one for all. Empty unless all are known.
    devices: tuple[DeviceSample, ...] = ()
    sources: dict[_Word, _Word] = Field(default_factory=dict, max_length=64)  # each one's SourceState
    policy_error: str | None = None  # why the agent's file was not applied
    clock_offset: float | None = None  # the node's seconds less those of Redis


class Segment(Message):
    """All the time that a job spent beside one set of neighbours."""

    neighbours: tuple[int, ...]
    seconds: float = Field(gt=0)
    slowdown: float | None = Field(None, gt=0)  # from time spent waiting for a core
    seconds_per_count: float | None = Field(None, gt=0)  # of its progress
    seconds_per_counted: float | None = Field(None, gt=0)  # of what the report's `counter` counts
    kernel_slowdown: float | None = Field(None, gt=0)  # by its own OpenCL dispatcher


class Timeline(Message):
    """A job's speed from each of `times` to the next. All times are in seconds since its start."""

    measure: str = Field(pattern=r"^[a-z-]{1,32}$")
    times: tuple[float, ...]
    speeds: tuple[float, ...]
    arrivals: tuple[float, ...] = ()  # of neighbours. Those that were there already come at 0.
    departures: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _has_a_speed_for_each_span(self) -> Self:
        if len(self.times) != len(self.speeds) + 1:
            raise ValueError("there must be one more time than there are speeds")
        return self


class JobReport(Message):
    """What an agent saw of a job, once it has left the node."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    app: AppClaim | None = None
    command: Command | None = None
    seconds: float | None = Field(None, gt=0)  # absent unless the agent saw both start and end
    segments: tuple[Segment, ...] = Field((), alias="stretches")  # its name in Redis
    printed: bool = False  # its progress was read from its output, and not from $HETERO_PROGRESS
    command_seconds: float = Field(0, ge=0)  # of CPU time that its command was seen to use
    build: str | None = Field(None, pattern=r"^[0-9a-f]{1,64}$")  # changes when its program is rebuilt
    counter: str | None = None  # a source of runs
    features: _Checked = Field(default_factory=dict)
    usage: _Checked = Field(default_factory=dict)  # the mean of each reading, and the peaks of memory
    node: _Checked = Field(default_factory=dict)  # as it ended
    devices: tuple[DeviceSample, ...] = ()
    timeline: Timeline | None = None
    seconds_left: float | None = Field(None, gt=0)  # by the total that it printed
    failure: Failure | None = None  # whatever its script's exit code was

    @property
    def neighbours(self) -> list[int]:
        return sorted({raw_id for segment in self.segments for raw_id in segment.neighbours})


def rounded(readings: Mapping[str, float]) -> Readings:
    """Six digits are more than any source knows, and halve a sample. Counts and times keep theirs."""
    return {
        name: float(value) if value in _SHORT or name.startswith("progress") else float(f"{value:.6g}")
        for name, value in readings.items()
        if 0 <= value <= _MOST
    }
