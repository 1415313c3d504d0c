"""The node's cores, their use, and its memory."""

import os
from collections.abc import Sequence

import psutil

from slurm_hetero.agent.sources import LocalJob, Measured


class Host:
    """The node's cores are those that the agent may run on."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        cores = os.sched_getaffinity(0)
        memory = psutil.virtual_memory()
        readings = {
            "cores": float(len(cores)),
            "memory_bytes": float(memory.total - memory.available),
            "memory_available_bytes": float(memory.available),
        }
        times = (each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
        busy = sum(each.user + each.nice + each.system + each.irq + each.softirq for each in times)
        if self._last and now > self._last[0]:
            readings["cpu_cores"] = min(len(cores), max(0.0, busy - self._last[1]) / (now - self._last[0]))
        self._last = now, busy
        return Measured(readings)
