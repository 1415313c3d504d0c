"""--hetero-opencl and $HETERO_NEIGHBOURS, on a live cluster."""

from pathlib import Path

import pytest
from site_kit import BUSY, WAITING
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.opencl.neighbours import read_neighbours

pytestmark = pytest.mark.cluster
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
    assert list(file.parent.glob(neighbour)) == []
    site.run("scancel", neighbour)
    eventually(lambda: (told := read_neighbours(file)) and told.jobs == 0)
