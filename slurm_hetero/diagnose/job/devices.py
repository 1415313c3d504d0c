"""A job's app on each device, in terms that compare across architectures."""

from collections.abc import Iterator

from slurm_hetero.diagnose.job.bounds import place
from slurm_hetero.diagnose.verdict import Basis, Finding, Remark, Unmeasured
from slurm_hetero.model.base import Message
from slurm_hetero.model.case import Traits
from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.facts import Elsewhere, JobFacts, JobFile
from slurm_hetero.model.sample import CYCLES, FLOPS, GPU_POWER, INSTRUCTIONS, POWER, VECTOR_FLOPS

_SURELY_FASTER = 0.9  # the top of the interval
_WHY_NOT = {
    "joules": "Energy needs RAPL, or a GPU's power reading.",
    "vector_share": "Vectorisation needs a Xeon's counters, or a short case under --deep.",
    "instructions_per_cycle": "Instructions a cycle need hardware counters.",
}
_WHY_NOT_ON_GPU = "A GPU's driver counts no instructions, so for those of each multiprocessor use its maker's profiler."


class Cell(Message):
    value: float
    basis: Basis = "measured"
    low: float | None = None  # to `high`, a 90% interval
    high: float | None = None


class DeviceRow(Message):
    device: str
    job: int | None = None  # that the measured cells are from
    seconds: Cell | None = None
    joules: Cell | None = None
    share_of_peak: Cell | None = None  # of the nearer roof
    vector_share: Cell | None = None
    instructions_per_cycle: Cell | None = None


def rows(file: JobFile) -> tuple[DeviceRow, ...]:
    others = (
        _measured(each.latest, file.traits) if each.latest else _predicted(file.facts, each, file.traits)
        for each in file.elsewhere
    )
    return _measured(file.facts, file.traits), *others


def remarks(file: JobFile, table: tuple[DeviceRow, ...]) -> Iterator[Remark]:
    ratios = [(each.time_ratio, each.device) for each in file.elsewhere if each.tried and each.time_ratio]
    if faster := [(ratio, device) for ratio, device in ratios if ratio[2] < _SURELY_FASTER]:
        (ratio, low, high), device = min(faster)
        yield Finding(
            topic="devices",
            kind="better-device",
            basis="predicted",
            cost=1 - ratio,
            evidence=f"By its app's runs, it would take {ratio:.0%} as long on {device} ({low:.0%} to {high:.0%}).",
            advice=_advice(file.facts, device),
        )
    on_gpu = kind_of(file.facts.device) == "gpu"
    reasons = [
        why for name, why in _WHY_NOT.items() if not getattr(table[0], name) and (name == "joules" or not on_gpu)
    ]
    reasons += [_WHY_NOT_ON_GPU] if any(row.job and kind_of(row.device) == "gpu" for row in table) else []
    if reasons:
        yield Unmeasured(topic="devices", reason=" ".join(reasons))


def _advice(job: JobFacts, device: str) -> str:
    listed = job.submitted.devices
    # The bare flag already weighs every model that the request can get.
    could_have = {device, kind_of(device)} & {*listed} if listed else kind_of(device) == kind_of(job.device)
    if job.submitted.marked and could_have:
        return f"Ask for {device} alone, if it is worth a longer wait."
    return f"Ask for {device}, or submit with --hetero-auto={','.join([*(listed or [job.device]), device])}."


def _measured(job: JobFacts, traits: Traits | None) -> DeviceRow:
    readings, (roofline, _) = job.readings, place(job, traits)
    on_host = kind_of(job.device) != "gpu"  # a GPU job's counters are those of its host's cores
    joules = share = instructions = None
    if POWER in readings and (on_host or GPU_POWER in readings):
        whole = not job.running and job.allocation.nodes == 1
        joules = Cell(
            value=readings[POWER] * job.seconds * job.allocation.nodes, basis="measured" if whole else "predicted"
        )
    if roofline:
        share = Cell(value=max(roofline.memory_share or 0, roofline.compute_share or 0), basis=roofline.basis)
    vector = _from_case(job.device, traits)
    if on_host and readings.get(FLOPS) and VECTOR_FLOPS in readings:
        vector = Cell(value=readings[VECTOR_FLOPS] / readings[FLOPS])
    if on_host and INSTRUCTIONS in readings and readings.get(CYCLES):
        instructions = Cell(value=readings[INSTRUCTIONS] / readings[CYCLES])
    return DeviceRow(
        device=job.device,
        job=job.job,
        seconds=Cell(value=job.seconds),
        joules=joules,
        share_of_peak=share,
        vector_share=vector,
        instructions_per_cycle=instructions,
    )


def _predicted(job: JobFacts, there: Elsewhere, traits: Traits | None) -> DeviceRow:
    """The same work as the job's own, with no neighbours."""
    alone = job.seconds * (1 - job.sharing.lost if job.sharing else 1)

    def cell(each_second: float | None) -> Cell | None:
        if not (there.time_ratio and each_second):
            return None
        value, low, high = (ratio * alone * each_second for ratio in there.time_ratio)
        return Cell(value=value, basis="predicted", low=low, high=high)

    return DeviceRow(
        device=there.device,
        seconds=cell(1),
        joules=cell(there.watts and there.watts * job.allocation.nodes),
        vector_share=_from_case(there.device, traits),
    )


def _from_case(device: str, traits: Traits | None) -> Cell | None:
    share = traits.vector_share if traits and is_cpu(device) else None
    return None if share is None else Cell(value=share, basis="predicted")
