"""The power of the node's processors and memory, from the kernel's powercap counters."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.sample import CPU_POWER


class Rapl:
    def __init__(self, powercap: Path = Path("/sys/class/powercap")) -> None:
        self._powercap, self._rates = powercap, Rates()

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._rates.begin(now)
        microwatts: dict[str, list[float | None]] = defaultdict(list)
        readable = False
        for zone in self._powercap.glob("intel-rapl:*"):
            # A package includes its cores, and psys includes the packages. Memory is apart from both.
            if (kind := files.text(zone / "name").strip().partition("-")[0]) in ("package", "dram"):
                count, greatest = files.number(zone / "energy_uj"), files.number(zone / "max_energy_range_uj")
                microwatts[f"{kind}_power_watts"].append(self._rates.of(zone, count, greatest and greatest + 1))
                readable |= count is not None
        if not microwatts:
            raise Missing("the kernel shows no RAPL zones. On Intel or AMD hardware: modprobe intel_rapl_msr")
        if not readable:
            raise Missing("only root may read RAPL's energy counters. Run the agent as root")
        watts = {name: sum(filter(None, each)) / 1e6 for name, each in microwatts.items() if None not in each}
        return Measured(watts | ({CPU_POWER: sum(watts.values())} if watts.keys() == microwatts.keys() else {}))
