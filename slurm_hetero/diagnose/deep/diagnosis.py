"""Runs a case under the profilers that suit it, and puts their remarks together."""

import contextlib
import functools
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.diagnose.deep import build, objects, symbols, valgrind
from slurm_hetero.diagnose.deep.cache import CacheUse, last_level_bytes, study_cache
from slurm_hetero.diagnose.deep.communication import Communication, advise, monitor
from slurm_hetero.diagnose.deep.objects import ObjectUse
from slurm_hetero.diagnose.deep.openmp import RUNTIMES, Waits, study_waits
from slurm_hetero.diagnose.deep.runner import Overhead, Runner, launcher_length, require
from slurm_hetero.diagnose.deep.threads import Threads, study_threads
from slurm_hetero.diagnose.deep.topology import Cpu, numa_nodes, read_topology
from slurm_hetero.diagnose.deep.trace import run_tracer
from slurm_hetero.diagnose.deep.undo import CannotUndo
from slurm_hetero.diagnose.roofline import Roofline
from slurm_hetero.diagnose.units import duration, listed, sentence
from slurm_hetero.diagnose.verdict import Remark, Topic, Unmeasured, Verdict, verdict_of
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.case import Case, Traits
from slurm_hetero.naming.script import real_command

_OPEN_MPI_LAUNCHERS = ("mpirun", "mpiexec", "orterun")
_NO_LINES = "Some places have no line. To get lines, build with -g, which slows nothing, and do not strip the program."


class CaseDiagnosis(Verdict):
    summary: str
    seconds: float  # of the plain run
    overheads: tuple[Overhead, ...]
    roofline: Roofline | None = None
    cache: CacheUse | None = None
    communication: Communication | None = None
    objects: tuple[ObjectUse, ...] | None = None
    threads: Threads | None = None
    openmp: Waits | None = None


def diagnose_case(
    command: Sequence[str], measures: Collection[str], topology: Path | None, max_seconds: float
) -> tuple[CaseDiagnosis, Traits | None]:
    """Whatever is missing is reported before the command first runs. A measure that fails does not stop the others."""
    is_mpi, chosen = launcher_length(command) > 0, set(measures or _usual_measures(command))
    if command[0] in _OPEN_MPI_LAUNCHERS:
        require(command[0], "openmpi-bin", "an MPI case")
    if "cache" in chosen or "data" in measures:
        valgrind.find()
    if {"data", "openmp"}.intersection(measures):
        build.compiler()
        symbols.find()
    with _scratch(shared="communication" in chosen or is_mpi) as folder:
        study = _Study(read_topology(topology) if topology else [], Runner(command, folder, max_seconds))
        steps = {"communication": study.ranks, "cache": study.cache, "data": study.data, "openmp": study.waits}
        errors = []
        try:
            for topic, step in steps.items():
                if topic in chosen or (topic == "openmp" and not measures and study.has_openmp):
                    errors += study.attempt(cast(Topic, topic), step)
        finally:
            study.runner.mend()
    if not study.parts:
        raise errors[0]
    runner, verdict = study.runner, verdict_of(study.remarks)
    if any(not place.file and place != symbols.NOWHERE for each in verdict.findings for place in each.places[:1]):
        verdict = verdict_of([*study.remarks, Unmeasured(topic="data", reason=_NO_LINES)])
    timings: dict[str, Any] = {
        "summary": _summary(runner),
        "seconds": runner.plain.seconds,
        "overheads": tuple(runner.overheads),
    }
    return CaseDiagnosis(**timings, **study.parts, **dict(verdict)), study.traits


@dataclass
class _Study:
    given_cpus: list[Cpu]
    runner: Runner
    parts: dict[str, Any] = field(default_factory=dict)  # of the diagnosis
    remarks: list[Remark] = field(default_factory=list)
    traits: Traits | None = None
    has_openmp: bool = False

    @functools.cached_property
    def cpus(self) -> list[Cpu]:
        try:
            return self.given_cpus or read_topology(None)
        except HeteroError as error:
            self.remarks.append(_unmeasured("communication", error))
            return []

    def attempt(self, topic: Topic, step: Callable[[], None]) -> list[HeteroError]:
        try:
            step()
        except CannotUndo:
            raise
        except HeteroError as error:
            self.remarks.append(_unmeasured(topic, error))
            return [error]
        return []

    def ranks(self) -> None:
        self.parts["communication"] = Communication(matrix=(matrix := monitor(self.runner)).tolist())
        if self.cpus:
            self.parts["communication"], remark = advise(matrix, self.cpus)
            self.remarks.append(remark)

    def cache(self) -> None:
        self.parts["cache"], self.traits, self.parts["roofline"], remarks = study_cache(self.runner)
        self.remarks += remarks

    def data(self) -> None:
        symbols.find()
        trace = run_tracer(self.runner, build.tracer(), last_level_bytes())
        self.parts["objects"] = tuple(objects.rows(trace))
        self.remarks += objects.cache_findings(trace)
        self.has_openmp = any(Path(each).name.startswith(RUNTIMES) for each in trace.libraries)
        if not trace.is_whole:
            reason = f"The tracer saw only the first {self.runner.max_seconds:g} s of its run, which may be its set-up."
            self.remarks.append(Unmeasured(topic="data", reason=f"{reason} Shorten the case, or raise --max-seconds."))
        if trace.threads > 1:
            self.parts["threads"], remarks = study_threads(trace, self.cpus)
            self.remarks += [*remarks, *objects.first_touch_remarks(trace, numa_nodes(self.cpus))]

    def waits(self) -> None:
        self.parts["openmp"], remarks = study_waits(self.runner)
        self.remarks += remarks


def _usual_measures(command: Sequence[str]) -> list[str]:
    """MPI's own library always starts threads, so for a rank it is the program's file that tells."""
    split, content = launcher_length(command), b""
    with contextlib.suppress(OSError):
        content = Path(shutil.which(command[split]) or command[split]).read_bytes()
    with_openmp = ["openmp"] * (b"GOMP_parallel" in content or b"__kmpc_fork_call" in content)
    if not split:
        return ["cache", "data", *with_openmp]
    return ["communication", *with_openmp, *["data"] * bool(with_openmp or b"pthread_create" in content)]


def store(command: Sequence[str], claimed: str | None, traits: Traits, url: str) -> str:
    """Returns the app's name, which is the one that a job's script with this command would get."""
    name = real_command(shlex.join(command))
    if not (claimed or name):
        raise HeteroError("the command names no app. Give --app NAME")
    return ServiceClient(url).store_case(Case(claimed=claimed, command=name, traits=traits))


def _unmeasured(topic: Topic, error: HeteroError) -> Unmeasured:
    return Unmeasured(topic=topic, reason=sentence(str(error)))


@contextlib.contextmanager
def _scratch(shared: bool) -> Iterator[Path]:
    """Ranks on other nodes see the current folder, and not this node's temporary one."""
    here = Path.cwd() if shared and os.access(".", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".hetero-diagnose-", dir=here, ignore_cleanup_errors=True) as folder:
        yield Path(folder).absolute()


def _summary(runner: Runner) -> str:
    by_profiler = {each.profiler: each for each in sorted(runner.overheads, key=lambda each: each.seconds)}
    overheads = [
        f"{each.slowdown:,.{each.slowdown < 10:d}f}× as long under {name}" for name, each in by_profiler.items()
    ]
    total = duration(sum(each.seconds for each in runner.overheads))
    return f"The case takes {duration(runner.plain.seconds)}, and {listed(overheads, 5)}. Profiling took {total}."
