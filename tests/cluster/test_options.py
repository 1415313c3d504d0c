"""The user's words win: each sbatch option means what it does without --hetero-auto."""

import os
import time

import pytest
from site_kit import BUSY
from waiting import eventually

from slurm_hetero.demo.layout import Layout
from slurm_hetero.place import steering

pytestmark = pytest.mark.cluster

LAYOUT = Layout(slurm_conf={"MaxArraySize": 100001, "MaxJobCount": 200000})
AUTO = "--hetero-auto"


@pytest.fixture(scope="module", autouse=True)
def apps(shared_site):
    shared_site.teach_that_hogs_collide()


@pytest.mark.parametrize("option", ["--nodelist=cpu1", "--exclude=cpu2", "--constraint=cpu1", "--constraint=cpu1|gpu1"])
@pytest.mark.every_slurm
def test_an_option_that_forces_the_worse_node_is_kept(site, option):
    site.start_measured("cpu1", BUSY)
    assert site.node_of(site.submit(AUTO, option, script=BUSY)) == "cpu1"


def test_partition_is_kept(site):
    job = site.submit(AUTO, "--partition=phi", script='echo "$HETERO_DEVICE"')
    assert (site.output(job), site.node_of(job)) == ("cpu", "phi1")


def test_a_job_in_two_partitions_runs_in_the_better_one(site):
    site.start_measured("cpu1", BUSY)
    site.start_measured("cpu2", BUSY)
    job = site.submit(AUTO, "--partition=cpu,phi", script=BUSY)
    assert site.node_of(job) == "phi1"


@pytest.mark.parametrize("request_", ["--gres=gpu:1", "--gpus=1", "--gpus-per-node=1"])
@pytest.mark.every_slurm
def test_a_gpu_that_the_job_asked_for_is_kept(site, request_):
    job = site.submit("--hetero-auto=cpu,gpu,phi", "-p", "gpu", request_, script='echo "$HETERO_DEVICE"')
    assert (site.output(job), site.node_of(job)) == ("gpu", "gpu1")
    assert site.explain(job)["decision"]["chosen"]["device"] == "gpu"


def test_begin_is_kept_and_the_job_is_still_placed(site):
    site.start_measured("cpu1", BUSY)
    job = site.submit(AUTO, "--begin=now+5", script=BUSY)
    begin = site.show(job)["EligibleTime"]
    assert site.node_of(job) == "cpu2"
    assert site.show(job)["EligibleTime"] == begin <= site.show(job)["StartTime"]


def test_a_begin_time_far_ahead_is_left_alone(site):
    job = site.submit(AUTO, "--begin=now+1hour")
    before = site.show(job)
    site.finish(AUTO)
    assert site.show(job)["EligibleTime"] == before["EligibleTime"]
    assert site.show(job)["ExcNodeList"] == "(null)"


@pytest.mark.parametrize("where", ["command line", "script"])
@pytest.mark.every_slurm
def test_a_job_with_a_tight_deadline_is_not_gated(site, where):
    options = "--time=1 --deadline=now+68"
    (site.folder / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {AUTO} {options if where == 'script' else ''}\necho ran\n")
    job = site.run("sbatch", "--parsable", *(options.split() if where != "script" else ()), "job.sh").stdout.strip()
    assert site.output(job) == "ran"
    assert site.cluster.slurm.job(job).mark.gate is None
    assert "deadline" in site.explain(job)["summary"]


def test_a_job_whose_options_are_not_known_may_have_a_deadline_and_is_not_gated(site):
    rules = site.folder / "job_submit.lua"
    usual, newer = rules.read_text(), int(time.time()) + 1
    module = (site.folder / "hetero.lua").read_text().replace('"HETERO_OPTIONS"', '"NEVER_SET"')
    (site.folder / "unaware.lua").write_text(module)
    gates = []
    for offset, text in enumerate((usual.replace("/hetero.lua", "/unaware.lua"), usual)):
        rules.write_text(text)
        os.utime(rules, (newer + offset,) * 2)  # slurmctld compares whole seconds
        gates.append(bool(site.cluster.slurm.job(site.submit(AUTO)).mark.gate))
    assert gates == [False, True]


@pytest.mark.every_slurm
def test_a_large_array_with_a_step_is_steered(site):
    site.start_measured("cpu1", BUSY)
    array = site.submit(AUTO, "--array=0-100000:2%1", script=BUSY)
    assert site.node_of(f"{array}_0") == "cpu2"
    site.wait_for_pass()
    assert "too long" not in (site.folder / "service.log").read_text()


@pytest.mark.every_slurm
def test_a_jobs_size_reaches_its_run(site):
    job = site.finish(AUTO, "--hetero-size=2.5e+3", script="sleep 1")
    runs = site.history.runs()
    runs.refresh()
    assert (site.cluster.slurm.job(job).size, runs.items[-1].size) == (2500, 2500)


@pytest.mark.every_slurm
def test_hold_is_kept(site):
    job = site.submit(AUTO, "--hold", script="echo ran")
    site.finish(AUTO)
    assert (site.show(job)["JobState"], site.show(job)["Reason"]) == ("PENDING", "JobHeldUser")
    site.run("scontrol", "release", job)
    assert site.output(job) == "ran"


def test_dependency_is_kept(site):
    first = site.start(AUTO)
    second = site.submit(AUTO, f"--dependency=afterany:{first}", script="echo ran")
    site.finish(AUTO)
    eventually(lambda: (site.show(second)["JobState"], site.show(second)["Reason"]) == ("PENDING", "Dependency"))
    site.run("scancel", first)
    assert site.output(second) == "ran"


def test_exclusive_is_kept(site):
    site.start("--nodelist=cpu1")
    job = site.start(AUTO, "--exclusive")
    assert (site.show(job)["NodeList"], site.show(job)["NumCPUs"]) == ("cpu2", "2")
    assert site.node_of(site.submit(AUTO)) == "cpu1"


def test_sbatch_prints_nothing_extra(site):
    done = site.run("sbatch", AUTO, "--hetero-app=x", "--parsable", "--wrap=true")
    assert (done.stdout.strip().isdecimal(), done.stdout.count("\n"), done.stderr) == (True, 1, "")


@pytest.mark.every_slurm
def test_export_none_is_kept_and_the_device_still_arrives(site):
    script = 'echo "$HETERO_DEVICE/$HETERO_URL"; /usr/bin/srun --quiet /bin/sh -c \'echo "$HETERO_DEVICE"\''
    job = site.submit(AUTO, "--export=NONE", script=script)
    assert site.output(job).splitlines()[-2:] == ["cpu/", "cpu"]


def test_wait_returns_the_jobs_status(site):
    done = site.run("sbatch", AUTO, "--wait", "--parsable", "--wrap=exit 7", check=False)
    assert done.returncode == 7
    assert site.explain(done.stdout.strip())["decision"]["outcome"] == "steered"


@pytest.mark.every_slurm
def test_an_array_runs_each_task_once_and_keeps_its_throttle(site):
    script = 'echo "+$SLURM_ARRAY_TASK_ID $HETERO_DEVICE" >> tasks; sleep 1; echo - >> tasks'
    site.submit(AUTO, "--array=1-9:2%2", script=script)
    eventually(lambda: not site.run("squeue", "--noheader").stdout, 60)
    lines = (site.folder / "tasks").read_text().splitlines()
    assert sorted(line for line in lines if line != "-") == [f"+{task} cpu" for task in (1, 3, 5, 7, 9)]
    assert max(sum(-1 if line == "-" else 1 for line in lines[:end]) for end in range(len(lines))) <= 2


@pytest.mark.every_slurm
def test_a_job_on_two_nodes_gets_both(site):
    job = site.submit(AUTO, "--nodes=2", script="srun --quiet sh -c 'echo $SLURMD_NODENAME $HETERO_DEVICE'")
    assert sorted(site.output(job).splitlines()) == ["cpu1 cpu", "cpu2 cpu"]


def test_tasks_that_fit_on_no_single_node_still_run(site):
    assert site.node_of(site.submit(AUTO, "--ntasks=3")) == "cpu[1-2]"


@pytest.mark.every_slurm
def test_unmarked_jobs_are_untouched(site):
    site.start_measured("cpu1", BUSY)
    job = site.submit("--hetero-app=named", "--comment=mine", script='echo "[$HETERO_DEVICE]"')
    assert site.output(job) == "[]"
    shown = site.show(job)
    assert ("AdminComment" in shown, shown["ExcNodeList"], shown["Comment"]) == (False, "(null)", "mine")
    assert shown["EligibleTime"] == shown["SubmitTime"]
    assert f"update_job: complete JobId={job} " not in (site.folder / "slurmctld.log").read_text()
    assert "not submitted with --hetero-auto" in site.hetero("explain", job).stdout
    assert eventually(lambda: site.history.summary(int(job))).app.endswith("/named")


@pytest.mark.every_slurm
def test_steering_changes_nothing_but_the_nodes(site):
    job = site.submit(AUTO, "--time=9", "--nice=5", "--comment=a|b", "--job-name=x|y\nz", "--mem=300")
    plain = site.submit("--time=9", "--nice=5", "--comment=a|b", "--job-name=x|y\nz", "--mem=300")
    fields = "--Format=TimeLimit,Nice,Comment,Name,MinMemory,Account,QOS,Partition,NumCPUs"
    eventually(lambda: site.history.decision(job))
    shown = [site.run("squeue", "--noheader", f"--jobs={each}", fields).stdout for each in (job, plain)]
    assert shown[0] == shown[1]


@pytest.mark.every_slurm
def test_a_child_job_inherits_only_the_bare_flag(site):
    (site.folder / "child.sh").write_text("#!/bin/sh\n#SBATCH --hetero-auto=cpu,phi --hold\n")
    script = "sbatch --parsable --hold --wrap=true; sbatch --parsable child.sh"
    children = site.output(site.submit("--hetero-auto=cpu,gpu", "--hetero-app=parent", script=script)).split()
    marks = [site.cluster.slurm.job(child).mark for child in children]
    assert [(mark.devices, mark.app) for mark in marks] == [((), None), (("cpu", "phi"), None)]


@pytest.mark.every_slurm
def test_heterogeneous_jobs_are_not_steered(site):
    job = site.run("sbatch", "--parsable", AUTO, "-n1", ":", "-n1", "--wrap=echo ran").stdout.strip()
    assert site.output(job) == "ran"
    assert "heterogeneous jobs are not steered" in site.explain(job)["summary"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--hetero-auto=tpu", "Valid devices: cpu, gpu, phi"),
        ("--hetero-auto=", "Valid devices: cpu, gpu, phi"),
        ("--hetero-auto=cpu;until=0", "Valid devices: cpu, gpu, phi"),
        ("--hetero-size=4G", "a number above zero with no unit"),
        ("--hetero-size=0", "a number above zero with no unit"),
        ("--hetero-app=a b", "Valid characters"),
        ("--hetero-auto=gpu,phi", "Add --gres=gpu:1, or add cpu"),
    ],
)
def test_a_bad_value_is_refused_with_the_valid_ones(site, option, message):
    done = site.run("sbatch", option, "--wrap=true", check=False)
    assert (done.returncode != 0, done.stdout, message in done.stderr) == (True, "", True), done.stderr


def test_explain_names_an_unknown_job(site):
    done = site.hetero("explain", "99999", check=False)
    assert (done.returncode, "knows a job 99999" in done.stderr) == (1, True)


@pytest.mark.every_slurm
def test_each_update_of_a_batch_gets_its_own_answer_and_a_late_one_leaves_a_running_job_alone(site):
    slurm, nodes = site.cluster.slurm, frozenset({"cpu1", "cpu2"})
    waiting, started = (slurm.job(site.submit(AUTO, "--hold")) for _ in range(2))
    site.run("scontrol", "release", started.id)
    node = site.node_of(started.id)
    other = nodes - {node}
    changes = [(job, steering.narrow(job, other, nodes, 2**31)) for job in (started, waiting)]
    refusal, accepted = slurm.update(changes)
    assert (bool(refusal), accepted) == (True, None)
    assert (site.show(started.id)["JobState"], site.show(started.id)["NodeList"]) == ("RUNNING", node)
