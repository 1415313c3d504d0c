"""The cores, caches and NUMA nodes that jobs share, and how much of a job's memory is far from its cores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from slurm_hetero.agent.cgroups import memory_by_numa_node
from slurm_hetero.agent.layout import SYSTEM, layout_of
from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import LOPSIDED_MEMORY


class Topology:
    def __init__(self, system: Path = SYSTEM) -> None:
        self._system = system
        self._last: dict[int, frozenset[int]] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        layout, current = layout_of(self._system), {job.id: job.cores for job in jobs if job.cores}
        # A neighbour that has just left shared the window that the rates cover.
        everyone, self._last = self._last | current, current
        on_thread = _users(everyone, {cpu: cpu for cores in set(everyone.values()) for cpu in cores})
        on_core, on_cache, on_node = (
            _users(everyone, of) for of in (layout.core_of, layout.cache_of, layout.numa_node_of)
        )
        measured = Measured()
        for name, groups in (("caches", layout.cache_of), ("numa_nodes", layout.numa_node_of)):
            measured.node |= {name: len(set(groups.values()))} if groups else {}
        if layout.cache_bytes:
            measured.node["cache_bytes"] = layout.cache_bytes * measured.node["caches"]
        for job in (job for job in jobs if job.cores):
            readings = measured.jobs[job.id] = {"allowed_cores": float(len(job.cores))}
            readings["shared_cores"] = sum(len(on_thread[cpu]) > 1 for cpu in job.cores)
            if layout.core_of:
                readings["shared_physical_cores"] = sum(
                    len(each) > 1 for each in _among(on_core, layout.core_of, job.cores)
                )
            for name, users, groups in (("cache", on_cache, layout.cache_of), ("numa", on_node, layout.numa_node_of)):
                if groups:
                    readings[f"{name}_neighbours"] = len({job.id}.union(*_among(users, groups, job.cores))) - 1
            if near := Counter(layout.numa_node_of[cpu] for cpu in job.cores if cpu in layout.numa_node_of):
                readings["numa_nodes"] = len(near)
                if measured.node["numa_nodes"] > 1:
                    # Memory with no cores of its own, such as MCDRAM, is where the job chose to put it.
                    held = {n: size for n, size in memory_by_numa_node(job.cgroups).items() if layout.numa_nodes.get(n)}
                    if total := sum(held.values()):
                        readings["remote_memory_share"] = sum(held[node] for node in held.keys() - near.keys()) / total
                        if len(near) > 1:  # if each core needs as much memory, at least this share is remote
                            local = sum(min(held.get(n, 0) / total, cpus / near.total()) for n, cpus in near.items())
                            readings[LOPSIDED_MEMORY] = max(0.0, 1 - local)
        return measured


def _users(cores: Mapping[int, frozenset[int]], group_of: Mapping[int, int]) -> dict[int, set[int]]:
    """The jobs in each group of hardware threads."""
    alike: dict[frozenset[int], list[int]] = defaultdict(list)
    for job, own in cores.items():
        alike[own].append(job)
    users: dict[int, set[int]] = defaultdict(set)
    for own, jobs in alike.items():
        for group in {group_of[cpu] for cpu in own if cpu in group_of}:
            users[group].update(jobs)
    return users


def _among(users: Mapping[int, set[int]], group_of: Mapping[int, int], cores: Iterable[int]) -> list[set[int]]:
    return [users[group] for group in {group_of[cpu] for cpu in cores if cpu in group_of}]
