"""Pipelines, sweeps, interactive work, and what a job says that it needs."""

import re
import time
from collections import Counter
from unittest import mock

import pytest
from site_kit import WAITING
from waiting import eventually

from slurm_hetero.client.release import release_jobs
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.job import State
from slurm_hetero.service.follower import Follower
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.switch import Switch

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, slots=8),
        NodeLayout("cpu2", "cpu", core=1, slots=8),
        NodeLayout("big1", "gpu", core=0, gres="gpu:big:2", slots=4),
        NodeLayout("mig1", "gpu", core=1, gres="gpu:1g.5gb:1,gpu:3g.40gb:1", slots=4),
        NodeLayout("old1", "gpu", core=0, gres="gpu:old:1", slots=2),
        NodeLayout("lab1", "lab", core=1),
    ),
    partition_conf={"gpu": "MaxTime=60"},
    # The tests run beside others, and benchmarks/interactive.py measures the wait.
    plugin_settings="gpu_memory=big:80G,old:16G default_partitions=lab interactive_ms=20000",
)
SOLVER = ("--hetero-auto=cpu,gpu:big", "--hetero-app=solver", "--time=50")
# A task that succeeded at once would show that no device is worth a wait.
UNTIMED = "scancel ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; sleep 9"
STEPS = "step1", "step2", "step3", "step4"  # likewise, so each job of a chain is an app of its own
VARIED = {"--mem=3000": "varied1", "--mem-per-cpu=300": "varied2", "cpus": "varied3"}  # likewise
DEVICE = 'echo "$HETERO_DEVICE"'


@pytest.fixture(scope="module", autouse=True)
def apps(shared_site):
    shared_site.teach(
        *((app, "cpu", 900) for app in ("solver", "sweep", "noisy", "printenv", *STEPS, *VARIED.values())),
        *((app, "gpu:big", 60) for app in ("solver", "sweep", *STEPS, *VARIED.values())),
        ("printenv", "cpu", 4000, "noisy"),
    )


def outlast_gate(site, job):
    gate = site.cluster.slurm.job(job).mark.gate
    eventually(lambda: time.time() > gate + 1)


def test_a_chain_and_a_held_job_get_the_idle_gpu_long_after_their_first_gate(site):
    chain = [site.start()]
    for step in STEPS[:3]:
        options = *SOLVER, f"--hetero-app={step}", f"--dependency=afterany:{chain[-1]}"
        chain.append(site.submit(*options, script=f"sleep 1; {DEVICE}"))
    held = site.submit(*SOLVER, f"--hetero-app={STEPS[3]}", "--hold", script=DEVICE)
    outlast_gate(site, chain[-1])
    site.run("scancel", chain[0])
    site.run("scontrol", "release", held)
    assert [site.output(job) for job in (*chain[1:], held)] == ["gpu:big"] * 4


def test_a_requeued_job_loses_the_choice_of_its_first_run(site):
    job = site.start("--hetero-auto", "--requeue")
    assert site.show(job)["ExcNodeList"] != "(null)"
    site.run("scontrol", "requeue", job)
    eventually(lambda: site.show(job)["ExcNodeList"] == "(null)")
    site.run("scontrol", "update", f"JobId={job}", "StartTime=now+3")  # in place of Slurm's two minutes
    eventually(lambda: site.cluster.slurm.job(job).mark.to)
    assert site.cluster.slurm.job(job).mark.restarts == 1


@pytest.mark.parametrize("cpu2_is_full", [False, True])
def test_each_task_of_a_throttled_sweep_gets_a_gpu_with_a_few_updates(site, cpu2_is_full):
    if cpu2_is_full:
        site.start("--nodelist=cpu2", "--exclusive")
    site.wait_for_pass()  # which also shows that an earlier test's jobs have gone
    before, log = site.updates_taken(), site.folder / f"sweep-{cpu2_is_full}"
    # Tasks 2 and 3 outlast a poll, which then shows the last task alone and throttled.
    script = f'echo "$SLURM_ARRAY_TASK_ID $HETERO_DEVICE" >> {log}; sleep $((SLURM_ARRAY_TASK_ID & 2)); {UNTIMED}'
    array = site.submit(*SOLVER, "--hetero-app=sweep", "--array=0-4%2", "--output=/dev/null", script=script)
    eventually(lambda: not site.run("squeue", "--noheader", f"--jobs={array}").stdout, 90)
    assert sorted(log.read_text().splitlines()) == [f"{task} gpu:big" for task in range(5)]
    assert 5 * 2 <= site.updates_taken() - before <= 5 * 4


def test_a_last_task_gets_no_device_while_its_throttle_keeps_it_from_starting(site):
    site.wait_for_pass()
    array = site.submit(*SOLVER, "--hetero-app=sweep", "--array=0-1%1", "--output=/dev/null")
    assert site.node_of(f"{array}_0") == "big1"
    site.wait_for_pass()
    assert site.cluster.slurm.job(f"{array}_1").request.gres == ()


@pytest.mark.parametrize("command", [("srun",), ("salloc", "--quiet")])
def test_an_interactive_job_is_kept_from_a_noisy_neighbour_and_never_queued(site, command):
    site.start_measured("cpu1", WAITING, "--hetero-app=noisy")
    done = site.run(*command, "--hetero-auto", "printenv", "SLURM_JOB_NODELIST", "SLURM_JOB_ID")
    node, job = done.stdout.split()
    assert (node, done.stderr) == ("cpu2", "")
    eventually(lambda: site.history.decision(job))
    assert "chosen as it was submitted" in site.explain(job)["summary"]


def test_an_interactive_job_that_is_not_placed_runs_and_is_told_why_in_one_line(site):
    done = site.run("srun", "--hetero-auto", "--nodelist=cpu1", "printenv", "HETERO_DEVICE")
    assert (done.stdout, done.stderr) == (
        "cpu\n",
        "srun: --hetero-auto: Slurm chooses the node, since it has --nodelist\n",
    )
    done = site.run(
        "srun", "--hetero-auto", "true", env=site.cluster.environment | {"HETERO_URL": site.cluster.url + "/x"}
    )
    assert re.fullmatch(r"srun: --hetero-auto: Slurm chooses the node, since the service .*\n", done.stderr)


def test_a_site_marks_a_partitions_jobs_and_a_user_can_opt_out(site):
    options = ["--partition=lab"], ["--partition=lab", "--hetero-auto=off"], [], ["--partition=lab,cpu"]
    jobs = [site.submit(*each, "--hetero-app=solver", script="true") for each in options]
    marks = [site.cluster.slurm.job(job).mark for job in jobs]
    assert (marks[0].own_partition, marks[0].devices, marks[1:]) == (True, (), [None] * 3)
    assert eventually(lambda: site.history.decision(jobs[0])).chosen.node == "lab1"


def test_a_job_gets_any_gpu_or_slice_with_enough_memory_with_nothing_to_place_it(site):
    options = "--partition=gpu", "--time=5", "--hetero-gpu-mem=40G"
    jobs = [site.start(*options, *request) for request in ([], ["--gres=gpu:1"], ["--gpus=1"])]
    assert Counter(map(site.node_of, jobs)) == {"big1": 2, "mig1": 1}
    assert "gpu:3g.40gb" in site.run("scontrol", "--details", "show", "job", jobs[-1]).stdout
    waiting = site.submit(*options, "--hetero-auto")
    site.wait_for_pass()
    assert site.show(waiting)["JobState"] == "PENDING"


@pytest.mark.parametrize("memory", ["--mem=3000", "--mem-per-cpu=300"])
def test_a_moved_job_runs_with_its_variant(site, memory):
    site.wait_for_pass()
    options = *SOLVER, "--cpus-per-task=8", memory, "--time=1-0", "--hetero-variant=gpu,cpus=2,mem=1G,time=20"
    options += (f"--hetero-app={VARIED[memory]}",)
    job = site.submit(*options, script="srun printenv HETERO_DEVICE SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE")
    assert site.output(job).split() == ["gpu:big", "2", "1024"]
    assert (site.show(job)["NumCPUs"], site.show(job)["TimeLimit"]) == ("2", "00:20:00")


def test_no_trace_of_the_cpus_before_a_variant_is_left_for_srun_to_trip_over(site):
    """The variable is given here as sbatch sets it from 23.11, for the Slurm before that."""
    options = *SOLVER, "--cpus-per-task=8", "--hetero-variant=gpu,cpus=2", "--export=ALL,SLURM_TRES_PER_TASK=cpu=8"
    job = site.submit(*options, f"--hetero-app={VARIED['cpus']}", script="echo $SLURM_TRES_PER_TASK")
    assert re.split(r"[:= ]", f"{site.output(job)} {site.show(job).get('TresPerTask', 'cpu=2')}") == ["cpu", "2"] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hetero-gpu-mem=40", "with the unit M, G or T"),
        ("--hetero-gpu-mem=81G", "Ask for at most 80G"),
        ("--hetero-gpu-mem=40G -p cpu", "They are in the partitions gpu"),
        ("--hetero-gpu-mem=40G -p gpu --gres=gpu:old:1", "Drop the model from --gres"),
        ("--hetero-variant=gpu,cpus=4", "Add --hetero-auto=cpu,gpu"),
        ("--hetero-auto=cpu,phi --hetero-variant=gpu,cpus=4", "Add that to the list"),
        ("--hetero-auto --hetero-variant=gpu,cores=4", "valid keys are cpus, mem and time"),
        ("--hetero-auto --hetero-variant=gpu,time=0", "a limit above zero"),
        ("--hetero-auto --hetero-variant=gpu,time=5 --time-min=9", "cannot replace --time-min"),
        ("--hetero-auto --hetero-variant=gpu,time=5 -p gpu --gres=gpu:1", "asks for a device itself"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_the_fix(site, options, message):
    done = site.run("sbatch", *options.split(), "--wrap=true", check=False)
    assert (done.returncode != 0, done.stdout, message in done.stderr) == (True, "", True), done.stderr


@pytest.mark.parametrize(
    ("lines", "device"),
    [
        ("-p gpu -t 5 --hetero-auto --hetero-gpu-mem=80G", "gpu:big"),
        ("-c 8 -t 5 --hetero-auto=cpu,gpu --hetero-gpu-mem=41G\n#SBATCH --hetero-variant=gpu,cpus=2", "gpu:big"),
    ],
)
def test_a_dry_run_follows_what_a_job_says_that_it_needs(site, lines, device):
    (site.folder / "job.sh").write_text(f"#!/bin/sh\n#SBATCH --hetero-app=sweep {lines}\n")
    assert f" to {device} on " in site.hetero("explain", "--dry-run", "job.sh").stdout.splitlines()[0]


def test_a_resting_queue_is_not_read_until_it_changes(site):
    def rests():
        before = site.calls("REQUEST_NODE_INFO")
        site.wait_for_pass()
        return site.calls("REQUEST_NODE_INFO") == before

    def timer_rests():
        with mock.patch.object(slurm, "pending_jobs", wraps=slurm.pending_jobs) as read:
            release_jobs(slurm, False, Switch(timers_folder), site.cluster.url)
        return not read.called

    slurm, timers_folder = Slurm(site.cluster.environment), site.folder / "another-timer"
    timers_folder.mkdir()
    job = site.submit("--hold")
    eventually(lambda: rests() and timer_rests())
    polls = site.calls("REQUEST_NODE_INFO")
    site.run("scontrol", "update", f"JobId={job}", "Comment=edited")
    assert not timer_rests()
    eventually(lambda: site.calls("REQUEST_NODE_INFO") > polls)
    site.submit("--hetero-auto", "--hold")
    assert not (timer_rests() or timer_rests() or rests()), "while a marked job waits, time alone is a change"


def test_a_job_is_followed_by_its_id_and_by_its_agents_word(site):
    def last_read(state):
        reads = follower.read_jobs(["cpu1", "cpu2"]), *follower.read_nodes()
        return [each.id for read in reads for each in read.jobs if each.state is state] == [job] and reads[-1]

    follower = Follower(Slurm(site.cluster.environment), site.live)
    follower.read_jobs(["cpu1", "cpu2"])
    follower.read_nodes()
    job = site.submit("--hold", "--nodelist=cpu2", "-c3")
    assert last_read(State.BLOCKED)
    site.run("scontrol", "release", job)
    assert eventually(lambda: last_read(State.RUNNING)).nodes["cpu2"].free.cores == 5
    site.run("scancel", job)
    assert eventually(lambda: last_read(State.FAILED)).nodes["cpu2"].free.cores == 8
