"""Which hardware threads share a core, a last-level cache and a NUMA node."""

import functools
from pathlib import Path

from slurm_hetero.agent import files

SYSTEM = Path("/sys/devices/system")


class Layout:
    """Each map names a hardware thread's group by its lowest member, or by its NUMA node."""

    def __init__(self, system: Path) -> None:
        self.core_of: dict[int, int] = {}
        self.cache_of: dict[int, int] = {}
        self.cache_bytes = 0  # of one last-level cache
        for cpu in files.cpu_list(system / "cpu/online"):
            folder = system / f"cpu/cpu{cpu}"
            self.core_of[cpu] = min(files.cpu_list(folder / "topology/thread_siblings_list"), default=cpu)
            if last := max(
                folder.glob("cache/index*"), key=lambda each: files.number(each / "level") or 0, default=None
            ):
                self.cache_of[cpu] = min(files.cpu_list(last / "shared_cpu_list"), default=cpu)
                self.cache_bytes = int(files.text(last / "size").strip().removesuffix("K") or 0) << 10
        self.numa_nodes = {
            int(folder.name.removeprefix("node")): files.cpu_list(folder / "cpulist")
            for folder in system.glob("node/node[0-9]*")
        }
        self.numa_node_of = {cpu: node for node, cpus in self.numa_nodes.items() for cpu in cpus}


layout_of = functools.cache(Layout)
