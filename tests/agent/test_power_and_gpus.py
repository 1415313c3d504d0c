"""On stand-ins for the hardware: a fixture tree of /sys, and an object with NVML's functions."""

import threading
from types import SimpleNamespace

import pynvml
import pytest

from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.agent.sources.nvml import Nvml
from slurm_hetero.agent.sources.rapl import Rapl
from slurm_hetero.agent.tracker import Tracker
from slurm_hetero.model.base import HeteroError

JOBS = [LocalJob(1, (11, 12)), LocalJob(2, (21,))]


def test_package_and_memory_power_add_up_across_a_counters_wrap(tmp_path):
    def write(joules):
        for zone, name in {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys"}.items():
            (folder := tmp_path / f"intel-rapl:{zone}").mkdir(exist_ok=True)
            for file, value in (("name", name), ("energy_uj", joules * 10**6), ("max_energy_range_uj", 10**9 - 1)):
                (folder / file).write_text(f"{value}\n")

    source = Rapl(tmp_path)
    write(950)
    assert source.read([], 10).node == {}
    write(50)
    assert source.read([], 12).node == {"cpu_power_watts": 100}


class Driver:
    """The first GPU on the bus has the second device file. The other is in MIG mode."""

    def __init__(self, stuck=None):
        self.nvmlInit, self.nvmlDeviceGetCount = stuck.wait if stuck else list, lambda: 2
        self.nvmlDeviceGetHandleByIndex, self.nvmlDeviceGetMinorNumber = int, lambda index: 1 - index
        self.nvmlDeviceGetMemoryInfo = lambda index: SimpleNamespace(total=(40, 80)[index], used=9)

    def nvmlDeviceGetPowerUsage(self, index):
        if index:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return 300_000

    def nvmlDeviceGetComputeRunningProcesses(self, index):
        sizes = {} if index else {11: 3, 12: 4, 21: None, 99: 2}
        return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in sizes.items()]


def test_gpus_are_in_slurms_order_and_what_is_not_supported_is_absent():
    measured = Nvml(Driver()).read(JOBS, 0)
    assert [(gpu["gpu_memory_total_bytes"], gpu.get("gpu_power_watts")) for gpu in measured.gpus] == [
        (80, None),
        (40, 300),
    ]
    assert measured.jobs == {1: {"gpu_memory_bytes": 7, "gpu_power_watts": 150}, 2: {"gpu_power_watts": 150}}


def test_a_driver_that_hangs_costs_only_its_readings_and_one_thread():
    stuck, threads = threading.Event(), threading.active_count()
    source = Nvml(Driver(stuck), patience_seconds=0.01)
    for _ in range(3):
        with pytest.raises(HeteroError, match="does not answer"):
            source.read(JOBS, 0)
    assert threading.active_count() <= threads + 1
    stuck.set()


def test_a_node_without_a_driver_has_no_readings_and_no_error():
    def no_library():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    assert Nvml(SimpleNamespace(nvmlInit=no_library)).read(JOBS, 0).gpus == []


def test_a_report_has_the_jobs_mean_power_and_its_peak_of_gpu_memory():
    tracker, node = Tracker(0), {"cpu_power_watts": 200, "cpu_cores": 4}
    tracker.add(1, (), {"cpu_cores": 1, "gpu_power_watts": 100, "gpu_memory_bytes": 9}, node)
    tracker.add(4, (), {"cpu_cores": 1, "gpu_power_watts": 300, "gpu_memory_bytes": 5}, node)
    assert tracker.report(None).usage == {"power_watts": 300, "gpu_power_watts": 250, "gpu_memory_peak_bytes": 9}
