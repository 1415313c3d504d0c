"""With any part dead, every job still runs, steering is undone, and no node drains."""

import os
import signal
from dataclasses import replace
from functools import partial

import pytest
from site_kit import BUSY
from waiting import eventually

from slurm_hetero.client.release import release_jobs
from slurm_hetero.demo.layout import Layout
from slurm_hetero.place import steering
from slurm_hetero.switch import Switch

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

LAYOUT = Layout(patience_seconds=6, undo_timer=False, policy={"keep_whole_nodes": False})
SAY_DEVICE = 'echo "$HETERO_DEVICE"'


@pytest.fixture
def kill(site):
    """Kills daemons, and starts them again after the test."""
    killed = []

    def kill_all(*names):
        for name in names:
            site.kill(name)
            killed.append(name)

    yield kill_all
    for name in killed:
        site.cluster.start(name)
    site.cluster.wait_until_up("service", site.cluster.service_is_ready)
    site.cluster.wait_until_up("redis", lambda: len(site.live.samples(["cpu1", "cpu2"])) == 2)


def seconds_until_eligible(site, job):
    fields = ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--Format=SubmitTime,EligibleTime"]
    submit, eligible = site.run(*fields, env=site.cluster.environment | {"SLURM_TIME_FORMAT": "%s"}).stdout.split()
    return int(eligible) - int(submit)


def steer_and_strand(site, kill, *options):
    """A job that is steered to cpu2 and has to wait there, with the service dead. Slurm could start it on cpu1."""
    site.teach_that_hogs_collide()
    site.start_measured("cpu1", BUSY)
    job = site.submit("--hetero-auto", "--begin=now+5", *options, script=BUSY)
    eventually(lambda: "cpu1" in site.show(job)["ExcNodeList"])
    kill("service")
    site.start("--exclusive", "--nodelist=cpu2")
    return job


def test_with_the_service_dead_a_job_loses_only_the_gate(site, kill):
    kill("service")
    jobs = [
        site.submit("--hetero-auto=cpu,gpu", script=SAY_DEVICE),
        site.submit("--hetero-auto=phi", "-p", "phi", "--gres=phi:1", script=SAY_DEVICE),
    ]
    assert site.show(jobs[0])["Reason"] == "BeginTime"
    assert [site.output(job) for job in jobs] == ["cpu", "phi"]
    assert seconds_until_eligible(site, jobs[0]) in (9, 10)
    assert "Check HETERO_URL" in site.hetero("explain", jobs[0], check=False).stderr


def test_with_redis_dead_the_gate_opens(site, kill):
    kill("redis")
    eventually(lambda: site.metric("hetero_leader") == 0)  # while it has its lease, it places by the last samples
    site.wait_for_pass()
    job = site.submit("--hetero-auto=cpu,gpu", script=SAY_DEVICE)
    assert (site.output(job), site.show(job)["ExcNodeList"]) == ("cpu", "(null)")
    assert site.metric("hetero_decisions_total", outcome="failed_open") == 1


def test_placement_resumes_once_redis_is_back(site):
    site.teach_that_hogs_collide()
    site.start_measured("cpu1", BUSY)
    assert site.node_of(site.submit("--hetero-auto", script=BUSY)) == "cpu2"


@pytest.mark.parametrize("daemon", ["redis", "agent-cpu1"])
def test_a_daemon_that_hangs_holds_up_no_job(site, daemon):
    os.kill(site.cluster.pid(daemon), signal.SIGSTOP)
    try:
        # More steps than the agent's socket has room for.
        job = site.submit(
            "--hetero-auto", "--exclude=cpu2", script=f"for i in $(seq 8); do srun --quiet true; done; {SAY_DEVICE}"
        )
        assert site.output(job) == "cpu"
    finally:
        os.kill(site.cluster.pid(daemon), signal.SIGCONT)


def test_with_the_agents_dead_jobs_run_and_readings_are_absent(site, kill):
    site.teach(("shy", "cpu", 100), ("shy", "cpu", 900, "sha256sum"))
    site.start_measured("cpu1", BUSY)
    kill("agent-cpu1", "agent-cpu2", "agent-gpu1", "agent-phi1")
    eventually(lambda: site.metric("hetero_stale_agents") == 4)
    assert site.metric("hetero_fairness_ratio", basis="measured") is None
    job = site.submit("--hetero-auto", "--hetero-app=shy", script=SAY_DEVICE)
    assert (site.output(job), site.node_of(job)) == ("cpu", "cpu2")


def test_expired_steering_is_undone_from_slurm_alone(site, kill):
    job = steer_and_strand(site, kill, "--exclude=gpu1")
    kill("redis")
    assert site.show(job)["JobState"] == "PENDING"
    assert eventually(lambda: site.hetero("release", "--expired").stdout) == f"released {job}\n"
    assert (site.node_of(job), site.show(job)["ExcNodeList"]) == ("cpu1", "gpu1")


def test_with_the_service_dead_the_timer_frees_a_job_whose_node_is_drained(site, kill):
    kill("service")
    slurm, name = site.cluster.slurm, site.submit("--hetero-auto", "--begin=now+600")
    update = steering.narrow(job := slurm.job(name), frozenset({"cpu2"}), frozenset({"cpu1", "cpu2"}), 2**31)
    site.run("scontrol", "update", "NodeName=cpu2", "State=DRAIN", "Reason=test")
    try:
        slurm.update([(job, replace(update, open_gate=True))])
        assert (site.hetero("release", "--expired").stdout, site.node_of(name)) == (f"released {name}\n", "cpu1")
    finally:
        site.run("scontrol", "update", "NodeName=cpu2", "State=RESUME")


def test_release_keeps_an_edit_by_the_jobs_owner(site, kill):
    job = steer_and_strand(site, kill)
    site.run("scontrol", "update", f"JobId={job}", "ExcNodeList=cpu1,phi1")
    site.hetero("release", "--all")
    assert site.show(job)["ExcNodeList"] == "cpu1,phi1"


def test_release_all_opens_gates_and_leaves_other_jobs_alone(site, kill):
    kill("service")
    later, unmarked = site.submit("--hetero-auto", "--begin=now+1hour"), site.submit("--hold")
    gated, array = site.submit("--hetero-auto"), site.submit("--hetero-auto", "--array=1-2")
    release = partial(release_jobs, site.cluster.slurm, switch=Switch(site.folder / "control"))  # well inside the gate
    assert release(everything=False) == ([], {})
    assert sorted(release(everything=True)[0]) == sorted([gated, array])
    assert site.node_of(gated) and site.node_of(f"{array}_2")
    assert seconds_until_eligible(site, later) in (3599, 3600)
    assert "AdminComment" not in site.show(unmarked)


def test_a_requeued_job_is_put_back(site):
    site.teach_that_hogs_collide()
    site.start_measured("cpu1", BUSY)
    job = site.start("--hetero-auto", script=BUSY)
    assert site.show(job)["ExcNodeList"] == "cpu1"
    site.run("scontrol", "requeuehold", job)
    eventually(lambda: site.show(job)["ExcNodeList"] == "(null)")
    assert site.show(job)["Priority"] == "0"
