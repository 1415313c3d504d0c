"""The time that OpenMP's threads wait at barriers and locks, by what caused it. The case runs at its own speed."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from slurm_hetero.diagnose.deep import build, symbols
from slurm_hetero.diagnose.deep.records import Records, addressed, numbers, read_records
from slurm_hetero.diagnose.deep.runner import Runner
from slurm_hetero.diagnose.deep.trace import costliest
from slurm_hetero.diagnose.units import duration, listed
from slurm_hetero.diagnose.verdict import LEAST_COST, Finding, Note, Place
from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.text import counted

RUNTIMES = "libgomp", "libomp", "libiomp5"
_LLVMS_NAMES = "libomp.so.5", "libomp.so", "libiomp5.so"  # Debian's, LLVM's own, and Intel's
_PROFILER, _USUAL_SLOWDOWN, _MOST_ROWS, _MOSTLY = "OMPT", 1.2, 10, 0.75
_NONE_REPORTED = (
    "no OpenMP runtime reported. The case may start no parallel region. GCC's runtime has no OMPT, so LLVM's must take "
    "its place: install the package libomp5 or libomp, or put its folder in $LD_LIBRARY_PATH. Link the program "
    "dynamically, with no RPATH to GCC's"
)


class Wait(Message):
    kind: Literal["barrier", "lock"]
    place: Place  # the barrier or its region, or where the lock's holder took it
    seconds: float  # of all threads
    share: float  # of the threads' time
    last_threads: dict[int, float]  # at a barrier: the seconds, by the thread that came last
    waiters: tuple[Place, ...]  # for a lock: where they asked for it


class Waits(Message):
    threads: int
    seconds: float  # for which the runtime was up
    waits: tuple[Wait, ...]


def study_waits(runner: Runner) -> tuple[Waits, list[Note]]:
    """Of the process that waits most."""
    folder, libraries = runner.new_folder(), runner.new_folder()
    # LLVM's runtime has GCC's entry points too.
    if runtime := llvms_runtime():
        (libraries / "libgomp.so.1").symlink_to(runtime)
    environment = {
        "OMP_TOOL": "enabled",
        "OMP_TOOL_LIBRARIES": str(build.waits()),
        "HETERO_WAITS": str(folder),
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")])),
    }
    runner.under(_PROFILER, _USUAL_SLOWDOWN, environment=environment)
    if not (processes := read_records(folder)):
        raise HeteroError(_NONE_REPORTED)
    records = max(processes, key=lambda each: sum(numbers(row)[-1] for row in each["B"] + each["L"]))
    nanoseconds, threads = numbers(records["R"][0])
    waits = sorted(_waits(records, max(1, threads) * nanoseconds / 1e9), key=lambda each: -each.seconds)
    found = Waits(threads=threads, seconds=nanoseconds / 1e9, waits=tuple(waits[:_MOST_ROWS]))
    evidence = f"Its threads wait at barriers and locks for {sum(each.share for each in waits):.0%} of their time."
    if threads > (cores := len(os.sched_getaffinity(0))):
        evidence += f" They are {threads} on {counted(cores, 'core')} here, which causes waits too."
        evidence += f" Set OMP_NUM_THREADS={cores}."
    return found, [
        *(_finding(each) for each in waits if each.share >= LEAST_COST),
        Note(topic="openmp", evidence=evidence),
    ]


def llvms_runtime() -> Path | None:
    """Where a module has put it, or else where the compiler looks."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    loaded = [Path(folder, name).absolute() for folder in folders for name in _LLVMS_NAMES]
    installed = (Path(build.output_of(build.compiler(), f"-print-file-name={name}")) for name in _LLVMS_NAMES)
    return next((path for path in chain(loaded, installed) if path.is_absolute() and os.access(path, os.R_OK)), None)


def _waits(records: Records, thread_seconds: float) -> Iterator[Wait]:
    sites = {number: address for number, address in map(addressed, records["S"]) if address.is_own}
    named = symbols.places(sites.values())
    places = {number: named[address] for number, address in sites.items()}
    by_region = Counter[int]()
    for _, region, _, nanoseconds in map(numbers, records["B"]):
        by_region[region] += nanoseconds
    for region in (region for region, _ in by_region.most_common(_MOST_ROWS) if region in sites):
        places[region] = symbols.pragma_of(sites[region], places[region])
    barriers, locks = defaultdict[Place, Counter[int]](Counter), defaultdict[Place, Counter[Place]](Counter)
    for barrier, region, last, nanoseconds in map(numbers, records["B"]):
        barriers[places.get(barrier) or places.get(region, symbols.NOWHERE)][last] += nanoseconds
    for holder, waiter, _, nanoseconds in map(numbers, records["L"]):
        locks[places.get(holder, symbols.NOWHERE)][places.get(waiter, symbols.NOWHERE)] += nanoseconds
    for place, by_last in barriers.items():
        seconds, lasts = by_last.total() / 1e9, {thread: each / 1e9 for thread, each in by_last.most_common()}
        yield Wait(
            kind="barrier", place=place, seconds=seconds, share=seconds / thread_seconds, last_threads=lasts, waiters=()
        )
    for place, by_waiter in locks.items():
        seconds, waiters = by_waiter.total() / 1e9, costliest(by_waiter.items())
        yield Wait(
            kind="lock", place=place, seconds=seconds, share=seconds / thread_seconds, last_threads={}, waiters=waiters
        )


def _finding(wait: Wait) -> Finding:
    if wait.kind == "lock":
        kind = "lock-wait"
        cause = f"at {listed(wait.waiters)}, for a lock that another thread took at {wait.place} and still holds."
        advice = (
            f"Move work out of the section that starts at {wait.place}, or use a reduction, an atomic or more locks."
        )
    else:
        (thread, seconds), kind = next(iter(wait.last_threads.items())), "barrier-wait"
        who = (
            f"Thread {thread} is mostly the last" if seconds >= _MOSTLY * wait.seconds else "No one thread is the last"
        )
        cause = f"at the barrier of the construct at {wait.place}. {who} to arrive."
        advice = (
            "Spread its work evenly, as with schedule(dynamic) or smaller tasks. If what follows does not need its "
            "results, add nowait."
        )
    evidence = f"Threads are idle for {duration(wait.seconds)} in all, {cause}"
    return Finding(
        topic="openmp", kind=kind, cost=min(1, wait.share), evidence=evidence, advice=advice, places=(wait.place,)
    )
