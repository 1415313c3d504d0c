"""Where a job sits under its device's peaks, and whether compute, memory or transfers bound it."""

import math

from slurm_hetero.diagnose.job.traffic import FROM_GPU, TO_GPU
from slurm_hetero.diagnose.roofline import BOUND_SHARE, Roofline, cpu_remark, latency_doubt, memory_words
from slurm_hetero.diagnose.units import scaled
from slurm_hetero.diagnose.verdict import LEAST_COST, Finding, Note, Remark, Unmeasured
from slurm_hetero.model.case import Traits
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.facts import JobFacts
from slurm_hetero.model.sample import (
    CYCLES,
    FLOPS,
    GPU_ACTIVITY,
    GPU_MEMORY_ACTIVITY,
    GPU_NEIGHBOURS,
    MEMORY_BANDWIDTH,
    MEMORY_STALLS,
)
from slurm_hetero.model.signals import memory_traffic

_CORE_BYTES_PER_SECOND = 10e9  # what any one core can draw, however many share the node's peak
_LINK_BYTES_PER_SECOND = 12e9  # what copies over PCIe usually reach
_WITH_WRITES = 4 / 3  # misses leave out what is written back, which the peak counts
_LEAST_TRAFFIC = 0.05  # some processors count every stall in the back end as one for memory
_GPU_MEMORY_BOUND, _TRANSFER_BOUND = 0.6, 0.25
_GPU_ADVICE = {
    "transfer-bound": "Keep data on the GPU between kernels, or copy from pinned memory while kernels run.",
    "idle-gpu": "Feed it faster: prepare its input on more cores, use larger batches, or launch fewer, larger kernels.",
    "memory-bound": "Fuse kernels, coalesce their accesses, or store smaller types.",
}


def place(job: JobFacts, traits: Traits | None = None) -> tuple[Roofline | None, Remark]:
    if kind_of(job.device) == "gpu":
        return _on_gpu(job)
    if kind_of(job.device) == "phi" and "mcdram_bytes" not in job.readings:
        return _unmeasured("A Xeon Phi card's driver shows no load.")
    return _on_cpu(job, traits)


def _unmeasured(reason: str) -> tuple[None, Remark]:
    return None, Unmeasured(topic="roofline", reason=reason)


def _on_cpu(job: JobFacts, traits: Traits | None) -> tuple[Roofline | None, Remark]:
    readings, busy = job.readings, job.readings.get("cpu_cores", 0.0)
    cores, peak = max(1.0, busy), job.peak_bytes_per_second or math.inf
    part = min(1.0, cores * job.allocation.threads_per_core / (job.node_cores or 1))
    traffic = memory_traffic(readings)
    from_case = traffic is None
    if traffic is None:
        if not (traits and traits.bytes_per_core_second and "cpu_cores" in readings):
            return _unmeasured(
                "The node's agent counts no memory traffic. Run a short case with slurm-hetero diagnose --deep, "
                "which needs no counters, and then ask again."
            )
        traffic = min(peak, busy * traits.bytes_per_core_second)
    elif MEMORY_BANDWIDTH not in readings:
        traffic *= _WITH_WRITES
    if traits and traits.core_peak_bytes_per_second and (from_case or peak == math.inf):
        roof = min(peak, cores * traits.core_peak_bytes_per_second)
    elif peak < math.inf:
        roof = min(peak, max(peak * part, cores * _CORE_BYTES_PER_SECOND))
    else:
        return _unmeasured("The device has no peaks. The agent measures its bandwidth only with measure_peaks = true.")
    share, flops, flops_roof = min(1.0, traffic / roof), readings.get(FLOPS), job.peak_flops and job.peak_flops * part
    stalls = min(1.0, readings.get(MEMORY_STALLS, 0) / readings[CYCLES]) if readings.get(CYCLES) else 0.0
    for_memory = max(share, stalls * min(1.0, busy) if share >= _LEAST_TRAFFIC else 0)
    compute_share = min(1.0, flops / flops_roof) if flops is not None and flops_roof else None
    # A job that has a core for only part of the time is judged by that part.
    by_memory = for_memory >= max(BOUND_SHARE * min(1.0, busy), compute_share or 0, LEAST_COST)
    roofline = Roofline(
        bound="memory" if by_memory else "compute" if busy >= BOUND_SHARE else "waiting",
        basis="predicted" if from_case else "measured",
        memory_share=share,
        compute_share=compute_share,
        bytes_per_second=traffic,
        flops_per_second=flops,
        peak_bytes_per_second=roof,
        peak_flops=flops_roof,
    )
    words = [memory_words(roofline)]
    words += ["That is from a short case of its app, as the agent counts no traffic."] if from_case else []
    words += [f"It stalls for memory in {stalls:.0%} of its cycles."] if for_memory > share else []
    words += [] if by_memory or MEMORY_STALLS in readings else latency_doubt(traffic / cores)
    if flops is not None and compute_share is not None:
        words.append(f"It computes {scaled(flops, 'flop/s')}, {compute_share:.0%} of their peak.")
    return roofline, cpu_remark(roofline, " ".join(words), for_memory)


def _on_gpu(job: JobFacts) -> tuple[Roofline | None, Remark]:
    readings = job.readings
    if GPU_ACTIVITY not in readings or GPU_MEMORY_ACTIVITY not in readings:
        return _unmeasured(
            "No GPU reported activity for it: it used none, or a MIG part, or MPS, or no driver answers."
        )
    active, memory, gpus = readings[GPU_ACTIVITY], readings[GPU_MEMORY_ACTIVITY], max(1.0, readings.get("gpus", 1))
    copied = (readings.get(TO_GPU, 0) + readings.get(FROM_GPU, 0)) / gpus
    copying = min(1 - active, copied / _LINK_BYTES_PER_SECOND)  # copies under a kernel cost nothing
    peak = job.peak_bytes_per_second and job.peak_bytes_per_second * gpus
    roofline = Roofline(
        bound="compute",
        memory_share=memory,
        bytes_per_second=peak and memory * peak,
        peak_bytes_per_second=peak,
        peak_flops=job.peak_flops and job.peak_flops * gpus,
    )
    evidence = f"Kernels run {active:.0%} of the time, and the GPU's memory is busy {memory:.0%} of it"
    evidence += f", for about {scaled(memory * peak, 'B/s')} of a peak of {scaled(peak, 'B/s')}." if peak else "."
    if copying >= max(_TRANSFER_BOUND, active / 2):
        bound, kind, cost = "transfers", "transfer-bound", copying
        evidence = f"Transfers bound it: {scaled(copied, 'B/s')} pass between the host and each GPU. {evidence}"
    elif active * (1 + readings.get(GPU_NEIGHBOURS, 0)) < BOUND_SHARE:
        bound, kind, cost, evidence = "waiting", "idle-gpu", 1 - active, f"The GPU waits for the host. {evidence}"
    elif memory >= _GPU_MEMORY_BOUND * active:
        bound, kind, cost, evidence = "memory", "memory-bound", memory, f"The GPU's memory bounds it. {evidence}"
    else:
        return roofline, Note(topic="roofline", evidence=f"Compute bounds it. {evidence}")
    finding = Finding(topic="roofline", kind=kind, cost=cost, evidence=evidence, advice=_GPU_ADVICE[kind])
    return roofline.model_copy(update={"bound": bound}), finding
