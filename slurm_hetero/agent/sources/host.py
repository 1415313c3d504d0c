"""The node's cores, their use, its memory and its disks."""

import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from slurm_hetero.agent import files
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured


class Host:
    """The node's cores are those that the agent may run on."""

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc, self._rates = proc, Rates()

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._rates.begin(now)
        cores, memory = os.sched_getaffinity(0), psutil.virtual_memory()
        counts: dict[str, float] = {}
        for line in files.text(self._proc / "stat").splitlines():
            name, *ticks = line.split(maxsplit=9)
            if name[3:].isdecimal() and name.startswith("cpu") and int(name[3:]) in cores:
                user, nice, system, _, _, interrupts, soft, stolen = map(int, ticks[:8])
                for reading, count in (
                    ("cpu_cores", user + nice + system + interrupts + soft),
                    ("stolen_cores", stolen),
                ):
                    counts[reading] = counts.get(reading, 0.0) + count / os.sysconf("SC_CLK_TCK")
        paged = files.numbers(self._proc / "vmstat", "pgpgin", "pgpgout")  # in KiB
        for key, reading in (("pgpgin", "disk_read_bytes_per_second"), ("pgpgout", "disk_write_bytes_per_second")):
            counts |= {reading: 1024.0 * paged[key]} if key in paged else {}
        rates = self._rates.each(None, counts)
        if "cpu_cores" in rates:
            rates["cpu_cores"] = min(len(cores), rates["cpu_cores"])
        levels = {
            "cores": len(cores),
            "memory_bytes": memory.total - memory.available,
            "memory_available_bytes": memory.available,
        }
        return Measured(rates | levels)
