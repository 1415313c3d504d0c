"""The power of the node's processors and memory, from the kernel's powercap counters."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import CPU_POWER


class Rapl:
    def __init__(self, powercap: Path = Path("/sys/class/powercap")) -> None:
        self._powercap = powercap
        self._last: dict[Path, int] = {}
        self._then = 0.0

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        last, then, self._last, self._then = self._last, self._then, {}, now
        microjoules = 0
        for zone in self._powercap.glob("intel-rapl:*"):
            with contextlib.suppress(OSError, ValueError):
                # A package includes its cores, and psys includes the packages. Memory is apart from both.
                if re.fullmatch(r"package-.*|dram", (zone / "name").read_text().strip()):
                    count, wraps_at = (int((zone / name).read_text()) for name in ("energy_uj", "max_energy_range_uj"))
                    self._last[zone] = count
                    microjoules += (count - last.get(zone, count)) % (wraps_at + 1)
        complete = last and last.keys() == self._last.keys() and now > then
        return Measured({CPU_POWER: microjoules / 1e6 / (now - then)} if complete else {})
