"""The traffic between a case's MPI ranks, from Open MPI's monitoring, and the binding that suits it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from slurm_hetero.diagnose.deep.binding import Integers, bind, crossing, on_one_node, slots_for
from slurm_hetero.diagnose.deep.runner import Runner
from slurm_hetero.diagnose.deep.topology import Cpu
from slurm_hetero.diagnose.units import scaled
from slurm_hetero.diagnose.verdict import Finding, Note
from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.text import counted

_MOST_RANKS = 1024
_PML = "OMPI_MCA_pml"
# The program's messages, those inside collectives, and one-sided writes and reads. `C` lines would count twice.
_TRAFFIC = re.compile(r"^([EISR])\t(\d+)\t(\d+)\t(\d+) bytes", flags=re.MULTILINE)
_LEVELS = {"sockets": "Package", "caches": "L3Cache"}
_WORTH_BINDING = 0.8  # of the traffic in rank order


class Crossing(Message):
    in_order: int  # bytes or cache lines, with rank or thread 0 on the first core, and so on
    bound: int


class Communication(Message):
    matrix: list[list[int]]  # bytes, by sender and receiver
    cpu_bind: str | None = None
    between: dict[str, Crossing] = Field(default_factory=dict)


def monitor(runner: Runner) -> Integers:
    settings = {"enable": "2", "enable_output": "3", "filename": str(runner.folder / "traffic")}
    environment = {f"OMPI_MCA_pml_monitoring_{name}": value for name, value in settings.items()}
    if (chosen := os.environ.get(_PML, "")).strip()[:1] not in ("", "^"):  # a list shuts out all others
        environment[_PML] = f"{chosen},monitoring"
    runner.under("Open MPI's monitoring", 1, environment=environment)
    return read_matrix(sorted(runner.folder.glob("traffic.*.prof")))


def read_matrix(files: Sequence[Path]) -> Integers:
    """Each rank writes one, as it calls MPI_Finalize."""
    if not files:
        raise HeteroError(
            "no rank reported its traffic. The program must use Open MPI (install the package openmpi-bin) and call "
            "MPI_Finalize. Where a `pml` is chosen, list `monitoring` too, as in OMPI_MCA_pml=ob1,monitoring"
        )
    if len(files) > _MOST_RANKS:
        raise HeteroError(f"the case has {len(files)} ranks. Give one of at most {_MOST_RANKS}")
    matrix = np.zeros((len(files), len(files)), np.int64)
    for file in files:
        for kind, rank, peer, amount in _TRAFFIC.findall(file.read_text(errors="replace")):
            if max(int(rank), int(peer)) >= len(files):
                raise HeteroError("only some ranks reported their traffic. All nodes must share the current folder")
            matrix[(int(peer), int(rank)) if kind == "R" else (int(rank), int(peer))] += int(amount)
    return matrix


def arrange(traffic: Integers, slots: Sequence[Cpu]) -> tuple[list[Cpu], dict[str, Crossing], str | None]:
    """The binding, what crosses each level, and the highest level at which the binding is worth having."""
    placed = bind(traffic, slots)
    between = {
        name: Crossing(in_order=crossing(traffic, slots[: len(placed)], kind), bound=crossing(traffic, placed, kind))
        for name, kind in _LEVELS.items()
    }
    worth = (name for name, each in between.items() if each.bound < _WORTH_BINDING * each.in_order)
    return placed, between, next(worth, None)


def advise(matrix: Integers, cpus: Sequence[Cpu]) -> tuple[Communication, Note]:
    slots = slots_for(len(matrix), cpus)
    placed, between, level = arrange(on_one_node(matrix, len(slots)), slots)
    cpu_bind = f"map_cpu:{','.join(str(cpu.number) for cpu in placed)}"
    communication = Communication(matrix=matrix.tolist(), cpu_bind=cpu_bind, between=between)
    sent = f"Its {counted(len(matrix), 'rank')} sent {scaled(float(matrix.sum()), 'B')}."
    spread = f" --ntasks-per-node={len(slots)} --distribution=block" if len(matrix) > len(slots) else ""
    if level:
        each = between[level]
        return communication, Finding(
            topic="communication",
            kind="scattered-ranks",
            cost=None,
            evidence=f"{sent} With ranks on cores in order, {scaled(each.in_order, 'B')} pass between {level}. "
            f"A binding cuts that to {scaled(each.bound, 'B')}.",
            advice=f"In a job with --exclusive, run it with srun{spread} --cpu-bind={cpu_bind}",
        )
    evidence = f"{sent} Here ranks on cores in order do about as well as the best binding found: --cpu-bind={cpu_bind}"
    return communication, Note(topic="communication", evidence=evidence)
