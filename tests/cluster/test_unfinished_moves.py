"""A move is made only to a device that is free, and one that is cut short is seen and mended."""

import os
import signal
import time
from dataclasses import replace

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.job import STALE, State, Update
from slurm_hetero.model.resources import Gres
from slurm_hetero.place import steering

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

LAYOUT = Layout(
    nodes=(NodeLayout("cpu1", "cpu", core=0), NodeLayout("gpu1", "gpu", core=1, gres="gpu:1")),
    undo_timer=False,
)
GPU, GPUS = Gres("gpu", None, 1), frozenset({"gpu1"})
SOLVER = "--hetero-auto=cpu,gpu", "--hetero-app=solver", "--time=60"


@pytest.fixture
def slurm(site):
    """With the service paused, so that the test makes the move."""
    os.kill(site.cluster.pid("service"), signal.SIGSTOP)
    yield site.cluster.slurm
    os.kill(site.cluster.pid("service"), signal.SIGCONT)


@pytest.fixture
def slow_epilog(site):
    """Epilogs wait for as long as the file that it gives exists."""
    script, flag = site.folder / "epilog", site.folder / "epilog-waits"
    script.write_text(f"#!/bin/sh\nwhile [ -e {flag} ]; do /bin/sleep 0.1; done\n")
    script.chmod(0o755)
    with (site.folder / "slurm.conf").open("a") as conf:
        print(f"Epilog={script}", file=conf)
    site.run("scontrol", "reconfigure")
    yield flag
    flag.unlink(missing_ok=True)


def half_moved(site, slurm, began):
    job = slurm.job(site.submit(*SOLVER))
    assert slurm.update([(job, steering.begin_move(job, "gpu", "gpu1", GPUS, began))]) == [None]
    return slurm.job(job.id)


def doctor_finds_stranded(site):
    # Nothing listens there, and a paused service would keep doctor waiting.
    environment = site.cluster.environment | {"HETERO_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}
    return "left half made" in site.run("slurm-hetero", "doctor", env=environment, check=False).stdout


def test_a_move_cannot_be_finished_once_it_has_been_released(site, slurm):
    job = half_moved(site, slurm, time.time())
    site.hetero("release", "--all")
    assert slurm.update([(job, steering.finish_move(job, GPUS, 2**31, GPU))]) == [STALE]
    assert site.node_of(job.id) == "cpu1"


def test_doctor_finds_a_job_that_has_long_been_half_moved(site, slurm):
    half_moved(site, slurm, time.time())
    assert not doctor_finds_stranded(site)
    job = half_moved(site, slurm, time.time() - 600)
    assert doctor_finds_stranded(site)
    site.hetero("release", "--all")
    assert site.node_of(job.id) == "cpu1"


def test_a_job_that_got_its_device_after_it_was_put_back_is_found_and_mended(site, slurm):
    """An older Lua module lets that happen."""
    job = half_moved(site, slurm, time.time())
    full = site.start("--exclusive")
    site.hetero("release", "--all")
    slurm.update([(replace(job, revision=None), Update(add_gres=GPU))])
    site.run("scancel", full)
    eventually(lambda: slurm.job(job.id).state is not State.WAITING)
    assert (slurm.job(job.id).partitions, doctor_finds_stranded(site)) == (("cpu",), True)
    site.hetero("release", "--all")
    assert site.node_of(job.id) == "gpu1"


def test_no_job_is_moved_to_a_gpu_whose_last_job_is_still_in_its_epilog(site, slow_epilog):
    site.teach(("solver", "cpu", 100), ("solver", "gpu", 60))
    first = site.submit(*SOLVER)
    assert site.node_of(first) == "gpu1"
    slow_epilog.touch()
    site.run("scancel", first)
    eventually(lambda: [node.name for node in site.cluster.slurm.nodes() if node.completing] == ["gpu1"])
    site.wait_for_pass()
    second = site.submit(*SOLVER)
    assert (site.node_of(second), site.cluster.slurm.nodes("gpu1")[0].completing) == ("cpu1", True)
