"""Pressure stall information: the share of time in which tasks waited for CPU, memory or I/O."""

import re
from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.cgroups import UNIFIED
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.sample import Readings

_TOTAL = re.compile(r"^(some|full) .*total=(\d+)", flags=re.MULTILINE)


class Pressure:
    """A job has PSI only if it has a cgroup of its own, on cgroup v2."""

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc, self._rates = proc, Rates()

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._rates.begin(now)
        # The files can exist and yet refuse to be read, when PSI is switched off.
        if not (totals := _stalled_seconds(f"{self._proc}/pressure/", "")):
            raise Missing("the kernel keeps no pressure stall information. Boot it with psi=1")
        totals.pop("psi_cpu_full", None)  # undefined for a whole node, and printed as zero
        measured = Measured(self._shares(None, totals))
        for job in (job for job in jobs if UNIFIED in job.cgroups):
            measured.jobs[job.id] = self._shares(job.id, _stalled_seconds(f"{job.cgroups[UNIFIED]}/", ".pressure"))
        return measured

    def _shares(self, job: int | None, totals: Readings) -> Readings:
        return {name: min(1.0, share) for name, share in self._rates.each(job, totals).items()}


def _stalled_seconds(prefix: str, suffix: str) -> Readings:
    return {
        f"psi_{resource}_{line}": int(microseconds) / 1e6
        for resource in ("cpu", "memory", "io")
        for line, microseconds in _TOTAL.findall(files.text(prefix + resource + suffix))
    }
