"""Pressure stall information: the share of time in which tasks waited for CPU, memory or I/O."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import Readings

_RESOURCES = ("cpu", "memory", "io")


class Pressure:
    """A job has PSI only if it has a cgroup of its own, on cgroup v2."""

    def __init__(self, proc: Path = Path("/proc"), cgroups: Path = Path("/sys/fs/cgroup")) -> None:
        self._proc, self._cgroups = proc, cgroups
        self._last: dict[tuple[Path, str], tuple[float, int]] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        last, self._last = self._last, {}

        def shares(files: dict[str, Path]) -> Readings:
            readings = {}
            for resource, file in files.items():
                for line, microseconds in _totals(file):
                    self._last[file, line] = now, microseconds
                    then, before = last.get((file, line), (now, 0))
                    if now > then and microseconds >= before:
                        readings[f"psi_{resource}_{line}"] = min(1.0, (microseconds - before) / 1e6 / (now - then))
            return readings

        measured = Measured(shares({resource: self._proc / "pressure" / resource for resource in _RESOURCES}))
        measured.node.pop("psi_cpu_full", None)  # undefined for a whole node, and printed as zero
        for job in jobs:
            if cgroup := self._cgroup(job):
                measured.jobs[job.id] = shares({resource: cgroup / f"{resource}.pressure" for resource in _RESOURCES})
        return measured

    def _cgroup(self, job: LocalJob) -> Path | None:
        """The parent of the step's cgroup, whatever this Slurm calls it."""
        for pid in job.pids:
            with contextlib.suppress(OSError):
                text = (self._proc / str(pid) / "cgroup").read_text(errors="replace")
                if match := re.search(r"^0::/(.+?)/step_", text, flags=re.MULTILINE):
                    return self._cgroups / PurePosixPath(match[1])
        return None


def _totals(file: Path) -> Iterator[tuple[str, int]]:
    # The file can exist and yet refuse to be read, when PSI is switched off.
    with contextlib.suppress(OSError):
        for line, total in re.findall(r"^(some|full) .*total=(\d+)", file.read_text(), flags=re.MULTILINE):
            yield line, int(total)
