"""On a fixture tree of /sys."""

import pytest
from trees import write
from waiting import eventually

from slurm_hetero.agent.sources import LocalJob, Missing
from slurm_hetero.agent.sources.amd import Amd

JOBS = [LocalJob(1, {11: (), 12: ()}), LocalJob(2, {21: ()})]


def test_amd_gpus_one_of_which_is_asleep(tmp_path):
    source = Amd(tmp_path, use_counters=True)
    with pytest.raises(Missing, match="amdgpu"):
        source.read(JOBS, 0)
    awake = {"mem_info_vram_used": 9, "gpu_busy_percent": 75, "hwmon/hwmon3/power1_average": 250_000_000}
    write(
        tmp_path / "drm/renderD129/device",
        {"mem_info_vram_total": 64, "pcie_bw": "10 20 256", "numa_node": -1, **awake},
    )
    write(tmp_path / "drm/renderD128/device", {"mem_info_vram_total": 32, "device": "0x740f"})
    for node, gpu_id, minor in ((0, 0, 0), (1, 555, 129), (2, 777, 128)):
        write(
            tmp_path / f"kfd/kfd/topology/nodes/{node}", {"gpu_id": gpu_id, "properties": f"drm_render_minor {minor}"}
        )
    write(tmp_path / "kfd/kfd/proc/11", {"vram_555": 8, "vram_777": 0})
    measured = eventually(
        lambda: (each := source.read(JOBS, 0)) and len(each.gpus["/dev/dri/renderD129"][0]) == 6 and each
    )
    assert measured.gpus["/dev/dri/renderD128"] == [{"gpu_memory_total_bytes": 32}]
    assert measured.gpu_models["/dev/dri/renderD128"] == ["mi210-1gb"]
    assert measured.jobs == {
        1: {
            "gpus": 1,
            "gpu_neighbours": 0,
            "idle_gpus": 0,
            "gpu_memory_bytes": 8,
            "gpu_power_watts": 250,
            "gpu_activity": 0.75,
            "pcie_to_gpu_bytes_per_second": 2560,
            "pcie_from_gpu_bytes_per_second": 5120,
        }
    }


def test_the_pcie_counters_are_left_to_jobs_unless_the_site_allows_them(tmp_path, monkeypatch):
    write(tmp_path / "drm/renderD128/device", {"mem_info_vram_total": 64, "pcie_bw": "10 20 256"})
    write(tmp_path / "kfd/kfd/topology/nodes/1", {"gpu_id": 5, "properties": "drm_render_minor 128"})
    write(tmp_path / "kfd/kfd/proc/11", {"vram_5": 8})
    reads = []
    monkeypatch.setattr("slurm_hetero.agent.sources.amd.in_background", reads.append)
    assert (Amd(tmp_path).read(JOBS, 0).jobs[1]["gpus"], reads) == (1, [])


def test_each_partition_of_an_mi300_is_a_gpu_and_has_none_of_the_whole_ones_activity(tmp_path):
    whole = {"mem_info_vram_total": 192, "gpu_busy_percent": 50, "hwmon/hwmon1/power1_input": 600_000_000}
    for minor, address in ((128, "0000:9d:00.0"), (136, "0000:1b:00.0"), (129, "xcp_0"), (130, "xcp_1")):
        write(tmp_path / address, whole if ":" in address else {"modalias": "platform:amdgpu_xcp"})
        (tmp_path / f"drm/renderD{minor}").mkdir(parents=True)
        (tmp_path / f"drm/renderD{minor}/device").symlink_to(tmp_path / address)
    for node, minor, location, size in ((2, 128, 0x9D00, 96), (3, 129, 0x9D01, 96), (4, 136, 0x1B00, 192)):
        own = {"gpu_id": node, "properties": f"location_id {location}\ndomain 0\ndrm_render_minor {minor}"}
        write(tmp_path / f"kfd/kfd/topology/nodes/{node}", own | {"mem_banks/0/properties": f"size_in_bytes {size}"})
    write(tmp_path / "kfd/kfd/proc", {"11/vram_2": 5, "11/vram_3": 0, "21/vram_3": 7})
    measured = Amd(tmp_path).read(JOBS, 0)
    sizes = [
        (file[-3:], gpu["gpu_memory_total_bytes"], gpu.get("gpu_activity")) for file, (gpu,) in measured.gpus.items()
    ]
    assert (sizes, "partitions" in measured.lacking) == (
        [("136", 192, 0.5), ("128", 96, None), ("129", 96, None)],
        True,
    )
    alone = {"gpus": 1, "gpu_neighbours": 0, "gpu_power_watts": 300}
    assert measured.jobs == {1: alone | {"gpu_memory_bytes": 5}, 2: alone | {"gpu_memory_bytes": 7}}
