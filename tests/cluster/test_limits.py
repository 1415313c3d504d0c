"""With slurmdbd enforcing limits, no job is moved to where it could never start."""

import os
import pwd
import re
import time

import pytest
from waiting import eventually

from slurm_hetero.client.accounting import erase_marks
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.doctor.site import check_federation
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.slurm.job_names import names_in_accounting
from slurm_hetero.slurm.past import COLUMNS

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, slots=1),
        NodeLayout("gpu1", "gpu", core=1, gres="gpu:2"),
        *(NodeLayout(f"lab{n}", "lab", core=0) for n in (1, 2)),
    ),
    accounting=True,
    slurm_conf={
        "PriorityType": "priority/multifactor",
        "PriorityWeightAge": 1000,
        "AccountingStorageEnforce": "safe,qos",
    },
    site_rules='if job_desc.partition == "gpu" and job_desc.name == "ruled" then job_desc.qos = "one-gpu-each" end',
    plugin_settings="default_accounts=faculty default_qos=short",
)
ME = pwd.getpwuid(os.geteuid()).pw_name


def accounts(site, command):
    site.run("sacctmgr", "--immediate", *command.split())


@pytest.fixture(scope="module", autouse=True)
def organisation(shared_site):
    qos = "normal,short,small,no-gpu,one-gpu-each,two-gpus-each,halved,dear,three-jobs,ageing"
    for command in (
        "add qos no-gpu set MaxTRESPerJob=gres/gpu=0",
        "add qos one-gpu-each set MaxTRESPerUser=gres/gpu=1",
        "add qos two-gpus-each set MaxTRESPerUser=gres/gpu=2",
        "add qos short set MaxWall=2",
        "add qos small set MaxTRESPerJob=cpu=1 MaxWall=10",
        "add qos halved set LimitFactor=0.5",
        "add qos dear set UsageFactor=10 Flags=UsageFactorSafe",
        "add qos three-jobs set MaxSubmitJobsPerUser=3",
        "add qos ageing set MaxJobsAccruePerUser=5",
        "add account free",
        "add account pair set GrpTRES=gres/gpu=2",
        "add account budget set GrpTRESMins=gres/gpu=100",
        "add account faculty set GrpTRES=gres/gpu=1",
        "add account lab set parent=faculty",
        f"add user {ME} set account=free,lab,faculty,pair,budget qos={qos}",
    ):
        accounts(shared_site, command)
    eventually(lambda: "Account=lab UserName=" + ME in shared_site.run("scontrol", "show", "assoc_mgr").stdout)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (["--account=free", "--qos=normal"], None),
        (["--account=free", "--qos=two-gpus-each"], None),
        (["--account=free", "--qos=one-gpu-each"], "MaxTRESPU on gres/gpu"),
        (["--account=lab", "--qos=normal"], "GrpTRES on gres/gpu"),
        (["--account=pair", "--qos=halved"], "GrpTRES on gres/gpu"),
        (["--account=budget", "--qos=normal", "--time=40"], None),
        (["--account=budget", "--qos=normal", "--time=60"], "GrpTRESMins on gres/gpu"),
        (["--account=budget", "--qos=dear", "--time=6"], "GrpTRESMins on gres/gpu"),
    ],
)
def test_a_second_gpu_is_given_only_within_limits(site, options, limit):
    site.start("--account=free", "--time=600")
    site.start("--partition=gpu", "--gres=gpu:1", *options)
    site.wait_for_pass()
    assert_moved_unless(site, site.submit("--hetero-auto=cpu,gpu", "--time=5", *options), limit)


def test_a_user_who_may_submit_no_more_jobs_can_have_one_moved(site):
    options = "--account=free", "--qos=three-jobs"
    site.start(*options, "--time=600")
    site.submit(*options, "--hold")
    site.wait_for_pass()
    assert_moved_unless(site, site.submit("--hetero-auto=cpu,gpu", "--time=5", *options), None)


def test_a_move_does_not_escape_the_qos_that_the_sites_rules_give_there(site):
    site.start("--account=free", "--time=600")
    site.wait_for_pass()
    job = site.submit("--hetero-auto=cpu,gpu", "--time=5", "--account=free", "--job-name=ruled")
    assert_moved_unless(site, job, "would give it another qos there")


def test_under_a_limit_on_ageing_only_a_job_with_no_age_yet_is_moved(site):
    site.start("--account=free", "--time=600")
    gpus = site.start("--account=free", "--partition=gpu", "--gres=gpu:2")
    site.wait_for_pass()
    options = "--hetero-auto=cpu,gpu", "--time=5", "--account=free", "--qos=ageing"
    job = site.submit(*options)
    since = eventually(lambda: (shown := site.show(job)["AccrueTime"]) != "Unknown" and shown)
    site.run("scancel", gpus)
    eventually(lambda: any("erase the job's age" in each.reason for each in site.history.decision(job).rejected))
    assert (site.show(job)["Partition"], site.show(job)["AccrueTime"]) == ("cpu", since)
    assert_moved_unless(site, site.submit(*options), None)


def test_a_qos_without_gpus_keeps_its_jobs_on_the_cpu(site):
    site.start("--account=free", "--time=600")
    site.wait_for_pass()
    job = site.submit("--hetero-auto=cpu,gpu", "--time=5", "--account=free", "--qos=no-gpu")
    assert_moved_unless(site, job, "MaxTRESPJ on gres/gpu")


@pytest.mark.parametrize(
    ("variant", "limit"), [("mem=1G,time=10", None), ("cpus=2", "MaxTRESPJ on cpu"), ("time=11", "MaxWallPJ")]
)
def test_a_variant_is_applied_only_within_limits(site, variant, limit):
    site.start("--account=free", "--time=600")
    site.wait_for_pass()
    job = site.submit(
        "--hetero-auto=cpu,gpu", "--time=5", "--account=free", "--qos=small", f"--hetero-variant=gpu,{variant}"
    )
    assert_moved_unless(site, job, limit)
    assert (site.show(job)["NumCPUs"], site.show(job)["TimeLimit"]) == ("1", "00:05:00" if limit else "00:10:00")


def test_a_dependent_job_and_a_sweep_are_moved_and_keep_their_age(site):
    full = site.start("--account=free", "--time=600")
    gpus = site.start("--account=free", "--partition=gpu", "--gres=gpu:2")
    options = "--hetero-auto=cpu,gpu", "--time=5", "--account=free"
    after = site.submit(*options, f"--dependency=afterany:{gpus}", script="true")
    sweep = site.submit(*options, "--array=0-3%1")
    since = eventually(lambda: (shown := site.show(f"{sweep}_0")["AccrueTime"]) != "Unknown" and shown)
    site.wait_for_pass()
    site.run("scancel", gpus)
    assert (site.node_of(after), site.node_of(f"{sweep}_0")) == ("gpu1", "gpu1")
    site.run("scancel", f"{sweep}_0")
    assert (site.node_of(f"{sweep}_1"), site.show(full)["JobState"]) == ("gpu1", "RUNNING")
    assert (
        site.show(f"{sweep}_3")["AccrueTime"]
        <= max(since, site.show(f"{sweep}_0")["EligibleTime"])
        < site.show(f"{sweep}_1")["StartTime"]
    )
    assert site.show(after)["AccrueTime"] >= site.show(gpus)["EndTime"]


def test_a_sweep_that_a_gate_would_cost_its_age_waits_on_a_full_node_and_gets_the_gpu(site):
    site.teach(("sweep", "cpu", 200), ("sweep", "gpu", 20))
    site.start("--account=free", "--partition=lab", "--nodelist=lab2", "--exclusive")
    site.wait_for_pass()
    options = "--hetero-auto=cpu,gpu", "--hetero-app=sweep", "--time=5", "--account=free", "--partition=lab"
    sweep = site.submit(*options, "--array=0-3%1")
    for task in (0, 1):
        assert site.node_of(f"{sweep}_{task}") == "gpu1"
        site.run("scancel", f"{sweep}_{task}")
    assert "late_gate" not in site.show(f"{sweep}_3")["AdminComment"]


def test_a_site_marks_the_jobs_of_an_account_or_a_qos(site):
    requests = ["--account=faculty"], ["--account=free", "--qos=short"], ["--account=free"]
    jobs = [site.submit(*each, "--time=1", "--hold") for each in requests]
    assert [site.cluster.slurm.job(job).mark is not None for job in jobs] == [True, True, False]


def test_the_partitions_own_qos_counts(site):
    site.run("scontrol", "update", "PartitionName=gpu", "QOS=short")
    site.start("--account=free", "--time=600")
    site.restart_service()  # it reads partitions only now and then
    assert_moved_unless(site, site.submit("--hetero-auto=cpu,gpu", "--time=5", "--account=free"), "MaxWallPJ")


def assert_moved_unless(site, job, limit):
    decision = eventually(lambda: site.history.decision(job))
    if limit is None:
        assert site.node_of(job) == "gpu1"
        return
    (rejection,) = (each for each in decision.rejected if each.nodes == ("gpu1",))
    # Some versions of sbatch --test-only catch a limit on one job by themselves.
    assert limit in rejection.reason or ("PJ" in limit and "could not submit" in rejection.reason)
    assert (site.show(job)["Partition"], "TresPerNode" in site.show(job)) == ("cpu", False)


@pytest.mark.long
def test_the_clusters_own_accounting_can_be_surveyed(site):
    for job in [site.submit("--account=free", "--job-name=a|b", script="sleep 2") for _ in range(2)]:
        site.output(job)
    sacct = ("sacct", "--allusers", "--parsable2", f"--format={COLUMNS}")
    eventually(
        lambda: site.run(*sacct, "--state=completed", "--starttime=now-1hour", "--endtime=now").stdout.count("a|b") == 2
    )
    names = names_in_accounting(Commands(site.cluster.environment), [job])  # as `jobs` asks, once Slurm has forgotten
    assert names == {(job, eventually(lambda: site.history.summary(int(job))).start): "a|b"}
    (site.folder / "sacct.txt").write_text(site.run(*sacct).stdout)
    assert "Too few jobs to tell" in site.hetero("survey", "--sacct=sacct.txt", "export.html").stdout
    site.hetero("survey", "--days=1.5", "survey.html")
    page = (site.folder / "survey.html").read_text()
    assert "<td>1×1 cores</td>" in page and "guessed" not in page and "The export" not in page
    # The service has seen these jobs itself, so they are put back to before its time.
    earlier = re.sub(r"\d{4}(?=-\d\d-\d\dT)", lambda year: str(int(year[0]) - 4), site.run(*sacct).stdout)
    (site.folder / "earlier.txt").write_text(earlier)
    assert "the usual times of 1 user" in site.hetero("warm-start", "--sacct=earlier.txt").stdout
    assert "Removed" in site.hetero("warm-start", "--undo").stdout


def test_a_finished_jobs_mark_leaves_accounting_and_another_tools_comment_stays(site):
    def accounted(job):
        return site.run("sacct", "-nXP", f"--jobs={job}", "--format=State,AdminComment").stdout.split()

    slurm, options = site.cluster.slurm, ("--hetero-auto", "--account=free", "--partition=gpu")
    plain, with_stats, array = (site.submit(*options, *more, script="true") for more in ([], [], ["--array=1-2"]))
    eventually(lambda: [each[:18] for each in accounted(f"{plain},{with_stats},{array}")] == ["COMPLETED|hetero1:"] * 4)
    accounts(site, f"modify job where jobid={with_stats} set AdminComment=js1:data")
    erase_marks(slurm, int(time.time()) - 600, int(time.time()) + 1)
    assert (accounted(f"{plain},{array}"), accounted(with_stats)) == (["COMPLETED|"] * 3, ["COMPLETED|js1:data"])


def test_a_partitions_accounts_cover_those_under_them_where_slurm_says_so(site):
    site.run("scontrol", "create", "PartitionName=theirs", "Nodes=gpu1", "AllowAccounts=faculty")
    (partition,) = (each for each in site.cluster.slurm.partitions() if each.name == "theirs")
    assert ("lab" in partition.accounts.allowed) == (site.cluster.slurm.version >= (23, 2))
    assert "free" not in partition.accounts.allowed


def test_doctor_refuses_a_federation(site):
    commands = Commands(site.cluster.environment)
    assert list(check_federation(commands)) == []
    accounts(site, "add federation both clusters=hetero")
    try:
        eventually(lambda: list(check_federation(commands)))
        done = site.hetero("doctor", check=False)
    finally:
        accounts(site, "delete federation both")
    assert (done.returncode, "in the federation both, which" in " ".join(done.stdout.split())) == (1, True)
