"""Fills in each job's $HETERO_NEIGHBOURS."""

import contextlib
import os
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from slurm_hetero.agent.as_owner import CannotActAsOwner
from slurm_hetero.agent.job_files import JobFile, JobFiles
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import GPU_NEIGHBOURS, NodeSample, Readings
from slurm_hetero.model.signals import gpu_pressure, measured_slowdown, memory_pressure, wanted_cores
from slurm_hetero.opencl.neighbours import Neighbours

_BUSY = 0.05  # of a core or a GPU


class _Use(NamedTuple):
    allowed: frozenset[int]
    cores: float
    memory: float | None
    slowdown: float | None
    gpu: float
    shares_gpu: bool


def tell_of_neighbours(
    job_files: JobFiles, sample: NodeSample, cores: Mapping[int, frozenset[int]], policy: NodePolicy, until: float
) -> None:
    if not (asking := list(filter(job_files.has, sample.jobs))):
        return
    uses = {job: _use(own.readings, sample.readings, cores.get(job, frozenset())) for job, own in sample.jobs.items()}
    with contextlib.suppress(CannotActAsOwner):  # the source `progress` reports that
        for job in asking:
            content = _summed(job, uses, sample.readings, policy, until).model_dump_json(exclude_none=True)
            job_files.each(job, "neighbours", partial(_replace, content.encode()))


def _replace(content: bytes, file: JobFile) -> None:
    new = file._replace(name=f"{file.name}.{os.urandom(8).hex()}")
    with new.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL) as (descriptor, _):
        try:
            os.write(descriptor, content)
            os.replace(new.name, file.name, src_dir_fd=file.folder, dst_dir_fd=file.folder)
        except OSError:
            new.remove()


def _use(job: Readings, node: Readings, allowed: frozenset[int]) -> _Use:
    cores, gpu, shares_gpu = wanted_cores(job) or 0, gpu_pressure(job) or 0, job.get(GPU_NEIGHBOURS, 0) > 0
    return _Use(allowed, cores, memory_pressure(job, node), measured_slowdown(job), gpu, shares_gpu)


def _summed(job: int, uses: Mapping[int, _Use], node: Readings, policy: NodePolicy, until: float) -> Neighbours:
    """Rounded, so that the totals of a single neighbour are no fingerprint of its app."""
    own = uses[job]
    busy = [use for other, use in uses.items() if other != job and max(use.cores, use.gpu) >= _BUSY]
    cores = sum(use.cores * len(use.allowed & own.allowed) / len(use.allowed) for use in busy if use.allowed)
    memory = [use.memory for use in busy if use.memory is not None]
    slowdowns = [max(1.0, use.slowdown) for use in busy if use.slowdown]
    on_gpu = [use.gpu for use in busy if own.shares_gpu and use.shares_gpu and use.gpu >= _BUSY]
    return Neighbours(
        until=until,
        jobs=len(busy),
        cores=round(cores, 1),
        by_core=_by_core(own.allowed, busy),
        own_cores=round(own.cores, 1),
        share=_share(sum(use.cores for use in busy) / max(1, node.get("cores", 1))),
        memory_pressure=_share(sum(memory)) if memory else None,
        worst_slowdown=round(max(slowdowns), 1) if slowdowns else None,
        gpu_jobs=len(on_gpu),
        gpu_pressure=_share(sum(on_gpu)),
        fairness_weight=policy.fairness_weight,
        max_slowdown=policy.max_slowdown,
    )


def _by_core(allowed: frozenset[int], busy: list[_Use]) -> tuple[tuple[int, float, int], ...] | None:
    """None where the total says it all."""
    sharers = [use for use in busy if use.allowed & allowed]
    if all(allowed <= use.allowed for use in sharers):
        return None
    wants = {core: [use.cores / len(use.allowed) for use in sharers if core in use.allowed] for core in sorted(allowed)}
    return tuple((core, round(sum(each), 2), len(each)) for core, each in wants.items() if each)


def _share(value: float) -> float:
    return round(min(1.0, value), 1)
