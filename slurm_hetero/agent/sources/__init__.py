"""One file for each source of readings. To add one, write a `Source` and list it in `agent/registry.py`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from slurm_hetero.agent.process_table import Stat, read_stat
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.sample import DeviceSample, Readings

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SAMPLES_A_LOOK = 16


@dataclass(frozen=True, slots=True)
class LocalJob:
    id: int
    threads: Mapping[int, tuple[int, ...]]  # by process
    cores: frozenset[int] = frozenset()  # that it may run on, as the kernel numbers hardware threads
    cgroups: Mapping[str, str] = field(default_factory=dict)  # folders, by controller
    steps: Mapping[int, Sequence[int]] = field(default_factory=dict)  # processes, by the pid of their slurmstepd
    stats: Mapping[int, Stat] = field(default_factory=dict)  # each stays the same object while its process sleeps

    def stat(self, pid: int, proc: str | Path = "/proc") -> Stat | None:
        return self.stats.get(pid) or read_stat(proc, pid)


class Printed(NamedTuple):
    """A file that a job's processes print to."""

    path: str
    size: int


@dataclass(slots=True)
class Measured:
    node: Readings = field(default_factory=dict)
    jobs: dict[int, Readings] = field(default_factory=dict)
    gpus: dict[str, list[Readings]] = field(default_factory=dict)  # by device file, in the bus's order
    gpu_models: dict[str, list[str]] = field(default_factory=dict)  # likewise, and empty for one that does not say
    devices: list[DeviceSample] = field(default_factory=list)
    claims: dict[int, str] = field(default_factory=dict)  # each job's --hetero-app
    commands: dict[int, tuple[str, float]] = field(default_factory=dict)  # each job's busiest, with its CPU seconds
    printed: dict[int, dict[int, Printed] | None] = field(
        default_factory=dict
    )  # by inode; None if it is not to be read
    builds: dict[int, str | None] = field(default_factory=dict)  # of those commands
    lacking: str | None = None  # why some of its readings are missing, and how to get them
    starting: bool = False  # its first readings are still being taken


class Missing(HeteroError):
    """This node does not offer the source. The message says why, and how to enable it."""


class Source(Protocol):
    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        """Rates cover the time since the last call, and `now` is in seconds since boot.

        What cannot be read is left out: that is no error. A call may hang, and is never made while another runs.
        """


def is_look_due(samples: int) -> bool:
    """Whether to look at a job's processes anew: often at first, since scripts prepare and then run."""
    return samples.bit_count() == 1 or samples % _SAMPLES_A_LOOK == 0
