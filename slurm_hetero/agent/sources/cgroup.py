"""Each job's CPU time, throttling, memory and disk traffic, from its cgroups on v1 or v2.

These count processes that ended between two samples, which /proc misses.
"""

import re
from collections.abc import Sequence

from slurm_hetero.agent import files
from slurm_hetero.agent.cgroups import UNIFIED, Folders
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import Readings

_FAULTS, _READ, _WRITTEN = "major_faults_per_second", "disk_read_bytes_per_second", "disk_write_bytes_per_second"


class Cgroup:
    def __init__(self) -> None:
        self._rates = Rates()

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._rates.begin(now)
        measured = Measured()
        for job in (job for job in jobs if job.cgroups):
            counts = _on_v2(job.cgroups[UNIFIED]) if UNIFIED in job.cgroups else {}
            counts |= _on_v1(job.cgroups)
            levels = {"memory_bytes": counts.pop("memory_bytes")} if "memory_bytes" in counts else {}
            measured.jobs[job.id] = levels | self._rates.each(job.id, counts)
        if not measured.jobs and any(job.threads for job in jobs):
            measured.lacking = (
                "jobs have no cgroups of their own. In slurm.conf, set ProctrackType=proctrack/cgroup, "
                "TaskPlugin=task/cgroup and JobAcctGatherType=jobacct_gather/cgroup"
            )
        return measured


def _on_v2(folder: str) -> Readings:
    cpu = files.numbers(f"{folder}/cpu.stat", "usage_usec", "throttled_usec")
    counts = {
        name: cpu[key] / 1e6
        for name, key in (("cpu_cores", "usage_usec"), ("throttled_cores", "throttled_usec"))
        if key in cpu
    }
    counts |= _memory(folder, "anon", "shmem", "pgmajfault")
    return counts | _disks(files.text(f"{folder}/io.stat"), r"rbytes=(\d+)", r"wbytes=(\d+)")


def _on_v1(folders: Folders) -> Readings:
    counts: Readings = {}
    if "cpuacct" in folders and (nanoseconds := files.number(f"{folders['cpuacct']}/cpuacct.usage")) is not None:
        counts["cpu_cores"] = nanoseconds / 1e9
    if "cpu" in folders:
        for nanoseconds in files.numbers(f"{folders['cpu']}/cpu.stat", "throttled_time").values():
            counts["throttled_cores"] = nanoseconds / 1e9
    if "memory" in folders:
        counts |= _memory(folders["memory"], "total_rss", "total_shmem", "total_pgmajfault")
    if "blkio" in folders:
        content = files.text(f"{folders['blkio']}/blkio.throttle.io_service_bytes_recursive")
        counts |= _disks(content, r"Read (\d+)", r"Write (\d+)")
    return counts


def _memory(folder: str, private: str, shared: str, faults: str) -> Readings:
    """The page cache is left out: it grows to fill the limit, whatever the job needs."""
    stat = files.numbers(f"{folder}/memory.stat", private, shared, faults)
    counts: Readings = {_FAULTS: stat[faults]} if faults in stat else {}
    return counts | ({"memory_bytes": stat[private] + stat.get(shared, 0)} if private in stat else {})


def _disks(content: str, read: str, written: str) -> Readings:
    patterns = {_READ: read, _WRITTEN: written} if content else {}
    return {name: sum(map(int, re.findall(pattern, content))) for name, pattern in patterns.items()}
