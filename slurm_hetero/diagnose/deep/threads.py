"""The cache lines that pass between a case's threads, and the binding that suits them."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import Field

from slurm_hetero.diagnose.deep.binding import slots_for
from slurm_hetero.diagnose.deep.communication import Crossing, arrange
from slurm_hetero.diagnose.deep.false_sharing import FalseSharing, false_sharing
from slurm_hetero.diagnose.deep.topology import Cpu
from slurm_hetero.diagnose.deep.trace import TRANSFER, Trace, costliest
from slurm_hetero.diagnose.verdict import LEAST_COST, Finding, Note, lines_of
from slurm_hetero.model.base import Message
from slurm_hetero.model.text import counted

_SAVED_WHEN_NEAR = 0.5  # of a transfer's time


class Threads(Message):
    true_sharing: list[list[int]]  # cache lines, by the thread that wrote and the one that used them next
    false_sharing: list[list[int]]
    falsely_shared: tuple[FalseSharing, ...]
    omp_places: str | None = None
    between: dict[str, Crossing] = Field(default_factory=dict)


def study_threads(trace: Trace, cpus: Sequence[Cpu]) -> tuple[Threads, list[Note]]:
    true, false = np.zeros((2, trace.threads, trace.threads), np.int64)
    for each in (transfer for data in trace.objects for transfer in data.transfers):
        true[each.sender, each.receiver] += each.true
        false[each.sender, each.receiver] += each.false
    falsely = list(false_sharing(trace))
    threads = Threads(
        true_sharing=true.tolist(), false_sharing=false.tolist(), falsely_shared=tuple(each for each, _ in falsely)
    )
    remarks: list[Note] = [*(finding for _, finding in falsely), *_true_sharing(trace)]
    truly = counted(true.sum(), "cache line")
    passed = f"Its {trace.threads} threads pass {truly} by true sharing, and {false.sum():,} by false."
    if trace.threads > len(slots := slots_for(trace.threads, cpus)):
        return threads, [*remarks, Note(topic="communication", basis="predicted", evidence=passed)]

    placed, between, level = arrange(true + false, slots)
    places = ",".join(f"{{{cpu.number}}}" for cpu in placed)
    threads = threads.model_copy(update={"omp_places": places, "between": between})
    saved = between[level].in_order - between[level].bound if level else 0
    if not level or (share := trace.share(_SAVED_WHEN_NEAR * TRANSFER * saved)) < LEAST_COST:
        passed += " No binding would gain much over threads on cores in order."
        return threads, [*remarks, Note(topic="communication", basis="predicted", evidence=passed)]
    scattered = Finding(
        topic="communication",
        kind="scattered-threads",
        basis="predicted",
        cost=share * trace.busy,
        evidence=f"{passed} With threads on cores in order, {between[level].in_order:,} pass between {level}. "
        f"A binding cuts that to {between[level].bound:,}.",
        advice=f"In a job with --exclusive, set OMP_PROC_BIND=close OMP_PLACES='{places}'. Without OpenMP, bind the "
        "threads to these cores, in the order of their creation, with pthread_setaffinity_np.",
    )
    return threads, [*remarks, scattered]


def _true_sharing(trace: Trace) -> Iterator[Finding]:
    for data in trace.objects:
        count = sum(each.true for each in data.transfers)
        if (share := trace.share(TRANSFER * count)) >= LEAST_COST:
            places = costliest((each.place, each.true) for each in data.transfers)
            yield Finding(
                topic="communication",
                kind="true-sharing",
                basis="predicted",
                cost=share * trace.busy,
                evidence=f"Threads use the same bytes of {data.name}, at {lines_of(places)}, "
                f"so its cache lines pass between them {count:,} times.",
                advice="Give each thread a copy and combine them at the end, as a reduction does, or exchange data in "
                "larger batches. Padding will not help.",
                objects=(data.name,),
                places=places,
            )
