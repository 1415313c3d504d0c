"""AMD GPUs' activity, memory, power and PCIe traffic, from the amdgpu and KFD drivers' files in /sys."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.gpus import RECEIVED, SENT, Gpu, divide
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


class Amd:
    def __init__(self, classes: Path = Path("/sys/class")) -> None:
        self._classes = classes
        self._traffic: dict[int, Future[str]] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        # Slurm numbers them by their render nodes.
        found = self._classes.glob("drm/renderD*/device/mem_info_vram_total")
        devices = {int(file.parent.parent.name.removeprefix("renderD")): file.parent for file in found}
        if not devices:
            raise Missing("no GPU uses the amdgpu driver. With an AMD GPU: modprobe amdgpu")
        gpus = {minor: Gpu(_readings(device)) for minor, device in sorted(devices.items())}
        kfd = self._classes / "kfd/kfd"
        pids = [int(name) for name in files.names(kfd / "proc") if name.isdecimal()]
        for node in kfd.glob("topology/nodes/*"):
            minor = files.numbers(node / "properties", "drm_render_minor").get("drm_render_minor")
            if minor in gpus and (gpu_id := files.number(node / "gpu_id")):
                # A process has such a file for every GPU that it can see.
                sizes = {pid: files.number(f"{kfd}/proc/{pid}/vram_{gpu_id}") for pid in pids}
                gpus[minor].processes = {pid: {GPU_MEMORY: size} for pid, size in sizes.items() if size}
        self._traffic = {
            minor: read for minor, read in self._traffic.items() if gpus.get(minor, Gpu()).processes or not read.done()
        }
        for minor in (minor for minor, gpu in gpus.items() if gpu.processes):
            gpus[minor].readings |= self._last_traffic(minor, devices[minor] / "pcie_bw")
        measured = divide(list(gpus.values()), jobs)
        if not (kfd / "proc").is_dir():
            measured.lacking = "jobs have no figures of their own without the KFD compute driver. Install ROCm's amdgpu"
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


def _readings(device: Path) -> Readings:
    """A GPU that is asleep refuses some of these."""
    readings = {
        name: value / per for name, (file, per) in _FILES.items() if (value := files.number(device / file)) is not None
    }
    for file in (*device.glob("hwmon/hwmon*/power1_input"), *device.glob("hwmon/hwmon*/power1_average")):
        if (microwatts := files.number(file)) is not None:
            readings[GPU_POWER] = microwatts / 1e6
    return readings
