"""More threads than cores, unbalanced threads, and idle ones."""

import math
from collections.abc import Iterator

from slurm_hetero.diagnose.verdict import Finding, Note, Remark, Unmeasured
from slurm_hetero.model.device import is_cpu
from slurm_hetero.model.facts import JobFacts
from slurm_hetero.model.text import counted

_LEAST_EXCESS, _LEAST_IMBALANCE, _LEAST_IDLE = 0.25, 0.2, 0.4
_BUSY = 0.7  # a thread that wants less of a core is not what the others wait for
_PASSING_THREAD = 0.25  # in a mean count


def remarks(job: JobFacts) -> Iterator[Remark]:
    readings = job.readings
    if not {"cpu_cores", "waiting_cores", "active_threads"} <= readings.keys():
        reason = (
            "The agent has no times for its threads. It needs the `processes` source, and a job that lasts a sample."
        )
        yield Unmeasured(topic="threads", reason=reason)
        return
    cores = min(job.allocation.cores, max(1, round(readings.get("allowed_cores", job.allocation.cores))))
    wanted, active = readings["cpu_cores"] + readings["waiting_cores"], readings["active_threads"]
    busiest = readings.get("busiest_thread_cores", 0.0)
    width = min(cores, math.ceil(active - _PASSING_THREAD))
    found = [_too_many(job, cores, wanted), _unbalanced(width, busiest, wanted)]
    if is_cpu(job.device):  # beside an accelerator, idle cores are usual
        found.append(_idle(job, cores, max(wanted, max(1, width) * busiest if busiest >= _BUSY else 0)))
    yield from filter(None, found)
    if not any(found):
        evidence = f"It has {counted(active, 'active thread')} on {counted(cores, 'core')}."
        yield Note(topic="threads", evidence=evidence)
    if "mpi" in readings:
        yield Unmeasured(
            topic="threads", reason="MPI ranks spin while they wait, so an imbalance among them is hidden."
        )


def _too_many(job: JobFacts, cores: int, wanted: float) -> Finding | None:
    if wanted <= cores or (cost := min(job.readings["waiting_cores"] / wanted, 1 - cores / wanted)) < _LEAST_EXCESS:
        return None
    if cores < job.allocation.cores:
        advice = f"It is bound to {cores} of its {job.allocation.cores} cores. Check --cpu-bind, --bind-to and taskset."
    else:
        advice = (
            f"Ask for {max(cores + 1, round(wanted))} cores in all with --cpus-per-task, or start fewer threads, "
            "as with OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK."
        )
    evidence = (
        f"It has {counted(wanted, 'thread')} ready to run on {counted(cores, 'core')}, "
        f"and they wait {job.readings['waiting_cores'] / wanted:.0%} of the time."
    )
    return Finding(topic="threads", kind="too-many-threads", cost=cost, evidence=evidence, advice=advice)


def _unbalanced(width: int, busiest: float, wanted: float) -> Finding | None:
    """The busiest thread sets the pace, where the work could be spread over `width` cores."""
    if width < 2 or busiest < _BUSY or (cost := 1 - wanted / width / busiest) < _LEAST_IMBALANCE:
        return None
    others = max(0.0, wanted - busiest) / (width - 1)
    return Finding(
        topic="threads",
        kind="unbalanced-threads",
        cost=cost,
        evidence=f"Its busiest thread works {busiest:.0%} of the time, and the rest fill {others:.0%} of "
        f"{counted(width - 1, 'more core')}.",
        advice="Divide the work more evenly, as with OpenMP's schedule(dynamic), or shorten the part that is serial.",
    )


def _idle(job: JobFacts, cores: int, used: float) -> Finding | None:
    whole_cores = max(1, cores // job.allocation.threads_per_core)
    if (cost := 1 - used / whole_cores) < _LEAST_IDLE:
        return None
    readings = job.readings
    evidence = (
        f"Of {counted(readings.get('threads', 0), 'thread')}, {readings['active_threads']:.1f} are active, "
        f"and they use {readings['cpu_cores']:.2f} of its {counted(whole_cores, 'core')}."
    )
    if readings.get("busiest_thread_cores", 0) >= _BUSY:
        fewer = math.ceil(used - 0.1)
        or_fewer = f", or ask for only {counted(fewer, 'core')}" if fewer < whole_cores else ""
        advice = f"Give work to more threads{or_fewer}."
    elif (stalled := readings.get("psi_io_some", 0)) >= _LEAST_IDLE:
        evidence += f" It waits for disks {stalled:.0%} of the time."
        advice = "Read and write in fewer, larger pieces, or on faster storage."
    else:
        advice = "No thread is busy. See what they wait for: files, the network, a lock or a sleep."
    return Finding(topic="threads", kind="idle-threads", cost=cost, evidence=evidence, advice=advice)
