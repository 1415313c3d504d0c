"""The time lost to neighbours, and through which resource."""

from collections.abc import Iterator

from slurm_hetero.diagnose.units import duration
from slurm_hetero.diagnose.verdict import LEAST_COST, Finding, Note, Remark, Unmeasured
from slurm_hetero.model.facts import JobFacts
from slurm_hetero.model.run import Sharing
from slurm_hetero.model.sample import GPU_NEIGHBOURS

_STEER = "Submit with --hetero-auto, which avoids neighbours that slow it."
_ADVICE = {
    "cores": "Take a whole node with --exclusive. Slurm binds jobs to cores of their own only with a TaskPlugin.",
    "the GPU": "Ask for a whole GPU, as with --gres=gpu:1.",
    "disks": "Copy its files to storage of its own, or read and write in fewer, larger pieces.",
    "hardware threads": "Take whole cores with --hint=nomultithread.",
    "cache and memory bandwidth": "Take a whole node with --exclusive.",
}
_INTRUDER = "Tell the admins: it had asked for whole GPUs, and yet another job ran on one."
_OFTEN = 0.25


def remarks(job: JobFacts) -> Iterator[Remark]:
    assert job.sharing
    sharing = job.sharing
    if sharing.beside < LEAST_COST / 10:
        evidence = f"It {'has' if job.running else 'had'} the node to itself."
        yield Note(topic="neighbours", evidence=evidence, figures={"lost_share": 0, "lost_for_cores_share": 0})
        return
    if sharing.known:
        yield _measured(job, sharing)
    if (unknown := sharing.beside - sharing.known) >= LEAST_COST or not sharing.known:
        guess = f" The predictor expects {job.predicted_slowdown:.2f}×." if job.predicted_slowdown else ""
        yield Unmeasured(
            topic="neighbours",
            reason=f"For {unknown:.0%} of its time beside neighbours, nothing compares its speed with that alone. That "
            f"takes some time alone, and hardware counters or a count in $HETERO_PROGRESS.{guess}",
        )


def _measured(job: JobFacts, sharing: Sharing) -> Note:
    figures = {"lost_share": sharing.lost, "lost_for_cores_share": sharing.lost_for_cores}
    if job.running:
        loss = f"It is losing {sharing.lost:.0%} of its time to neighbours"
    else:
        loss = f"It lost {duration(sharing.lost * job.seconds)} of {duration(job.seconds)} to neighbours"
    if sharing.lost < LEAST_COST:
        return Note(topic="neighbours", evidence=f"{loss}.", figures=figures)
    for_cores, other = sharing.lost_for_cores / sharing.lost, _other_resource(job)
    if for_cores > 1 - _OFTEN:
        through = ", waiting for cores that they held"
    elif for_cores > _OFTEN:
        through = f": {for_cores:.0%} of that waiting for cores, and the rest most likely through {other}"
    else:
        through = f", most likely through {other}"
    return Finding(
        topic="neighbours",
        kind="busy-neighbours",
        cost=sharing.lost,
        evidence=f"{loss}{through}.",
        advice=_advice(job, "cores" if for_cores > 0.5 else other),
        figures=figures,
    )


def _advice(job: JobFacts, resource: str) -> str:
    if resource == "the GPU" and job.allocation.gpus:
        return _INTRUDER
    advice = _ADVICE[resource]
    return advice if job.submitted.marked or resource == "disks" else f"{_STEER} Or {advice[0].lower()}{advice[1:]}"


def _other_resource(job: JobFacts) -> str:
    """Only waiting for a core is timed. The rest is put down to the nearest thing that the job shared."""
    signs = {
        "the GPU": job.readings.get(GPU_NEIGHBOURS, 0),
        "disks": job.readings.get("psi_io_some", 0),
        "hardware threads": job.readings.get("shared_physical_cores", 0) / job.readings.get("allowed_cores", 1),
    }
    return next((resource for resource, sign in signs.items() if sign >= _OFTEN), "cache and memory bandwidth")
