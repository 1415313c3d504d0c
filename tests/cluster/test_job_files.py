"""What passes between a job and the agent, on a live cluster."""

import os
from pathlib import Path

import pytest
from site_kit import WAITING
from waiting import eventually

from slurm_hetero.agent.job_files import JobFiles
from slurm_hetero.demo.layout import Layout, NodeLayout

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(NodeLayout("cpu1", "cpu", core=0, slots=4), NodeLayout("lab1", "lab", core=1, slots=4)),
    plugin_settings="default_partitions=lab",
)


def progress_file(site, job):
    return Path("/dev/shm", JobFiles(site.folder / "agent-cpu1.sock").name("progress", job))


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace takes root")
@pytest.mark.parametrize("hidden", ["/run", "/run /dev/shm"], ids=["as by Apptainer or Enroot", "as by Podman"])
def test_a_container_writes_its_progress_and_leaves_no_file(site, hidden):
    inside = f'for each in {hidden} {site.folder}; do mount -t tmpfs none $each; done; echo 5 > "$HETERO_PROGRESS"'
    job = site.start("--hetero-auto", script=f"unshare --mount sh -ec '{inside}; {WAITING}'")
    eventually(lambda: site.readings("cpu1", job).get("progress") == 5)
    assert progress_file(site, job).exists()
    site.run("scancel", job)
    eventually(lambda: not progress_file(site, job).exists())


def test_a_link_that_waits_for_a_job_is_replaced_and_its_steps_share_one_file(site):
    (other := site.folder / "other").write_text("kept")
    job = site.submit("--hetero-auto", "--hold", script='echo 5 > "$HETERO_PROGRESS"; srun cat "$HETERO_PROGRESS"')
    progress_file(site, job).symlink_to(other)
    site.run("scontrol", "release", job)
    assert (site.output(job), other.read_text()) == ("5", "kept")


@pytest.mark.every_slurm
def test_the_output_of_a_job_that_the_site_marks_is_read_and_that_of_its_unmarked_child_is_not(site):
    (site.folder / "steps.sh").write_text("#!/bin/sh\nfor n in $(seq 900); do echo step $n/900; sleep 0.2; done\n")
    submit_child = "sbatch --parsable --partition=cpu steps.sh > child"
    parent = site.start("--partition=lab", script=f"{submit_child}; sh steps.sh")
    eventually(lambda: site.readings("lab1", parent).get("progress_printed"))
    site.node_of(child := (site.folder / "child").read_text().strip())
    marked = site.start("--hetero-auto", script="sh steps.sh")
    eventually(lambda: site.readings("cpu1", marked).get("progress_printed", 0) > 10)
    assert {"cpu_cores", "progress_printed"} & site.readings("cpu1", child).keys() == {"cpu_cores"}
