"""--hetero-opencl and $HETERO_NEIGHBOURS, on a live cluster."""

import os
import time
from pathlib import Path

import pytest
from site_kit import BUSY, WAITING
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.opencl.dispatch.site import Site
from slurm_hetero.opencl.neighbours import Neighbours, read_neighbours

pytestmark = [pytest.mark.cluster, pytest.mark.long]
LAYOUT = Layout((NodeLayout("cpu1", "cpu", core=0),))
POCL = "POCL_DEVICES='pthread basic' POCL_MAX_PTHREAD_COUNT=2"
LIST = f"/usr/bin/env {POCL} clinfo --raw | awk '/MAX_COMPUTE_UNITS/ {{print $NF}}'"


def test_the_option_shows_a_job_and_its_steps_one_device_and_others_are_left_alone(site):
    script = f"{LIST}; srun --quiet {LIST}"
    jobs = [site.submit("--export=NONE", *options, script=script) for options in (["--hetero-opencl"], [])]
    assert site.output(jobs[0]).split() == ["2", "2"]
    assert site.output(jobs[1]).split()[:2] == ["1", "2"]


def test_a_jobs_own_layers_are_kept(site):
    job = site.submit(
        "--hetero-opencl", "--export=ALL,OPENCL_LAYERS=/own.so", script="srun --quiet printenv OPENCL_LAYERS"
    )
    assert site.output(job) == f"{site.folder}/hetero-opencl.so:/own.so"


def test_where_the_layer_is_not_installed_the_job_runs_and_is_told(site):
    layer = (site.folder / "hetero-opencl.so").rename(site.folder / "away")
    try:
        output = site.output(site.submit("--hetero-opencl", script="echo ran with ${OPENCL_LAYERS:-none}"))
    finally:
        layer.rename(site.folder / "hetero-opencl.so")
    assert ("--hetero-opencl has no effect on this node" in output, output.splitlines()[-1]) == (True, "ran with none")


def test_a_marked_job_is_told_of_a_busy_neighbour_until_it_leaves(site):
    job = site.start("--hetero-auto", script=f"echo $HETERO_NEIGHBOURS; {WAITING}")
    output = site.folder / f"slurm-{job}.out"
    file = Path(eventually(lambda: output.exists() and output.read_text().strip()))
    neighbour = site.start(script=BUSY)
    eventually(lambda: (told := read_neighbours(file)) and told.jobs == 1 and told.cores > 0.7)
    assert [file.with_suffix(f".{each}").exists() for each in (job, neighbour)] == [True, False], "it is unmarked"
    site.run("scancel", neighbour)
    eventually(lambda: (told := read_neighbours(file)) and told.jobs == 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as a second user takes root")
def test_only_its_owner_is_told_of_a_jobs_neighbours(site):
    site.folder.chmod(0o711)
    path = f"/v1/neighbours/{site.start('--hetero-auto')}/cpu1"
    eventually(lambda: site.status_for(0, path) == 200)
    assert site.status_for(65534, path) == 404


def test_a_job_learns_what_the_site_knows_of_its_neighbour_and_its_kernels_teach_the_site(site):
    site.teach(
        ("solver", "cpu", 100), ("solver", "cpu", 300, "hog"), ("hog", "cpu", 100), ("hog", "cpu", 100, "solver")
    )
    script = """until [ -e go ]; do echo $(cat slowdown) 1.0 >> $HETERO_KERNELS; sleep 0.1; done"""
    (site.folder / "slowdown").write_text("1.0")
    job = site.start("--hetero-auto", "--hetero-app=solver", script=script)
    eventually(lambda: site.readings("cpu1", job).get("kernel_slowdown") == 1)
    time.sleep(3)  # a segment alone that is long enough to count
    neighbour = site.start("--hetero-app=hog")
    (site.folder / "slowdown").write_text("2.5")

    inside = Site(site.cluster.environment | {"SLURM_JOB_ID": job, "SLURMD_NODENAME": "cpu1"})
    told = Neighbours(until=0, jobs=1)
    eventually(lambda: (factors := inside.learned(told).on_cpu).suffered >= 4 and factors.caused < 1)

    time.sleep(4)
    (site.folder / "go").touch()
    eventually(lambda: site.history.summary(int(job)))
    site.run("scancel", neighbour)
    (stored := site.history.runs()).refresh()
    runs = {run.neighbours: (run.seconds, run.owner) for run in stored.items if run.source == "kernels"}
    me = os.geteuid()
    assert runs == {(): (pytest.approx(1, rel=0.1), me), (f"{me}/hog",): (pytest.approx(2.5, rel=0.25), me)}
