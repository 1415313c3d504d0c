"""The share of a job's memory that is remote to its cores."""

from collections.abc import Iterator

from slurm_hetero.diagnose.verdict import Finding, Note, Remark, Unmeasured
from slurm_hetero.model.facts import JobFacts
from slurm_hetero.model.sample import CYCLES, LOPSIDED_MEMORY, MEMORY_STALLS

_LEAST_SHARE = 0.25
_REMOTE_PENALTY = 0.4  # of the wait for a remote load, what a local one would save
_USUAL_STALLS = 0.5
_BIND = "Run it with srun --cpu-bind=cores --mem-bind=local, or under numactl --localalloc."
_SPREAD = (
    "Let each thread be the first to write its own data, with OMP_PROC_BIND=spread. Or run it under "
    "numactl --interleave=all, or on one socket with --sockets-per-node=1."
)


def remarks(job: JobFacts) -> Iterator[Remark]:
    readings = job.readings
    if job.numa_nodes == 1:
        yield Note(topic="numa", evidence="The node has one NUMA node.", figures={"remote_memory_share": 0})
        return
    if "remote_memory_share" not in readings:
        reason = "Where its memory lies is known only from the `topology` source and a memory cgroup (task/cgroup)."
        yield Unmeasured(topic="numa", reason=reason)
        return
    share, advice = readings["remote_memory_share"], _BIND
    # A job that may run anywhere can still fit beside its memory, and the scheduler tends to keep it there.
    spans = readings.get("cpu_cores", 0) > readings.get("allowed_cores", 0) / max(1, readings.get("numa_nodes", 1))
    if spans and (lopsided := readings.get(LOPSIDED_MEMORY, 0)) > share + _LEAST_SHARE / 2:
        share, advice = lopsided, _SPREAD
    evidence, figures = f"{share:.0%} of its memory is remote to its cores.", {"remote_memory_share": share}
    if share < _LEAST_SHARE:
        yield Note(topic="numa", evidence=evidence, figures=figures)
        return
    counted = MEMORY_STALLS in readings and readings.get(CYCLES)
    cost = (
        share * _REMOTE_PENALTY * (min(1.0, readings[MEMORY_STALLS] / readings[CYCLES]) if counted else _USUAL_STALLS)
    )
    yield Finding(topic="numa", kind="remote-memory", cost=cost, evidence=evidence, advice=advice, figures=figures)
