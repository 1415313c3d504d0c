"""One file for each source of readings. To add one, write a `Source` and list it in `agent/daemon.py`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slurm_hetero.model.sample import Readings


@dataclass(frozen=True, slots=True)
class LocalJob:
    id: int
    pids: tuple[int, ...]


@dataclass(slots=True)
class Measured:
    node: Readings = field(default_factory=dict)
    jobs: dict[int, Readings] = field(default_factory=dict)
    gpus: list[Readings] = field(default_factory=list)


class Source(Protocol):
    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        """Rates cover the time since the last call. What can't be read is left out: that is no error."""
