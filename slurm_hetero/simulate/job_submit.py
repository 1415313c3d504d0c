"""What hetero.lua does in the simulated slurmctld."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.job import GATE_SECONDS, Blocker, Job

_BEAR_ON_FIT = frozenset(["request", "node_count", "features", "partitions", "exclusive"])


def gated(job: Job, now: int) -> dict[str, Any]:
    """What is added to a submission. A dependent job is gated only if its list may move it."""
    if job.mark is None or job.eligible is not None or job.blocker is Blocker.HOLD:
        return {}
    if job.depends_on and not (set(map(kind_of, job.mark.devices)) > {CPU} and job.request.accelerator is None):
        return {}
    return {"mark": replace(job.mark, gate=now + GATE_SECONDS), "eligible": now + GATE_SECONDS}


def revised(job: Job) -> Job:
    return replace(job, revision=job.revision + 1) if job.mark and job.revision is not None else job


def guarded(job: Job, edit: dict[str, Any]) -> dict[str, Any]:
    """An owner's edit, as Slurm is given it."""
    if job.mark and job.mark.gate and edit.get("eligible") == job.mark.gate:  # or it would be taken for the gate
        edit = edit | {"eligible": job.mark.gate + 1}
    if job.mark and "partitions" in edit:
        edit = edit | {"mark": replace(job.mark, own_partition=True)}
    return _making_way(job, edit) | edit


def keeps_bars(edit: Mapping[str, Any]) -> bool:
    return edit.keys().isdisjoint(["features", "partitions", "excluded"])


def _making_way(job: Job, edit: Mapping[str, Any]) -> dict[str, Any]:
    """Takes steering off, if it could harm the edited job. The mark stays, since no user can write it."""
    mark = job.mark
    if not (mark and mark.excludes) or (job.edited and not (mark.barred and job.excluded == mark.excluded_before)):
        return {}
    is_half_moved = job.partitions == (mark.moved_to,) and job.request.accelerator is None
    if is_half_moved and not edit.keys().isdisjoint({*_BEAR_ON_FIT, "excluded", "eligible"}):
        return {"excluded": mark.excluded_before, "partitions": mark.partitions_before}
    return {} if edit.keys().isdisjoint(_BEAR_ON_FIT) else {"excluded": mark.excluded_before}
