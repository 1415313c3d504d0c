"""What agents publish. A reading that could not be taken is absent, never zero."""

from collections.abc import Mapping

from pydantic import Field

from slurm_hetero.model.base import Message

Readings = dict[str, float]
POWER, CPU_POWER, GPU_POWER = "power_watts", "cpu_power_watts", "gpu_power_watts"
GPU_MEMORY = "gpu_memory_bytes"  # in use
GPU_MEMORY_PEAK = "gpu_memory_peak_bytes"
GPU_MEMORY_TOTAL = "gpu_memory_total_bytes"


class JobSample(Message):
    app: str | None = None  # from --hetero-app
    readings: Readings = Field(default_factory=dict)


class NodeSample(Message):
    readings: Readings = Field(default_factory=dict)
    jobs: dict[int, JobSample] = Field(default_factory=dict)
    gpus: tuple[Readings, ...] = ()  # in the order of their device files, as Slurm numbers them


class Stretch(Message):
    """All the time that a job spent beside one set of neighbours."""

    neighbours: tuple[int, ...]
    seconds: float = Field(gt=0)
    slowdown: float | None = Field(None, gt=0)  # from time spent waiting for a core
    seconds_per_count: float | None = Field(None, gt=0)  # of $HETERO_PROGRESS


class JobReport(Message):
    """What an agent saw of a job, once it has left the node."""

    app: str | None = None
    seconds: float | None = Field(None, gt=0)  # absent unless the agent saw both start and end
    stretches: tuple[Stretch, ...] = ()
    features: Readings = Field(default_factory=dict)
    usage: Readings = Field(default_factory=dict)


def wanted_cores(job: Mapping[str, float]) -> float | None:
    """The cores that a job would keep busy if nothing were in its way."""
    if "cpu_cores" not in job:
        return None
    wanted = job["cpu_cores"] + job.get("waiting_cores", 0)
    # Threads beyond its own cores would wait on an empty node too.
    return min(wanted, job.get("allowed_cores", wanted))


def core_wait_slowdown(job: Mapping[str, float]) -> float | None:
    """How much longer a job takes for waiting on cores. On cores of its own, that says nothing of neighbours."""
    wanted = wanted_cores(job)
    if wanted is None or "waiting_cores" not in job or job.get("shared_cores") == 0:
        return None
    lost = max(0.0, wanted - job["cpu_cores"])
    # One thread advances whenever it isn't waiting, asleep too. Many threads advance as they get cores.
    return 1 + lost / max(job["cpu_cores"], 1 - lost, 0.01)


def load_features(job: Mapping[str, float], node: Mapping[str, float]) -> Readings:
    """How hard a job presses on its node and how much it depends on cores, each from 0 to 1."""
    wanted = wanted_cores(job)
    if wanted is None or node.get("cores", 0) < 1:
        return {}
    return {"pressure": min(1.0, wanted / node["cores"]), "sensitivity": min(1.0, wanted)}


def power_readings(job: Mapping[str, float], node: Mapping[str, float]) -> Readings:
    """A job's share of its GPUs' power, and that with its share of the processors', by the CPU time that it uses."""
    parts = {GPU_POWER: job[GPU_POWER]} if GPU_POWER in job else {}
    watts = list(parts.values())
    if CPU_POWER in node and "cpu_cores" in job and "cpu_cores" in node:
        watts.append(node[CPU_POWER] * job["cpu_cores"] / max(1.0, job["cpu_cores"], node["cpu_cores"]))
    return {POWER: sum(watts), **parts} if watts else {}
