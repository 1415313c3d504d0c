"""The demo's cluster of an older and a newer model, and its bursts of real programs."""

import itertools
import random
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from slurm_hetero.demo.layout import Layout, NodeLayout

JOB_SECONDS, DIES_AFTER_SECONDS = 3, 2  # alone
OLDER, NEWER = "older", "newer"

LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, features=OLDER, agent={"cpu_model": OLDER}),
        NodeLayout("cpu2", "cpu", core=1, features=NEWER),
        *Layout().nodes[2:],
    ),
    agent={"cpu_model": NEWER},
)


@dataclass(frozen=True)
class App:
    command: str
    busy: bool


_SOLVER = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("solver.py"))])
# Busy jobs run for a fixed CPU time, not over a fixed input: a virtual machine's speed can change twofold in a minute.
_BURST = (
    App(f'[ "$SLURMD_NODENAME" = cpu1 ] && dies={DIES_AFTER_SECONDS}; {_SOLVER} {JOB_SECONDS} $dies', busy=True),
    App(f"ulimit -t {JOB_SECONDS}; gzip </dev/urandom >/dev/null || true", busy=True),
    App(f"sleep {JOB_SECONDS}", busy=False),
)


def shuffled_bursts(seed: int) -> list[tuple[App, ...]]:
    """The apps come once in each possible order, so that none is arranged for or against any side."""
    bursts = list(itertools.permutations(_BURST))
    random.Random(seed).shuffle(bursts)
    return bursts
