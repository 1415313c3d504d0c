"""Steering's traps, on a cluster as sites have them: accounting, limits, billing, age, two users and submit rules."""

import grp
import os
import pwd
import re
import signal
from typing import NamedTuple

import pytest
from site_kit import BUSY
from waiting import eventually

from slurm_hetero.demo import machine
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.place import steering

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(os.geteuid() != 0, reason="acting as two users takes root"),
]

MEMBER, GUEST = pwd.getpwnam("daemon"), pwd.getpwnam("bin")  # the guest is in no group that may use a GPU
LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, features="old"),
        NodeLayout("cpu2", "cpu", core=1, features="new"),
        NodeLayout("fast1", "gpu", core=0, gres="gpu:fast:1"),
        NodeLayout("slow1", "gpu", core=1, gres="gpu:slow:1"),
        NodeLayout("phi1", "phi", core=1, gres="phi:1"),
    ),
    accounting=True,
    patience_seconds=600,
    policy={"keep_whole_nodes": False},
    slurm_conf={
        "PriorityType": "priority/multifactor",
        "PriorityWeightAge": 100000,
        "PriorityMaxAge": 60,
        # No backfill in time to hide a job that blocks the queue.
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=600",
    },
    partition_conf={
        "gpu": f"AllowAccounts=lab,root AllowGroups={grp.getgrgid(MEMBER.pw_gid).gr_name} MaxTime=60 "
        'MaxMemPerNode=1000 TRESBillingWeights="CPU=1,GRES/gpu=50"',
        "phi": "RootOnly=YES",
    },
    site_rules="""
    if job_desc.name == "forbidden" then return slurm.ERROR end
    if submit_uid == 0 then return slurm.SUCCESS end
    if job_desc.partition == "gpu" and job_desc.qos == "course" then return slurm.ERROR end
    if job_desc.partition == "gpu" and job_desc.qos == "spare" then job_desc.partition = "cpu" end
    if job_desc.time_limit == slurm.NO_VAL then job_desc.time_limit = 20 end
    """,
    service={"apps": [{"name": "anywhere", "devices": ["cpu", "gpu"]}]},
)
ONE_GPU = ("--partition=gpu", "--gres=gpu:1")


class User(NamedTuple):
    site: object
    entry: pwd.struct_passwd

    def run(self, *command, **options):
        return self.site.run(*command, user=self.entry.pw_uid, group=self.entry.pw_gid, extra_groups=[], **options)

    def submit(self, *options, script="sleep 600"):
        everywhere = ("--parsable", "--chdir=/", "--output=/dev/null")
        return self.run("sbatch", *everywhere, *options, f"--wrap={script}").stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def organisation(shared_site):
    shared_site.folder.chmod(0o711)
    qos = "normal,course,spare,shrinking,no-gpu,one-gpu"
    for command in (
        "add qos course,spare,shrinking",
        "add qos no-gpu set MaxTRESPerJob=gres/gpu=0",
        "add qos one-gpu set MaxTRESPerUser=gres/gpu=1 MaxWall=30",
        "add account lab,other",
        f"add user {MEMBER.pw_name} set account=lab,other defaultaccount=lab qos={qos}",
        f"add user {GUEST.pw_name} set account=lab",
    ):
        shared_site.run("sacctmgr", "--immediate", *command.split())
    eventually(lambda: f"UserName={GUEST.pw_name}" in shared_site.run("scontrol", "show", "assoc_mgr").stdout)
    seconds = [("keen", "gpu:fast", 100), ("keen", "gpu:slow", 1000), ("anywhere", "gpu:fast", 50)]
    shared_site.teach(*seconds, ("anywhere", "cpu", 100), user=MEMBER.pw_uid)
    shared_site.teach(("brief", "gpu:fast", 30))


@pytest.fixture
def member(site):
    return User(site, MEMBER)


@pytest.fixture
def full(site):
    """With every CPU slot taken for long, any move is worth making."""
    site.start("--nodes=2", "--exclusive", "--time=600")


def steered_to_cpu2(site, member, *options):
    """A job that has yet to reach its own begin time."""
    site.start_measured("cpu1", BUSY)
    job = member.submit("--hetero-auto", "--begin=now+8", *options, script=BUSY)
    eventually(lambda: "cpu1" in site.show(job)["ExcNodeList"])
    return job


def test_the_sites_rules_still_reject_and_rewrite_a_marked_job(site, member):
    assert member.run("sbatch", "--hetero-auto", "-J", "forbidden", "--wrap=true", check=False).returncode != 0
    job = member.submit("--hetero-auto")
    assert eventually(lambda: site.history.decision(job)).outcome == "steered"
    assert site.show(job)["TimeLimit"] == "00:20:00"


def test_a_move_within_every_limit_keeps_time_limit_qos_and_account(site, member, full):
    job = member.submit("--hetero-auto=cpu,gpu", "--qos=one-gpu", "--time=25")
    assert site.node_of(job) in ("fast1", "slow1")
    assert [site.show(job)[key] for key in ("TimeLimit", "QOS", "Account")] == ["00:25:00", "one-gpu", "lab"]


def test_no_job_is_moved_to_where_its_owner_could_not_have_submitted_it(site, member, full):
    to_gpu = "--hetero-auto=cpu,gpu"
    jobs = {
        "QOS limit": member.submit(to_gpu, "--qos=no-gpu"),
        "AllowAccounts": member.submit(to_gpu, "--account=other"),
        "MaxTime": member.submit(to_gpu, "--time=90"),
        "AllowGroups": User(site, GUEST).submit(to_gpu),
        "RootOnly": member.submit("--hetero-auto=cpu,phi"),
        "MaxMemPerNode": member.submit(to_gpu, "--mem=2000"),
        "rejected by the site": member.submit(to_gpu, "--qos=course"),
        "rewritten by the site": member.submit(to_gpu, "--qos=spare"),
        "billed more, with no list": member.submit("--hetero-auto", "--hetero-app=anywhere"),
    }
    eventually(lambda: all(map(site.history.decision, jobs.values())))
    site.wait_for_pass()
    for trap, job in jobs.items():
        shown = site.show(job)
        assert (trap, shown["JobState"], shown["Partition"], "TresPerNode" in shown) == (trap, "PENDING", "cpu", False)
        assert site.history.decision(job).rejected, trap

    def all_have_had_their_turn():  # in whichever order they are matched to the slots
        site.run("scancel", "--state=running", "--partition=cpu")
        return all(site.show(job)["JobState"] != "PENDING" for job in jobs.values())

    eventually(all_have_had_their_turn)
    assert all(site.node_of(job).startswith("cpu") for job in jobs.values())


def test_an_arrays_tasks_are_moved_one_by_one_within_their_limit(site, member, full):
    array = member.submit("--hetero-auto=cpu,gpu", "--qos=one-gpu", "--array=1-3")

    def tasks():
        return sorted(site.run("squeue", "-h", "--array", "-j", array, "--format=%P %T %b").stdout.splitlines())

    eventually(lambda: "gpu RUNNING" in tasks()[-1])
    site.wait_for_pass()
    assert tasks()[:2] == ["cpu PENDING N/A"] * 2


def test_where_backfill_is_rare_no_job_is_made_to_wait_since_it_would_hold_up_the_next(site, member):
    blocker = site.start("--hetero-app=brief", "--nodelist=fast1", *ONE_GPU)
    eventually(lambda: site.readings("fast1", blocker))
    site.wait_for_pass()
    assert site.node_of(member.submit("--hetero-auto", "--hetero-app=keen", *ONE_GPU)) == "slow1"


def test_a_variant_leaves_the_job_under_its_limits(site, member, full):
    """As an administrator's change, it would exempt the job from them for good."""
    options = "--hetero-auto=cpu,gpu", "--time=5", "--qos=shrinking"
    jobs = [member.submit(*options, f"--hetero-variant=gpu,{variant}") for variant in ("time=20", "mem=900M")]
    assert sorted(map(site.node_of, jobs)) == ["fast1", "slow1"]
    site.run("scontrol", "requeuehold", ",".join(jobs))
    site.run("sacctmgr", "--immediate", "modify", "qos", "shrinking", "set", "MaxWall=10", "MaxTRESPerJob=mem=500")
    eventually(lambda: "MaxTRESPJ=mem=500" in site.cluster.slurm.limits().state)
    eventually(lambda: all(site.show(job)["JobState"] == "PENDING" for job in jobs))
    for job in jobs:
        site.run("scontrol", "release", job)
        site.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    reasons = ["QOSMaxWallDurationPerJobLimit", "QOSMaxMemoryPerJob"]
    eventually(lambda: [site.show(job)["Reason"] for job in jobs] == reasons, 10)


def test_the_owners_begin_time_and_exclusion_survive_steering_and_a_requeue(site, member):
    job = steered_to_cpu2(site, member, "--exclude=phi1")
    assert site.node_of(job) == "cpu2"
    record = site.cluster.slurm.job(job)
    assert record.start - record.submitted >= 7
    member.run("scontrol", "requeuehold", job)
    eventually(lambda: site.cluster.slurm.job(job).mark.restarts == 1)  # its first steering is gone
    assert site.cluster.slurm.job(job).excluded == {"phi1"} and "phi1" in site.show(job)["ExcNodeList"]
    site.hetero("release", "--all")  # it may have been steered ahead of time since
    assert site.show(job)["ExcNodeList"] == "phi1"


def test_a_job_that_its_owner_widens_is_not_left_with_too_few_nodes(site, member):
    job = steered_to_cpu2(site, member, "--nodes=1", "--ntasks=2")
    member.run("scontrol", "update", f"JobId={job}", "NumNodes=2-2", "NumCPUs=2", check=False)
    assert site.node_of(job) == "cpu[1-2]"


def test_a_cancelled_job_gives_its_slot_back(site, member):
    member.run("scancel", steered_to_cpu2(site, member, "--exclusive"))
    site.wait_for_pass()
    assert site.node_of(member.submit("--hetero-auto", script=BUSY)) == "cpu2"


def test_a_deadline_and_a_preference_are_kept(site, member):
    deadline = member.submit("--hetero-auto", "--time=1", "--deadline=now+68", script="true")
    eventually(lambda: site.show(deadline)["JobState"] == "COMPLETED")
    site.start_measured("cpu2", BUSY)
    assert site.node_of(member.submit("--hetero-auto", "--prefer=new", script=BUSY)) == "cpu2"


def test_a_heterogeneous_job_gets_no_update(site, member):
    site.start_measured("cpu1", BUSY)
    before = site.calls("REQUEST_UPDATE_JOB")
    job = member.submit("--hetero-auto", "-n1", ":", "-n1")
    site.wait_for_pass()
    assert (site.calls("REQUEST_UPDATE_JOB"), site.show(f"{job}+1")["ExcNodeList"]) == (before, "(null)")


def test_a_long_queue_is_released_through_a_few_scontrol_processes(site, member, tmp_path):
    (tmp_path / "scontrol").write_text(
        f'#!/bin/sh\necho >> {tmp_path}/calls\nexec {machine.program("scontrol")} "$@"\n'
    )
    (tmp_path / "scontrol").chmod(0o755)
    os.kill(site.cluster.pid("service"), signal.SIGSTOP)
    names = sorted(member.submit("--hetero-auto", "--hold") for _ in range(60))
    slurm, cpus = site.cluster.slurm, frozenset({"cpu1", "cpu2"})
    slurm.update([(job, steering.narrow(job, frozenset({"cpu1"}), cpus, 2**31)) for job in slurm.pending_jobs()])
    environment = site.cluster.environment | {"PATH": f"{tmp_path}:{site.cluster.environment['PATH']}"}
    released = site.run("slurm-hetero", "release", "--all", env=environment).stdout.split()[1::2]
    os.kill(site.cluster.pid("service"), signal.SIGCONT)
    assert sorted(released) == names
    assert len((tmp_path / "calls").read_text()) <= 6


def test_users_see_their_own_jobs_and_an_operator_sees_all_but_cannot_steer(site, member):
    theirs, guests = member.submit("--hetero-auto"), User(site, GUEST).submit("--hetero-auto")
    eventually(lambda: site.history.decision(theirs) and site.history.decision(guests))
    paths = [f"/v1/decisions/{job}" for job in (guests, theirs)]
    assert [site.status_for(GUEST.pw_uid, path) for path in paths] == [200, 404]
    assert (site.status_for(GUEST.pw_uid, paths[0], signed_for="/other"), site.status(paths[0], {})) == (401, 401)

    site.run("sacctmgr", "--immediate", "modify", "user", GUEST.pw_name, "set", "AdminLevel=Operator")
    eventually(lambda: site.cluster.slurm.rights().get(GUEST.pw_uid) == "operator")
    site.restart_service()  # it remembers rights for a while
    assert [site.status_for(GUEST.pw_uid, path) for path in paths] == [200, 200]
    held = member.submit("--hold")
    denied = User(site, GUEST).run("scontrol", "update", f"JobId={held}", "AdminComment=x", check=False)
    assert re.search("denied", denied.stderr), "so doctor is right to ask for an administrator"
