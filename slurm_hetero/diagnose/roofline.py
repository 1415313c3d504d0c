"""A place under a device's peaks, and what to say of it."""

from typing import Literal

from slurm_hetero.diagnose.units import scaled
from slurm_hetero.diagnose.verdict import Basis, Finding, Note
from slurm_hetero.model.base import Message

BOUND_SHARE = 0.5  # of a roof
_LATENCY_BYTES_PER_SECOND = 64 / 100e-9  # what a core draws when each miss waits for the last
_REUSE = (
    "Use data again while it is in the cache: fuse loops, work in blocks, or store smaller types. "
    "More cores on the same socket will help little."
)


class Roofline(Message):
    bound: Literal["compute", "memory", "transfers", "waiting"]
    basis: Basis = "measured"
    memory_share: float | None = None
    compute_share: float | None = None
    bytes_per_second: float | None = None
    flops_per_second: float | None = None
    peak_bytes_per_second: float | None = None  # for the job's part of the device
    peak_flops: float | None = None


def memory_words(roofline: Roofline) -> str:
    assert roofline.bytes_per_second is not None and roofline.peak_bytes_per_second
    part = "above" if roofline.bytes_per_second > roofline.peak_bytes_per_second else f"{roofline.memory_share:.0%} of"
    return (
        f"Its memory traffic is {scaled(roofline.bytes_per_second, 'B/s')}, {part} the "
        f"{scaled(roofline.peak_bytes_per_second, 'B/s')} that a streaming probe gives as the peak for its cores."
    )


def latency_doubt(bytes_per_core_second: float) -> list[str]:
    """Without a count of stalls, misses that were prefetched look like those that were waited for."""
    many = bytes_per_core_second > BOUND_SHARE * _LATENCY_BYTES_PER_SECOND
    return ["If its misses are scattered, memory's latency may still hold it back."] if many else []


def cpu_remark(roofline: Roofline, evidence: str, cost: float) -> Note:
    if roofline.bound == "memory":
        evidence = f"Memory bounds it. {evidence}"
        return Finding(
            topic="roofline", kind="memory-bound", basis=roofline.basis, cost=cost, evidence=evidence, advice=_REUSE
        )
    lead = "Compute bounds it, not bandwidth." if roofline.bound == "compute" else "It mostly waits, and meets no roof."
    return Note(topic="roofline", basis=roofline.basis, evidence=f"{lead} {evidence}")
