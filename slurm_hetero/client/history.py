"""A request that has not been submitted, beside what its app's recent jobs took."""

from typing import Literal

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.draft import Draft
from slurm_hetero.model.node import Partition
from slurm_hetero.model.own import AppRow, Sizing
from slurm_hetero.model.shape import Memory, Per
from slurm_hetero.slurm import words

Fit = Literal["too_little", "tight", "enough", "too_much"]
_SPARE = 2  # times what there is to ask for
_NEARLY_ALL = 0.9


class History(Message):
    sizing: Sizing
    device: str | None = None  # if the app has run on several kinds, the one that `sizing` is from
    asked_seconds: float | None = None
    asked_memory_mb: int | None = None  # for each node
    time_fit: Fit | None = None
    memory_fit: Fit | None = None


def history_of(service: ServiceClient, app: str | None, draft: Draft, partition: Partition | None) -> History | None:
    try:
        rows = service.apps(app).apps if app else ()
    except HeteroError:  # it has not run yet
        return None
    return next((set_against(row, draft, partition) for row in rows), None)


def set_against(app: AppRow, draft: Draft, partition: Partition | None) -> History | None:
    """The request must do for the kind of device that it asks for, since a move is never certain."""
    kind = next((kind_of(each.device) for each in words.gres_list(draft.gres) if each.is_accelerator), CPU)
    used = {each.device: each.sizing for each in app.devices if each.sizing}
    alike = {device: sizing for device, sizing in used.items() if kind_of(device) == kind} or used
    sizing, device = app.sizing, None
    if any(kind_of(each) != kind for each in used):
        device, sizing = max(alike.items(), key=lambda each: each[1].ask_seconds or 0)
    if sizing is None:
        return None
    seconds, megabytes = draft.time_limit, _megabytes(draft, partition)
    # Another kind of device, or another --hetero-size, says little of this job.
    is_comparable = kind_of(device or kind) == kind and draft.size is None
    return History(
        sizing=sizing,
        device=device,
        asked_seconds=seconds,
        asked_memory_mb=megabytes,
        time_fit=_time_fit(sizing, seconds) if is_comparable and seconds else None,
        memory_fit=_memory_fit(sizing, megabytes) if is_comparable and megabytes else None,
    )


def _time_fit(sizing: Sizing, seconds: float) -> Fit | None:
    if sizing.ask_seconds is None:
        return None
    if seconds <= (sizing.usual_seconds or 0):
        return "too_little"
    if _NEARLY_ALL * seconds < (sizing.longest_seconds or 0) or (sizing.out_of_time and seconds < sizing.ask_seconds):
        return "tight"
    return "too_much" if seconds > _SPARE * sizing.ask_seconds else "enough"


def _memory_fit(sizing: Sizing, megabytes: int) -> Fit | None:
    """Samples can miss a peak, so they may show that it is too little, yet not that it is enough."""
    if megabytes * 2**20 < (sizing.peak_memory_bytes or 0):
        return "too_little"
    if sizing.ask_memory_mb is None:
        return None
    is_nearly_all = _NEARLY_ALL * megabytes * 2**20 < (sizing.peak_memory_bytes or 0)
    if is_nearly_all or (sizing.out_of_memory and megabytes < sizing.ask_memory_mb):
        return "tight"
    return "too_much" if megabytes > _SPARE * sizing.ask_memory_mb else "enough"


def _megabytes(draft: Draft, partition: Partition | None) -> int | None:
    """None for all of a node's, and where Slurm gives none out."""
    gpus = sum(each.count for each in words.gres_list(draft.gres) if each.name == "gpu")
    memory = draft.shape.memory
    if memory is None and partition and partition.counts_memory and not (draft.exclusive or partition.whole_nodes):
        per_gpu = gpus and partition.default_memory_mb_per_gpu
        memory = Memory(per_gpu, Per.GPU) if per_gpu else partition.default_memory
    cpus = max(draft.cores, gpus * draft.shape.cpus_per_gpu)
    return (memory.megabytes * {Per.NODE: 1, Per.CPU: cpus, Per.GPU: gpus}[memory.per] or None) if memory else None
