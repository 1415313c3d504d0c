"""AMD GPUs' activity, memory, power and PCIe traffic, from the amdgpu and KFD drivers' files in /sys."""

from collections.abc import Container, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.agent import files
from slurm_hetero.agent.gpus import RECEIVED, SENT, Gpu, divide
from slurm_hetero.agent.models import amd_model
from slurm_hetero.agent.readers import in_background
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.sample import (
    GPU_ACTIVITY,
    GPU_MEMORY,
    GPU_MEMORY_ACTIVITY,
    GPU_MEMORY_TOTAL,
    GPU_POWER,
    Readings,
)

_FILES = {  # with how many of their unit make one of ours
    GPU_MEMORY_TOTAL: ("mem_info_vram_total", 1),
    GPU_MEMORY: ("mem_info_vram_used", 1),
    GPU_ACTIVITY: ("gpu_busy_percent", 100),
    GPU_MEMORY_ACTIVITY: ("mem_busy_percent", 100),
}


class _Node(NamedTuple):
    """What KFD takes for one GPU, as Slurm does: a whole one, or a partition of an MI300."""

    slot: tuple[int, int]  # on the bus. A partition's number stands in place of the function's.
    function: int
    minor: int  # of its render node
    gpu_id: int
    folder: Path


class Amd:
    def __init__(self, classes: Path = Path("/sys/class"), use_counters: bool = False) -> None:
        self._classes, self._use_counters = classes, use_counters
        self._traffic: dict[int, Future[str]] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        found = self._classes.glob("drm/renderD*/device/mem_info_vram_total")
        devices = {int(file.parent.parent.name.removeprefix("renderD")): file.parent for file in found}
        if not devices:
            raise Missing("no GPU uses the amdgpu driver. With an AMD GPU: modprobe amdgpu")
        kfd = self._classes / "kfd/kfd"
        nodes, gpus, whole = _compute_nodes(kfd), dict[int, Gpu](), set[int]()
        for minor, device in sorted(devices.items(), key=lambda each: each[1].resolve().name):  # by their addresses
            parts = _parts(minor, nodes, devices)
            if len(parts) > 1:
                gpus |= {part.minor: _partition(part, kfd, _readings(device), len(parts)) for part in parts}
            else:
                gpus[minor] = Gpu(_file(minor), _readings(device), _processes(parts[0], kfd) if parts else {})
                whole.add(minor)
            if size := files.number(device / "mem_info_vram_total"):
                for each in [part.minor for part in parts] or [minor]:
                    gpus[each].model = amd_model(files.text(device / "device"), size, len(parts))
        used = {minor for minor in whole if gpus[minor].processes}
        self._traffic = {minor: read for minor, read in self._traffic.items() if minor in used or not read.done()}
        for minor in used if self._use_counters else ():  # the driver resets the GPU's PCIe counters at each read
            gpus[minor].readings |= self._last_traffic(minor, devices[minor] / "pcie_bw")
        measured = divide(list(gpus.values()), jobs)
        if not (kfd / "proc").is_dir():
            measured.lacking = "jobs have no figures of their own without the KFD compute driver. Install ROCm's amdgpu"
        elif len(whole) < len(gpus):
            measured.lacking = "the driver gives no activity or traffic for the partitions of a GPU"
        return measured

    def _last_traffic(self, minor: int, file: Path) -> Readings:
        """The driver counts packets for a second before it answers. Each is taken at full size, an upper bound."""
        read = self._traffic.get(minor)
        if read and not read.done():
            return {}
        self._traffic[minor] = in_background(lambda: files.text(file))
        if not read or len(counts := read.result().split()) != 3:
            return {}
        received, sent, packet_bytes = map(int, counts)
        return {RECEIVED: received * packet_bytes, SENT: sent * packet_bytes}


def _file(minor: int) -> str:
    return f"/dev/dri/renderD{minor}"


def _compute_nodes(kfd: Path) -> list[_Node]:
    nodes = []
    for folder in kfd.glob("topology/nodes/*"):
        about = files.numbers(folder / "properties", "domain", "location_id", "drm_render_minor")
        if (gpu_id := files.number(folder / "gpu_id")) and "drm_render_minor" in about:  # a processor's id is 0
            slot, function = divmod(about.get("location_id", 0), 8)
            nodes.append(_Node((about.get("domain", 0), slot), function, about["drm_render_minor"], gpu_id, folder))
    return sorted(nodes)


def _parts(minor: int, nodes: Sequence[_Node], devices: Container[int]) -> list[_Node]:
    """The first partition has the GPU's own render node, whose files describe all of it. The others have no files."""
    first = [node for node in nodes if node.minor == minor]
    return first + [node for node in nodes if first and node.slot == first[0].slot and node.minor not in devices]


def _processes(node: _Node, kfd: Path) -> dict[int, Readings]:
    """A process has such a file for every GPU that it can see."""
    sizes = {pid: files.number(f"{kfd}/proc/{pid}/vram_{node.gpu_id}") for pid in files.names(kfd / "proc")}
    return {int(pid): {GPU_MEMORY: size} for pid, size in sizes.items() if size and pid.isdecimal()}


def _partition(node: _Node, kfd: Path, of_the_whole: Readings, parts: int) -> Gpu:
    gpu = Gpu(_file(node.minor), processes=_processes(node, kfd))
    if total := files.numbers(node.folder / "mem_banks/0/properties", "size_in_bytes").get("size_in_bytes"):
        gpu.readings[GPU_MEMORY_TOTAL] = total
    gpu.readings[GPU_MEMORY] = sum(each[GPU_MEMORY] for each in gpu.processes.values())
    if GPU_POWER in of_the_whole:
        gpu.readings[GPU_POWER] = of_the_whole[GPU_POWER] / parts
    return gpu


def _readings(device: Path) -> Readings:
    """A GPU that is asleep refuses some of these."""
    readings = {
        name: value / per for name, (file, per) in _FILES.items() if (value := files.number(device / file)) is not None
    }
    for file in (*device.glob("hwmon/hwmon*/power1_input"), *device.glob("hwmon/hwmon*/power1_average")):
        if (microwatts := files.number(file)) is not None:
            readings[GPU_POWER] = microwatts / 1e6
    return readings
