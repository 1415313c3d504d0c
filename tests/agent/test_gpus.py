"""On stand-ins for the hardware: an object with NVML's functions, and a fixture tree of /sys."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
import pytest
from trees import write
from waiting import eventually

from slurm_hetero.agent.sources import LocalJob, Missing
from slurm_hetero.agent.sources.amd import Amd
from slurm_hetero.agent.sources.nvml import Nvml

JOBS = [LocalJob(1, {11: (), 12: ()}), LocalJob(2, {21: ()})]


@dataclass
class Card:
    minor: int = 0
    total: int = 40
    processes: dict = field(default_factory=dict)  # bytes, by pid
    mps_clients: dict = field(default_factory=dict)
    percents: dict = field(default_factory=dict)  # by pid
    parts: dict = field(default_factory=dict)  # by MIG index
    nvlink_kibibytes: int = 0


class Driver:
    def __init__(self, *cards):
        self.nvmlInit, self.nvmlDeviceGetCount = list, cards.__len__
        self.nvmlDeviceGetHandleByIndex, self.nvmlDeviceGetMinorNumber = cards.__getitem__, lambda card: card.minor
        self.nvmlDeviceGetMemoryInfo = lambda card: SimpleNamespace(total=card.total, used=9)
        self.nvmlDeviceGetPowerUsage, self.nvmlDeviceGetMaxMigDeviceCount = lambda _: 300_000, lambda _: 7
        self.nvmlDeviceGetComputeRunningProcesses = lambda card: listed(card.processes)
        self.nvmlDeviceGetMPSComputeRunningProcesses = lambda card: listed(card.mps_clients)
        self.nvmlDeviceGetUtilizationRates = lambda _: SimpleNamespace(gpu=90, memory=30)
        self.nvmlDeviceGetPcieThroughput = lambda _, way: {pynvml.NVML_PCIE_UTIL_TX_BYTES: 1}.get(way, 2)

    def nvmlDeviceGetMigMode(self, card):
        return [1, 1] if card.parts else refuse(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def nvmlDeviceGetMigDeviceHandleByIndex(self, card, index):
        return card.parts.get(index) or refuse(pynvml.NVML_ERROR_NOT_FOUND)

    def nvmlDeviceGetProcessUtilization(self, card, since):
        samples = [pynvml.c_nvmlProcessUtilizationSample_t(pid, since + 1, sm, 10) for pid, sm in card.percents.items()]
        return samples or refuse(pynvml.NVML_ERROR_NOT_FOUND)

    def nvmlDeviceGetFieldValues(self, card, fields):
        values = (pynvml.c_nvmlFieldValue_t * len(fields))()
        values[0].value.ullVal, values[1].nvmlReturn = card.nvlink_kibibytes, pynvml.NVML_ERROR_NOT_SUPPORTED
        return values


def listed(processes):
    return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in processes.items()]


def refuse(code):
    raise pynvml.NVMLError(code)


def test_a_job_alone_on_a_gpu_has_its_traffic_and_gpus_are_in_slurms_order():
    used = Card(minor=1, processes={11: 3, 12: 4, 99: 2}, percents={11: 50, 12: 30})
    source = Nvml(Driver(used, Card(minor=0, total=80)))
    source.read(JOBS, 0)
    used.nvlink_kibibytes = 10
    measured = source.read(JOBS, 2)
    assert [gpu["gpu_memory_total_bytes"] for gpu in measured.gpus] == [80, 40]
    assert measured.jobs == {
        1: {
            "gpus": 1,
            "gpu_neighbours": 0,
            "gpu_memory_bytes": 7,
            "gpu_power_watts": 300,
            "gpu_activity": 0.8,
            "gpu_memory_activity": 0.2,
            "nvlink_sent_bytes_per_second": 5120,
            "pcie_from_gpu_bytes_per_second": 1024,
            "pcie_to_gpu_bytes_per_second": 2048,
        }
    }


def test_jobs_on_shards_of_one_gpu_divide_its_power_and_have_no_traffic_of_their_own():
    jobs = Nvml(Driver(Card(processes={11: 3, 21: None}, percents={11: 70}))).read(JOBS, 0).jobs
    shared = {"gpus": 1, "gpu_neighbours": 1, "gpu_power_watts": 150}
    assert jobs[1] == shared | {"gpu_memory_bytes": 3, "gpu_activity": 0.7, "gpu_memory_activity": 0.1}
    assert jobs[2] == shared | {"gpu_activity": 0, "gpu_memory_activity": 0}


def test_under_mps_the_servers_activity_is_no_clients():
    jobs = Nvml(Driver(Card(processes={99: 1}, mps_clients={11: 3, 21: 5}, percents={99: 90}))).read(JOBS, 0).jobs
    assert [(jobs[job]["gpu_memory_bytes"], jobs[job].get("gpu_activity")) for job in (1, 2)] == [(3, None), (5, None)]


def test_each_part_of_a_mig_gpu_is_a_gpu_whose_activity_is_absent_and_not_zero():
    measured = Nvml(Driver(Card(parts={0: Card(total=10, processes={11: 3}), 2: Card(total=20)}))).read(JOBS, 0)
    assert [(gpu["gpu_memory_total_bytes"], gpu["gpu_power_watts"]) for gpu in measured.gpus] == [(10, 100), (20, 200)]
    assert measured.jobs == {1: {"gpus": 1, "gpu_neighbours": 0, "gpu_memory_bytes": 3, "gpu_power_watts": 100}}
    assert "MIG" in measured.lacking


def test_a_node_without_a_driver_says_how_to_get_one():
    with pytest.raises(Missing, match="install the driver"):
        Nvml(SimpleNamespace(nvmlInit=lambda: refuse(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))).read(JOBS, 0)


def test_amd_gpus_one_of_which_is_asleep(tmp_path):
    source = Amd(tmp_path)
    with pytest.raises(Missing, match="amdgpu"):
        source.read(JOBS, 0)
    awake = {"mem_info_vram_used": 9, "gpu_busy_percent": 75, "hwmon/hwmon3/power1_average": 250_000_000}
    write(
        tmp_path / "drm/renderD129/device",
        {"mem_info_vram_total": 64, "pcie_bw": "10 20 256", "numa_node": -1, **awake},
    )
    write(tmp_path / "drm/renderD128/device", {"mem_info_vram_total": 32})
    for node, gpu_id, minor in ((0, 0, 0), (1, 555, 129), (2, 777, 128)):
        write(
            tmp_path / f"kfd/kfd/topology/nodes/{node}", {"gpu_id": gpu_id, "properties": f"drm_render_minor {minor}"}
        )
    write(tmp_path / "kfd/kfd/proc/11", {"vram_555": 8, "vram_777": 0})
    measured = eventually(lambda: (each := source.read(JOBS, 0)) and len(each.gpus[1]) == 6 and each)
    assert measured.gpus[0] == {"gpu_memory_total_bytes": 32}
    assert measured.jobs == {
        1: {
            "gpus": 1,
            "gpu_neighbours": 0,
            "gpu_memory_bytes": 8,
            "gpu_power_watts": 250,
            "gpu_activity": 0.75,
            "pcie_to_gpu_bytes_per_second": 2560,
            "pcie_from_gpu_bytes_per_second": 5120,
        }
    }
