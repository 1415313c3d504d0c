"""What a job sends between its host and its GPUs, and among its GPUs."""

from collections.abc import Iterator

from slurm_hetero.diagnose.units import scaled
from slurm_hetero.diagnose.verdict import Note, Remark, Unmeasured
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.facts import JobFacts

TO_GPU, FROM_GPU = "pcie_to_gpu_bytes_per_second", "pcie_from_gpu_bytes_per_second"
_BETWEEN = "nvlink_sent_bytes_per_second"  # what one GPU sends, another receives
_WAYS = {
    TO_GPU: ("to_gpu_bytes", "from host to GPU"),
    FROM_GPU: ("from_gpu_bytes", "from GPU to host"),
    _BETWEEN: ("between_gpus_bytes", "between GPUs"),
}


def remarks(job: JobFacts) -> Iterator[Remark]:
    if kind_of(job.device) != "gpu":
        return
    rates = {way: job.readings[name] for name, way in _WAYS.items() if name in job.readings}
    if rates:
        parts = [
            f"{scaled(rate * job.seconds, 'B')} {words} ({scaled(rate, 'B/s')})" for (_, words), rate in rates.items()
        ]
        yield Note(
            topic="gpu-traffic",
            basis="predicted" if job.running else "measured",
            evidence=f"{'At its present rates, it has' if job.running else 'It'} moved {', '.join(parts)}.",
            figures={figure: rate * job.seconds for (figure, _), rate in rates.items()},
        )
    if TO_GPU not in job.readings:
        reason = "Traffic is a job's only while it has a whole GPU to itself, and the driver reports it."
        yield Unmeasured(topic="gpu-traffic", reason=reason)
    elif _BETWEEN not in job.readings and job.readings.get("gpus", 1) > 1:
        reason = "Its GPUs report no NVLink. What they send each other over PCIe counts with the host's traffic."
        yield Unmeasured(topic="gpu-traffic", reason=reason)
