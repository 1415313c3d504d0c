import os
import shutil
from unittest import mock

import pytest

from slurm_hetero.opencl import dispatch
from slurm_hetero.opencl.devices import all_devices, kind_of_device
from slurm_hetero.opencl.dispatch import targets

# PoCL reads these once in a process, so this must come before any test.
with mock.patch.dict(os.environ, POCL_DEVICES="pthread basic", POCL_MAX_PTHREAD_COUNT="2"):
    DEVICES = all_devices()


@pytest.fixture(scope="session")
def devices():
    """PoCL's two, the single-threaded one first."""
    pocl = [each for each in DEVICES if "Portable" in each.platform.name and kind_of_device(each) == "cpu"]
    assert len(pocl) == 2
    return sorted(pocl, key=lambda device: device.max_compute_units)


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """A cache folder with every device's real roofline."""
    folder = tmp_path_factory.mktemp("rooflines")
    dispatch.Dispatcher(DEVICES, cache_dir=folder)
    return folder


@pytest.fixture
def cache(measured, tmp_path, monkeypatch):
    for name in ("SLURM_JOB_ID", "HETERO_NEIGHBOURS"):
        monkeypatch.delenv(name, raising=False)
    return shutil.copytree(measured, tmp_path / "cache")


@pytest.fixture
def own_memories(monkeypatch):
    """Each device gets a context and buffers of its own, as a GPU does."""
    monkeypatch.setattr(targets, "memory_of", lambda device: device)
