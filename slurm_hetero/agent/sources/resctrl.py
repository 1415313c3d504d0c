"""Last-level cache occupancy and memory bandwidth, from resctrl. It makes monitoring groups, which limit nothing."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.sample import CACHE_OCCUPANCY, MEMORY_BANDWIDTH, Readings

_COUNTERS = {"mbm_total_bytes": MEMORY_BANDWIDTH, "mbm_local_bytes": "local_memory_bytes_per_second"}


class Resctrl:
    def __init__(self, node: str, passive: bool = False, root: Path = Path("/sys/fs/resctrl")) -> None:
        self._root, self._prefix, self._passive, self._rates = root, f"hetero-{node}-", passive, Rates()
        self._placed: dict[int, set[int]] = {}  # each job's threads that need no more looking at

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        if not (self._root / "info/L3_MON").is_dir():
            raise Missing(
                "resctrl is not mounted, or offers no monitoring. "
                f"On a processor with Intel RDT or AMD PQoS: mount -t resctrl resctrl {self._root}"
            )
        self._rates.begin(now)
        # Each control group's figures include its monitoring groups, and no other control group.
        measured = Measured(self._readings([self._root, *(each.parent for each in self._root.glob("*/mon_data"))]))
        if not self._passive:
            measured.lacking = self._make_groups(jobs)
        measured.jobs = {job.id: self._readings([self._group(job.id)]) for job in jobs}
        return measured

    def _group(self, job: int) -> Path:
        return self._root / "mon_groups" / f"{self._prefix}{job}"

    def _make_groups(self, jobs: Sequence[LocalJob]) -> str | None:
        self._placed = {job.id: self._placed.get(job.id, set()) for job in jobs}
        others, lacking = [], None
        for name in files.names(self._root / "mon_groups"):
            if not (ours := re.fullmatch(rf"{re.escape(self._prefix)}(\d+)", name)):
                others.append(self._root / "mon_groups" / name)
            elif int(ours[1]) not in self._placed:
                with contextlib.suppress(OSError):
                    self._group(int(ours[1])).rmdir()
        taken = {int(thread) for group in others for thread in files.text(group / "tasks").split()}
        for job in jobs:
            threads = {thread for own in job.threads.values() for thread in own}
            try:
                if new := threads - self._placed[job.id] - taken:
                    self._group(job.id).mkdir(exist_ok=True)
                    _move(new, self._group(job.id))
                self._placed[job.id] = threads
            except PermissionError:
                lacking = "jobs have no figures of their own. Run the agent as root"
            except OSError:
                lacking = "some jobs have no figures of their own: the processor is out of monitoring ids"
        return lacking

    def _readings(self, groups: Iterable[Path]) -> Readings:
        """Sums over all caches. A file can read `Unavailable`, `Unassigned` or `Error`, and then there is no sum."""
        caches = [
            f"{group}/mon_data/{name}"
            for group in groups
            for name in files.names(group / "mon_data")
            if name.startswith("mon_L3_")
        ]
        parts: dict[str, Sequence[float | None]] = {
            CACHE_OCCUPANCY: [files.number(f"{cache}/llc_occupancy") for cache in caches]
        }
        for file, name in _COUNTERS.items():
            parts[name] = [self._rates.of((cache, file), files.number(f"{cache}/{file}")) for cache in caches]
        return {name: sum(filter(None, values)) for name, values in parts.items() if values and None not in values}


def _move(threads: Iterable[int], group: Path) -> None:
    """The kernel refuses a thread that has ended, or is in a control group of the site's. Later ones inherit."""
    with (group / "tasks").open("ab", buffering=0) as tasks:
        for thread in sorted(threads):
            with contextlib.suppress(OSError):
                tasks.write(b"%d\n" % thread)
