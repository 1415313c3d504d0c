"""What only a real Slurm can show of --hetero-retry. tests/scheduler/test_rescue.py has the rules."""

import subprocess
import time

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.failure import Failure

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]
LAYOUT = Layout(
    nodes=(
        NodeLayout("old", "gpu", core=0, gres="gpu:k80:1", weight=1),
        NodeLayout("new", "gpu", core=1, gres="gpu:a100:1", weight=2),
    ),
    slurm_conf={"UnkillableStepTimeout": 30},  # which halves the wait for a rescue
)
RETRY = ("--gres=gpu:1", "--hetero-retry")
OOM = "echo 'Traceback (most recent call last):'; echo 'torch.OutOfMemoryError: CUDA out of memory.'"
SCRIPT = f"echo on $SLURMD_NODENAME; if [ $SLURMD_NODENAME = old ]; then {OOM}; fi; echo done"


def fill_new(site):
    job = site.start("--gres=gpu:1", "--nodelist=new")
    site.wait_for_pass()
    return job


def skip_the_wait_after_its_requeue(site, job):
    eventually(lambda: (shown := site.show(job))["Restarts"] == "1" and shown["ExcNodeList"] == "old")
    site.run("scontrol", "update", f"JobId={job}", "StartTime=now")


def test_a_rescued_job_is_one_job_that_ends_well_to_those_who_wait_for_it(site):
    other = fill_new(site)
    command = ["sbatch", "--parsable", "--wait", "--hetero-app=first", *RETRY, f"--wrap={SCRIPT}"]
    options = {"env": site.cluster.environment, "cwd": site.folder, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(["timeout", "90", *command], **options) as waiter:
        job = str(int(other) + 1)
        eventually(lambda: job in site.run("squeue", "--noheader", "--format=%A").stdout.split())
        after = site.submit(f"--dependency=afterok:{job}", script=f"cat slurm-{job}.out")
        assert eventually(lambda: site.history.summary(int(job))).failure is Failure.GPU_MEMORY
        skip_the_wait_after_its_requeue(site, job)
        site.run("scancel", other)
        printed = site.output(after)
        assert (printed.startswith("on old\nTraceback"), printed.endswith("on new\ndone")) == (True, True)
        assert waiter.wait() == 0
    second = eventually(lambda: (each := site.history.summary(int(job))).node == "new" and each)
    assert (second.failure, second.succeeded, site.metric("hetero_rescues_total")) == (None, True, 1)
    assert "since gpu:k80 failed it: out of GPU memory" in site.explain(job)["summary"]


def test_only_a_batch_jobs_own_option_counts(site):
    inner = "sbatch --parsable --hold --wrap=true; srun echo step"
    outer = site.submit(*RETRY, script=inner)
    child, step = site.output(outer).split()
    forbidden = site.submit(*RETRY, "--no-requeue", "--hold")
    marks = [site.show(job)["AdminComment"] for job in (outer, child, forbidden)]
    assert (step, ["retry=1" in mark for mark in marks]) == ("step", [True, False, False])
    assert "AdminComment" not in site.show(site.submit(*RETRY, "--hetero-auto=off", "--hold"))
    for command in ("srun", "salloc"):
        assert "is for sbatch" in site.run(command, "--hetero-retry", "true", check=False).stderr


@pytest.mark.long
def test_one_task_of_an_array_is_rescued(site):
    other = fill_new(site)
    array = site.submit(*RETRY, "--hetero-app=sweep", "--array=4", script=SCRIPT)
    skip_the_wait_after_its_requeue(site, f"{array}_4")
    site.run("scancel", other)
    assert site.node_of(f"{array}_4") == "new"


@pytest.mark.long
def test_a_job_that_prints_its_way_to_a_timeout_is_rescued(site):
    site.teach(*((app, device, s) for app in "abcd" for device, s in (("gpu:k80", 100), ("gpu:a100", 10))))
    site.run("scontrol", "update", "NodeName=new", "State=DRAIN", "Reason=test")  # or the job would wait for it
    site.wait_for_pass()
    count = "for n in $(seq 300); do echo step $n/300; sleep 0.5; done"
    job = site.start(*RETRY, "--time=1", "--hetero-app=slow", script=count)
    site.run("scontrol", "update", "NodeName=new", "State=RESUME")
    eventually(lambda: site.show(job)["Restarts"] == "1", 50)
    skip_the_wait_after_its_requeue(site, job)
    assert (site.node_of(job), eventually(lambda: site.history.summary(int(job))).failure) == ("new", "time_limit")


@pytest.mark.long
def test_with_the_service_down_a_job_ends_as_it_would_have_and_a_cancelled_one_leaves_at_once(site):
    site.kill("service")
    try:
        jobs = [site.submit(*RETRY, f"--nodelist={node}", script="kill -ILL $$") for node in ("old", "new")]
        assert list(map(site.node_of, jobs)) == ["old", "new"]
        time.sleep(4)
        assert [site.show(job)["JobState"] for job in jobs] == ["RUNNING"] * 2
        site.run("scancel", jobs[0])
        eventually(lambda: site.show(jobs[0])["JobState"] == "CANCELLED", 8)
        eventually(lambda: site.show(jobs[1])["JobState"] == "FAILED", 15)
        assert (site.show(jobs[1])["ExitCode"], site.show(jobs[1])["Restarts"]) == ("0:4", "0")
    finally:
        site.cluster.start("service")
        site.cluster.wait_until_up("service", site.cluster.service_is_ready)
