"""What a job's readings say of its slowdown, of its pressure on others, and of its app."""

from collections.abc import Mapping, Sequence

from slurm_hetero.model.run import GPU_WORK, INSTRUCTIONS_RETIRED, Sharing
from slurm_hetero.model.sample import (
    BANDWIDTH_SLOWDOWN,
    CACHE_MISSES,
    CACHE_OCCUPANCY,
    COUNTED_SLOWDOWN,
    CPU_POWER,
    CYCLES,
    GPU_ACTIVITY,
    GPU_MEMORY_ACTIVITY,
    GPU_NEIGHBOURS,
    GPU_POWER,
    INSTRUCTIONS,
    LATENCY_SLOWDOWN,
    MEMORY_BANDWIDTH,
    MEMORY_STALLS,
    PEAK_BANDWIDTH,
    POWER,
    JobReport,
    NodeSample,
    Readings,
)

_Readings = Mapping[str, float]
_LINE_BYTES = 64
_PROBE_NOISE = 1.1
# These are features as they are. The others below are ratios, so that they do not grow with the job's size.
_PLAIN_FEATURES = (
    *(GPU_MEMORY_ACTIVITY, CACHE_OCCUPANCY, "memory_bytes", "mcdram_bytes", "remote_memory_share"),
    *("psi_cpu_some", "psi_memory_some", "psi_io_some", "major_faults_per_second"),
    *("cache_neighbours", "numa_neighbours"),
)
_RATIOS = {
    "instructions_per_cycle": (INSTRUCTIONS, CYCLES),
    "cache_misses_per_instruction": (CACHE_MISSES, INSTRUCTIONS),
    "memory_stall_share": (MEMORY_STALLS, CYCLES),
    "shared_core_share": ("shared_physical_cores", "allowed_cores"),
    "throttled_share": ("throttled_cores", "allowed_cores"),
    "context_switches_per_core": ("context_switches_per_second", "allowed_cores"),
}
_TRAFFIC = ("io", "pcie", "nvlink")


def wanted_cores(job: _Readings) -> float | None:
    """The cores that a job would keep busy if no other job were in its way."""
    if "cpu_cores" not in job:
        return None
    # A thread that its own quota holds back counts as waiting. So would threads beyond its cores, on an empty node.
    wanted = job["cpu_cores"] + max(0.0, job.get("waiting_cores", 0) - job.get("throttled_cores", 0))
    return min(wanted, job.get("allowed_cores", wanted))


def core_wait_slowdown(job: _Readings) -> float | None:
    """How much longer a job takes for waiting on cores. On cores of its own, that says nothing of neighbours."""
    wanted = wanted_cores(job)
    if wanted is None or "waiting_cores" not in job or job.get("shared_cores") == 0:
        return None
    lost = max(0.0, wanted - job["cpu_cores"])
    # One thread advances whenever it isn't waiting, asleep too. Many threads advance as they get cores.
    return 1 + lost / max(job["cpu_cores"], 1 - lost, 0.01)


def measured_slowdown(job: _Readings) -> float | None:
    counted = job.get(COUNTED_SLOWDOWN, 0)
    return counted if counted > 0 else core_wait_slowdown(job)


def whole_slowdown(report: JobReport) -> float | None:
    """Over the part of a job's time in which it is known."""
    alone = next((each.seconds_per_counted for each in report.segments if not each.neighbours), None)
    seconds = work = 0.0
    for each in report.segments:
        counted = alone and each.seconds_per_counted and each.seconds_per_counted / alone
        if slowdown := counted or each.slowdown or (None if each.neighbours else 1.0):
            seconds, work = seconds + each.seconds, work + each.seconds / slowdown
    return seconds / work if work else None


def sharing_of(report: JobReport) -> Sharing | None:
    """Only the job's owner sees this, so their own count of progress comes first."""
    if not (total := sum(each.seconds for each in report.segments)):
        return None
    alone = next((each for each in report.segments if not each.neighbours), None)
    parts = []
    for each in (each for each in report.segments if each.neighbours):
        counted = alone and (
            _share(each.seconds_per_count, alone.seconds_per_count)
            or _share(each.seconds_per_counted, alone.seconds_per_counted)
        )
        parts.append((each.seconds / total, counted or each.slowdown, each.slowdown))
    return _sharing(parts)


def sharing_now(job: _Readings, alone: bool) -> Sharing:
    return _sharing([] if alone else [(1.0, measured_slowdown(job), core_wait_slowdown(job))])


def _sharing(parts: Sequence[tuple[float, float | None, float | None]]) -> Sharing:
    """Each part is a share of the time, its slowdown, and its slowdown from waiting for a core alone."""
    lost = max(0.0, sum(share * (1 - 1 / slowdown) for share, slowdown, _ in parts if slowdown))
    return Sharing(
        beside=sum(share for share, _, _ in parts),
        known=sum(share for share, slowdown, _ in parts if slowdown),
        lost=lost,
        lost_for_cores=min(lost, sum(share * (1 - 1 / waiting) for share, _, waiting in parts if waiting)),
    )


def work_rate(job: _Readings) -> tuple[str, float] | None:
    """A source of runs, and its count a second. Threads that spin for a GPU or for MPI count in vain."""
    if "gpus" in job:
        return (GPU_WORK, job[GPU_ACTIVITY]) if GPU_ACTIVITY in job else None
    return (INSTRUCTIONS_RETIRED, job[INSTRUCTIONS]) if INSTRUCTIONS in job and "mpi" not in job else None


def memory_traffic(readings: _Readings) -> float | None:
    if MEMORY_BANDWIDTH in readings:
        return readings[MEMORY_BANDWIDTH]
    return _LINE_BYTES * readings[CACHE_MISSES] if CACHE_MISSES in readings else None


def memory_pressure(job: _Readings, node: _Readings) -> float | None:
    """From 0 to 1: its share of the peak bandwidth, or else its part, by CPU time, in what the probe has lost."""
    if (traffic := memory_traffic(job)) is not None and node.get(PEAK_BANDWIDTH, 0) > 0:
        return min(1.0, traffic / node[PEAK_BANDWIDTH])
    if LATENCY_SLOWDOWN not in node or "cpu_cores" not in job:
        return None
    lost = 1 - _PROBE_NOISE / max(_PROBE_NOISE, node[LATENCY_SLOWDOWN], node.get(BANDWIDTH_SLOWDOWN, 1))
    return lost * job["cpu_cores"] / max(1.0, job["cpu_cores"], node.get("cpu_cores", 0))


def pressure(job: _Readings, node: _Readings) -> float | None:
    """How hard a job presses on its host, from 0 to 1: on its cores or on its memory, whichever is more."""
    wanted = wanted_cores(job)
    if wanted is None or node.get("cores", 0) < 1:
        return None
    return max(min(1.0, wanted / node["cores"]), memory_pressure(job, node) or 0)


def gpu_pressure(job: _Readings) -> float | None:
    """How much of its GPU it would use alone. Jobs on one GPU take turns, so each shows only its own share."""
    return min(1.0, job[GPU_ACTIVITY] * (1 + job.get(GPU_NEIGHBOURS, 0))) if GPU_ACTIVITY in job else None


def app_features(job: _Readings, node: _Readings) -> Readings:
    """Every reading that bears on slowdown, in a form that compares between jobs."""
    wanted, traffic = wanted_cores(job), memory_traffic(job)
    features = {
        "pressure": (own := pressure(job, node)),
        "sensitivity": None if own is None or wanted is None else min(1.0, wanted),
        "memory_pressure": memory_pressure(job, node),
        "gpu_pressure": gpu_pressure(job),
        "memory_bytes_per_core_second": None if traffic is None or not wanted else traffic / max(1.0, wanted),
        **{name: job.get(name) for name in _PLAIN_FEATURES},
        **{name: job[top] / job[bottom] for name, (top, bottom) in _RATIOS.items() if top in job and job.get(bottom)},
    }
    for name, value in job.items():
        if (kind := name.partition("_")[0]) in _TRAFFIC:
            features[f"{kind}_bytes_per_second"] = (features.get(f"{kind}_bytes_per_second") or 0) + value
    return {name: value for name, value in features.items() if value is not None}


def power_readings(job: _Readings, node: _Readings) -> Readings:
    """A job's share of its GPUs' power, and that with its share of the processors', by the CPU time that it uses."""
    parts = {GPU_POWER: job[GPU_POWER]} if GPU_POWER in job else {}
    watts = list(parts.values())
    if CPU_POWER in node and "cpu_cores" in job and "cpu_cores" in node:
        watts.append(node[CPU_POWER] * job["cpu_cores"] / max(1.0, job["cpu_cores"], node["cpu_cores"]))
    return {POWER: sum(watts), **parts} if watts else {}


def node_pressure(sample: NodeSample) -> Readings:
    """How full each resource is, from 0 to 1. Those that nothing measures are absent."""
    node, jobs = sample.readings, [job.readings for job in sample.jobs.values()]
    traffic = [each for job in jobs if (each := memory_traffic(job)) is not None]
    activities = [gpu[GPU_ACTIVITY] for gpu in sample.gpus if GPU_ACTIVITY in gpu]
    bandwidth = _share(node.get(MEMORY_BANDWIDTH, sum(traffic) if traffic else None), node.get(PEAK_BANDWIDTH))
    if bandwidth is None and node.get(BANDWIDTH_SLOWDOWN, 0) > 0:
        bandwidth = 1 - 1 / node[BANDWIDTH_SLOWDOWN]
    shares = {
        "cpu": _share(node.get("cpu_cores"), node.get("cores")),
        "cache": _share(node.get(CACHE_OCCUPANCY), node.get("cache_bytes")),
        "bandwidth": bandwidth,
        "memory": _share(node.get("memory_bytes"), node.get("memory_bytes", 0) + node.get("memory_available_bytes", 0)),
        "io": node.get("psi_io_some"),
        "gpu": _share(sum(activities), len(activities)),
    }
    return {name: min(1.0, max(0.0, share)) for name, share in shares.items() if share is not None}


def _share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
