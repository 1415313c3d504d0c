"""Through the real pynvml, to a stand-in for NVIDIA's library, with a fixture tree of /proc/driver/nvidia."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import psutil
import pynvml
import pytest
from trees import write

from slurm_hetero.agent import nvml_library
from slurm_hetero.agent.sources import LocalJob, Missing
from slurm_hetero.agent.sources.nvml import Nvml
from slurm_hetero.model.base import HeteroError

JOBS = [LocalJob(1, {11: (), 12: ()}), LocalJob(2, {21: ()})]
USUAL = {"memory": "40 9", "milliwatts": 300_000, "percents": "90 30", "pcie": "1 2", "processes": "", "busy": ""}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("nvml"), Path(__file__).with_name("stand_in_nvml.c")
    for version in ("1", "2"):
        subprocess.run(["cc", "-shared", "-fPIC", f"-DVERSION={version}", "-o", folder / version, source], check=True)
    return folder


class Driver:
    def __init__(self, folder, builds):
        self.folder, self.builds, self.library = folder, builds, folder / "libnvidia-ml.so.1"
        self.source = Nvml(folder)
        self.install(1)

    def install(self, version):
        Path(shutil.copy(self.builds / str(version), self.folder / "new")).replace(self.library)
        write(self.folder, {"version": version})

    def add(self, bus, minor, excluded="No", **answers):
        about = f"Model: \t\t A\nDevice Minor: \t {minor}\nGPU Excluded:\t {excluded}"
        write(gpu := self.folder / f"gpus/0000:{bus}:00.0", {"information": about, **USUAL, **answers})
        return gpu

    def is_held(self):
        opened = {each.path for each in psutil.Process().open_files()}
        return str(self.folder / "nvidiactl") in opened, str(self.library) in Path("/proc/self/maps").read_text()


@pytest.fixture
def driver(tmp_path, builds, monkeypatch):
    monkeypatch.setenv("GPUS", str(tmp_path / "gpus"))
    monkeypatch.setenv("GPU_CONTROL", str(tmp_path / "nvidiactl"))
    monkeypatch.setattr(nvml_library, "_WAIT_SECONDS", 20)
    monkeypatch.setattr(pynvml, "CDLL", lambda name: ctypes.CDLL(str(tmp_path / name)))
    yield Driver(tmp_path, builds)
    nvml_library.unload()


def totals(measured):
    return [(file, [part.get("gpu_memory_total_bytes") for part in parts]) for file, parts in measured.gpus.items()]


def test_a_job_alone_on_a_gpu_has_its_traffic_and_gpus_are_in_the_order_of_the_bus(driver):
    used = driver.add("3b", minor=1, processes="11 3 12 4 99 2", busy="11 50 12 30", nvlink=0)
    driver.add("af", minor=0, memory="80 0")
    driver.add("d8", minor=2, excluded="Yes")
    driver.source.read(JOBS, 0)
    write(used, {"nvlink": 10})
    measured = driver.source.read(JOBS, 2)
    assert (totals(measured), measured.lacking) == ([("/dev/nvidia1", [40]), ("/dev/nvidia0", [80])], None)
    assert measured.jobs == {
        1: {
            "gpus": 1,
            "gpu_neighbours": 0,
            "idle_gpus": 0,
            "gpu_memory_bytes": 7,
            "gpu_power_watts": 300,
            "gpu_activity": 0.8,
            "gpu_memory_activity": 0.2,
            "nvlink_sent_bytes_per_second": 5120,
            "pcie_from_gpu_bytes_per_second": 1024,
            "pcie_to_gpu_bytes_per_second": 2048,
        }
    }


def test_jobs_on_shards_of_one_gpu_divide_its_power_and_have_no_traffic_of_their_own(driver):
    driver.add("3b", 0, processes=f"11 3 21 {2**64 - 1}", busy="11 70")  # the second one's memory is not known
    jobs = driver.source.read(JOBS, 0).jobs
    shared = {"gpus": 1, "gpu_neighbours": 1, "gpu_power_watts": 150}
    assert jobs[1] == shared | {"gpu_memory_bytes": 3, "gpu_activity": 0.7, "gpu_memory_activity": 0.1, "idle_gpus": 0}
    assert jobs[2] == shared | {"gpu_activity": 0, "gpu_memory_activity": 0, "idle_gpus": 1}


def test_under_mps_the_servers_activity_is_no_clients(driver):
    driver.add("3b", 0, processes="99 1", mps_clients="11 3 21 5", busy="99 90")
    jobs = driver.source.read(JOBS, 0).jobs
    assert [(jobs[job]["gpu_memory_bytes"], jobs[job].get("gpu_activity")) for job in (1, 2)] == [(3, None), (5, None)]


def test_gpus_and_their_parts_keep_their_models_while_the_node_is_idle(driver):
    driver.add("3b", 0, name="Tesla T4", memory=f"{15360 << 20} 0")
    gpu = driver.add("af", 1, mig=1, name=(name := "NVIDIA A100-SXM4-40GB"))
    for index, profile in ((0, "3g.20gb"), (1, "1g.5gb")):
        write(gpu / str(index), {"ids": f"{index} 0", "memory": "1 0", "name": f"{name} MIG {profile}"})
    models = {"/dev/nvidia0": ["t4-16gb"], "/dev/nvidia1": ["a100-40gb-3g.20gb", "a100-40gb-1g.5gb"]}
    assert [driver.source.read([], now).gpu_models for now in (0, 59)] == [models] * 2


def test_each_part_of_a_mig_gpu_is_a_gpu_whose_activity_is_absent_and_not_zero(driver):
    gpu = driver.add("3b", 0, mig=1)
    write(gpu, {"0/ids": "5 0", "0/memory": "20 0", "2/ids": "1 0", "2/memory": "10 3", "2/processes": "11 3"})
    measured = driver.source.read(JOBS, 0)
    parts = [(part["gpu_memory_total_bytes"], part["gpu_power_watts"]) for part in measured.gpus["/dev/nvidia0"]]
    assert (parts, "MIG" in measured.lacking) == ([(10, 100), (20, 200)], True)
    assert measured.jobs == {1: {"gpus": 1, "gpu_neighbours": 0, "gpu_memory_bytes": 3, "gpu_power_watts": 100}}
    write(gpu, {"error": pynvml.NVML_ERROR_GPU_IS_LOST})
    assert driver.source.read(JOBS, 5).gpus == {"/dev/nvidia0": [{}, {}]}


@pytest.mark.parametrize(
    "fault", [{"handle_error": pynvml.NVML_ERROR_UNKNOWN}, {"error": pynvml.NVML_ERROR_GPU_IS_LOST}]
)
def test_a_lost_gpu_keeps_its_place_and_silences_no_other(driver, fault):
    lost = driver.add("3b", 0, **fault)
    driver.add("af", 1, processes="11 3")
    for now in (0, 61, 62):  # the library is started again in between
        measured = driver.source.read(JOBS, now)
        assert totals(measured) == [("/dev/nvidia0", [None]), ("/dev/nvidia1", [40])]
        assert (measured.jobs[1]["gpu_memory_bytes"], "0000:3b:00.0 does not answer" in measured.lacking) == (3, True)
    (lost / next(iter(fault))).unlink()
    assert driver.source.read(JOBS, 63).lacking is None


def test_an_idle_nodes_driver_is_let_go_and_can_be_upgraded(driver):
    driver.add("3b", 0)
    driver.source.read(JOBS, 0)
    assert driver.is_held() == (True, True)
    assert totals(driver.source.read([], 5)) == totals(driver.source.read([], 10)) == [("/dev/nvidia0", [40])]
    assert driver.is_held() == (False, False)
    write(driver.folder, {"version": 2})
    with pytest.raises(HeteroError, match="mismatch"):
        driver.source.read([], 70)
    driver.install(2)
    assert totals(driver.source.read(JOBS, 75)) == [("/dev/nvidia0", [40])]


def test_a_library_that_is_slow_to_start_holds_up_no_sample_and_is_rarely_started(driver, monkeypatch):
    driver.add("3b", 0)
    write(driver.folder, {"slow": ""})
    with monkeypatch.context() as patch:
        patch.setattr(nvml_library, "_WAIT_SECONDS", 0.01)
        starting = driver.source.read([], 0).starting
        with pytest.raises(HeteroError, match="has not started"):
            driver.source.read([], 200)
    (driver.folder / "slow").unlink()
    assert (starting, driver.source.read([], 205).gpus["/dev/nvidia0"][0]["gpu_power_watts"]) == (True, 300)
    assert driver.source.read([], 2000).gpus == {"/dev/nvidia0": [{"gpu_memory_total_bytes": 40}]}, "the rest is stale"


def test_a_node_without_the_driver_or_its_library_says_how_to_get_them(driver):
    with pytest.raises(Missing, match="install the driver"):
        driver.source.read(JOBS, 0)
    assert not (driver.folder / "nvidiactl").exists(), "starting the library would load the kernel's module"
    driver.add("3b", 0)
    driver.library.unlink()
    with pytest.raises(Missing, match="libnvidia-ml"):
        driver.source.read(JOBS, 0)
