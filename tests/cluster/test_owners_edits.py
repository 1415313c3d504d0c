"""An owner's edit and our update never harm each other, whichever comes first. The tests stand in for the service."""

import os
import pwd
import time
from dataclasses import replace

import psutil
import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.doctor.job_submit import check_lua
from slurm_hetero.model.job import STALE, Exclusion, State, Update
from slurm_hetero.model.resources import Gres
from slurm_hetero.model.variant import Needs
from slurm_hetero.slurm.groups import account_of

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

SITES_RULE = 'if job_desc.name == "forbidden" then return slurm.ESLURM_ACCESS_DENIED end'
LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, features="a", slots=4),
        NodeLayout("cpu2", "cpu", core=1, features="b"),
        NodeLayout("cpu3", "cpu", core=0, features="c"),
        NodeLayout("gpu1", "gpu", core=1, gres="gpu:1"),
    ),
    slurm_lines=("PartitionName=first Nodes=cpu1",),
    undo_timer=False,
    site_update_rules=SITES_RULE,
)
CPUS, GPUS = frozenset({"cpu1", "cpu2", "cpu3"}), frozenset({"gpu1"})
OWNER = pwd.getpwnam("daemon") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
AS_OWNER = account_of(OWNER.pw_uid, OWNER.pw_gid)._asdict() if os.geteuid() == 0 else {}
LATER = "--begin=now+1hour"


class Owner:
    """A plain user, where the tests can act as one."""

    def __init__(self, site):
        self.site, self.slurm = site, site.cluster.slurm

    def run(self, *command, **options):
        return self.site.run(*command, **AS_OWNER, **options)

    def submit(self, *options):
        usual = "--parsable", "--hetero-auto", "--output=/dev/null", "--chdir=/", "--mem=10", "--wrap=sleep 600"
        return self.slurm.job(self.run("sbatch", *usual, *options).stdout.strip())

    def edit(self, name, *fields, check=True):
        for _ in range(40):  # Slurm 26.05 without accounting refuses a change of partition at random
            done = self.run("scontrol", "update", f"JobId={name}", *fields, check=False)
            if "temporarily" not in done.stderr:
                break
        assert not (check and done.returncode), done.stderr
        return done.stderr

    def send(self, job, update):
        (answer,) = self.slurm.update([(job, update)])
        return answer

    def after(self, job, update):
        assert self.send(job, update) is None
        return self.slurm.job(job.id)


@pytest.fixture
def owner(site):
    site.folder.chmod(0o711)
    if psutil.pid_exists(site.cluster.pid("service")):
        site.kill("service")
    return Owner(site)


def to(job, node, among=CPUS, **more):
    mark = replace(job.mark, until=2**31, to=frozenset({node}), excluded_before=job.excluded)
    return Update(mark, Exclusion(job.excluded, among, mark.to), **more)


def half_way(job):
    update = to(job, "gpu1", GPUS)
    mark = replace(update.mark, moved_to="gpu", partitions_before=job.partitions)
    return Update(mark, Exclusion(job.excluded, GPUS), partitions=("gpu",))


@pytest.mark.parametrize(
    "edit", ["StartTime=now+7200", "ExcNodeList=cpu2", "NumNodes=2", "Priority=0", "Comment=x", "Switches=1"]
)
def test_an_update_from_before_an_edit_is_refused_whole(owner, edit):
    job = owner.submit(LATER)
    owner.edit(job.id, edit)
    edited = owner.slurm.job(job.id)
    answers = [owner.send(job, each) for each in (Update(open_gate=True), to(job, "cpu2", open_gate=True))]
    shown = owner.slurm.job(job.id)
    assert (answers, shown.eligible, shown.mark, shown.excluded) == (
        [STALE] * 2,
        edited.eligible,
        job.mark,
        edited.excluded,
    )
    assert owner.after(shown, to(shown, "cpu1")).mark.to == {"cpu1"}


def test_of_two_updates_from_one_read_only_the_first_passes_and_a_fresh_read_always_does(owner):
    job = owner.submit(LATER)
    for number in range(35):  # more than there are revisions
        first, second = (to(job, f"cpu{1 + (number + each) % 3}") for each in range(2))
        assert owner.slurm.update([(job, first), (job, second)]) == [None, STALE]
        job = owner.slurm.job(job.id)
        assert (job.mark.to, job.edited) == (first.mark.to, False)


def test_a_variant_which_is_sent_as_the_owner_is_conditional_too(owner):
    job = owner.submit(LATER, "--partition=gpu", "--time=9")
    variant = Update(add_gres=Gres("gpu", None, 1), needs=Needs(None, None, 60))
    assert (owner.send(job, to(job, "gpu1", GPUS)), owner.send(job, variant)) == (None, STALE)
    job = owner.slurm.job(job.id)
    assert (job.request.accelerator, owner.after(job, variant).time_limit) == (None, 60)


def test_each_record_of_an_array_is_checked_by_itself(owner):
    array = owner.submit(LATER, "--array=1-9%2")
    task = replace(array, id=f"{array.id}_1")
    rest = replace(array, tasks=replace(array.tasks, indexes=(range(2, 10),)))
    assert owner.slurm.update([(task, to(task, "cpu1")), (rest, to(rest, "cpu2"))]) == [None, None]
    assert owner.send(task, to(task, "cpu3")) == STALE
    (rest,) = (job for job in owner.slurm.pending_jobs() if job.is_whole_array)
    owner.edit(f"{array.id}_5", "StartTime=now+7200")
    assert owner.send(rest, to(rest, "cpu3")) == STALE
    steered = {job.id: set(job.mark.to) for job in owner.slurm.pending_jobs()}
    assert steered == {task.id: {"cpu1"}, f"{array.id}_5": {"cpu2"}, array.id: {"cpu3"}}
    assert owner.slurm.job(array.id).tasks == replace(array.tasks, indexes=(range(2, 5), range(6, 10)))
    assert [owner.send(job, to(job, "cpu1")) for job in owner.slurm.poll_jobs() if job.pending] == [None] * 3


@pytest.mark.parametrize("own", ["", "cpu3"])
@pytest.mark.parametrize(
    "edit",
    ["NumNodes=2", "Features=a", "ReqNodeList=cpu1", "Partition=first", "CPUsPerTask=4 NumCPUs=4 MinCPUsNode=4"],
)
def test_an_edit_that_needs_other_nodes_takes_steering_off(owner, edit, own):
    job = owner.submit(LATER, *([f"--exclude={own}"] if own else []))
    owner.after(job, to(job, "cpu2"))
    owner.edit(job.id, *edit.split())
    shown = owner.slurm.job(job.id)
    assert (shown.excluded, shown.edited) == (job.excluded, True)
    assert owner.site.show(job.id)["ExcNodeList"] == own


def test_a_job_that_grows_keeps_its_turn(owner):
    full = owner.site.start("--nodes=3", "--exclusive")
    job = owner.submit("--exclusive")
    job = owner.after(job, to(job, "cpu2", open_gate=True))
    later = owner.site.submit("--nodes=3", "--exclusive")
    owner.edit(job.id, "NumNodes=3")
    passes = owner.site.start("--partition=gpu")
    shown = owner.slurm.job(job.id)
    assert (shown.state, shown.priority) == (State.WAITING, job.priority)
    owner.site.run("scancel", full, passes)
    assert (owner.site.node_of(job.id), owner.site.show(later)["JobState"]) == ("cpu[1-3]", "PENDING")


def test_other_edits_leave_steering_on(owner):
    job = owner.submit(LATER, "--time=9")
    owner.after(job, to(job, "cpu2"))
    owner.run("scontrol", "hold", job.id)
    owner.run("scontrol", "release", job.id)
    owner.edit(job.id, "Name=x", "Comment=y", "TimeLimit=5", "Nice=3", "StartTime=now")
    assert owner.site.node_of(job.id) == "cpu2"


@pytest.mark.parametrize("own", ["cpu3", "cpu[1,3]"], ids=["other nodes", "the same nodes as ours"])
def test_the_owners_own_list_outlasts_later_edits(owner, own):
    job = owner.submit(LATER)
    owner.after(job, to(job, "cpu2"))
    owner.edit(job.id, f"ExcNodeList={own}")
    owner.edit(job.id, "MinMemoryNode=20")
    assert (owner.site.show(job.id)["ExcNodeList"], owner.slurm.job(job.id).edited) == (own, True)


def test_an_edit_of_a_whole_array_gives_each_task_its_own_list_back(owner):
    array = owner.submit(LATER, "--array=1-4", "--exclude=cpu3")
    owner.after(array, to(array, "cpu2"))
    owner.edit(f"{array.id}_1", "ExcNodeList=cpu1")
    owner.edit(f"{array.id}_2", "StartTime=now")
    eventually(lambda: owner.slurm.job(f"{array.id}_2").state is State.RUNNING)
    owner.edit(array.id, "MinMemoryNode=20", check=False)  # the running task refuses it
    assert {job.id: set(job.excluded) for job in owner.slurm.pending_jobs() if job.edited} == {
        f"{array.id}_1": {"cpu1"},
        array.id: {"cpu3"},
    }


@pytest.mark.parametrize("edit", ["StartTime=now", "ExcNodeList=cpu1 StartTime=now", "Features=b StartTime=now"])
def test_an_edit_never_starts_a_half_moved_job_without_its_device(owner, edit):
    job = owner.submit(LATER, "--exclude=cpu[1,3]")
    owner.after(job, half_way(job))
    owner.edit(job.id, *edit.split())
    assert owner.site.node_of(job.id) in ("cpu2", "cpu3")


def test_a_jobs_own_switches_and_an_unmarked_job_are_left_as_they_are(owner):
    own, unmarked = owner.submit("--switches=1@2", "--dependency=singleton", "--hold"), owner.site.submit("--hold")
    later = owner.submit(LATER)
    for name in (own.id, unmarked, later.id):
        owner.site.run("scontrol", "update", f"JobId={name}", "Comment=x")
    owner.edit(later.id, "Switches=1")
    assert owner.send(owner.slurm.job(own.id), Update(own.mark)) is None
    shown = owner.site.run("squeue", "--noheader", "--sort=i", "--Format=Wait4Switch").stdout.split()
    assert shown == ["2:00", "0:00", "0:00"]


def test_an_owners_begin_time_is_never_taken_for_the_gate(owner):
    job = owner.submit()
    owner.edit(job.id, f"StartTime=uts{job.mark.gate}")
    assert owner.slurm.job(job.id).eligible == job.mark.gate + 1


def test_which_jobs_are_gated(owner):
    after = f"--dependency=afterok:{owner.site.submit('--hold')}"
    gated = {
        "--time=1": True,
        "--hold": False,
        "--switches=1": False,
        after: False,
        f"{after} --hetero-auto=cpu,gpu": True,
        f"{after} --hetero-auto=cpu,gpu --partition=gpu --gres=gpu:1": False,
    }
    assert {options: bool(owner.submit(*options.split()).mark.gate) for options in gated} == gated


def test_a_restart_of_slurmctld_forgets_no_edit(owner):
    job = owner.submit(LATER)
    job = owner.after(job, to(job, "cpu2"))
    owner.edit(job.id, "NumNodes=2")
    controller = psutil.Process(owner.site.cluster.pid("slurmctld"))
    controller.terminate()
    eventually(lambda: not psutil.pid_exists(controller.pid))
    owner.site.cluster.start("slurmctld")
    owner.site.cluster.wait_until_up("slurmctld", lambda: all(node.available for node in owner.slurm.nodes()))
    assert owner.send(job, Update(open_gate=True)) == STALE
    assert owner.send(owner.slurm.job(job.id), Update(open_gate=True)) is None
    assert owner.site.node_of(job.id) == "cpu[1-2]"


LOAD = 'local hetero = dofile("FOLDER/hetero.lua")\n'
SUBMIT = "function slurm_job_submit(job) return hetero.submit(job) end\n"
MODIFY = f"function slurm_job_modify(job_desc)\n{SITES_RULE}\nreturn slurm.SUCCESS end\n"


@pytest.fixture
def reload_rules(site):
    path = site.folder / "job_submit.lua"
    usual = path.read_text()

    def write(text):
        newer = max(time.time(), path.stat().st_mtime + 1)  # slurmctld compares whole seconds
        path.write_text((text or usual).replace("FOLDER", str(site.folder)))
        os.utime(path, (newer, newer))

    yield write
    write(None)


@pytest.mark.parametrize(
    "text",
    [None, LOAD + SUBMIT + MODIFY, MODIFY + LOAD + SUBMIT, SUBMIT.replace("return", LOAD + "return") + MODIFY],
    ids=["the shipped line", "loaded first", "loaded last", "loaded for each job"],
)
def test_each_way_to_load_the_module_guards_updates_and_keeps_the_sites_rules(owner, reload_rules, text):
    reload_rules(text)
    owner.submit(LATER)
    job = owner.submit(LATER)
    assert "denied" in owner.edit(job.id, "Name=forbidden", check=False)
    job = owner.after(job, to(job, "cpu2"))
    owner.edit(job.id, "NumNodes=2")
    assert (owner.send(job, Update(open_gate=True)), owner.site.show(job.id)["ExcNodeList"]) == (STALE, "")


def test_without_the_module_updates_pass_and_once_it_is_back_they_are_guarded(owner, reload_rules):
    job = owner.submit(LATER)
    reload_rules(MODIFY + "function slurm_job_submit() return slurm.SUCCESS end")
    assert [owner.send(job, to(job, node)) for node in ("cpu1", "cpu2")] == [None, None]
    job = owner.slurm.job(job.id)
    reload_rules(LOAD + SUBMIT + MODIFY)
    assert [owner.send(job, to(job, node)) for node in ("cpu3", "cpu1")] == [None, STALE]


def test_a_low_max_switch_wait_stops_no_update_and_doctor_warns_of_it(owner):
    conf = owner.site.folder / "slurm.conf"
    usual = conf.read_text()
    assert not any(each.state == "warning" for each in check_lua(owner.slurm, owner.slurm.settings()))
    conf.write_text(usual.replace("SchedulerParameters=", "SchedulerParameters=max_switch_wait=30,"))
    owner.site.run("scontrol", "reconfigure")
    assert any("max_switch_wait" in each.what for each in check_lua(owner.slurm, owner.slurm.settings()))
    job = owner.submit(LATER)
    for number in range(8):
        before, job = job, owner.after(job, to(job, f"cpu{1 + number % 3}"))
        assert (job.edited, owner.send(before, Update(open_gate=True))) == (False, STALE)


def test_a_partition_that_the_owner_has_edited_stays_their_own_through_later_updates(owner):
    job = owner.submit(LATER)
    owner.edit(job.id, "Partition=cpu")
    edited = owner.slurm.job(job.id)
    assert owner.slurm.update([(edited, Update(excluded=Exclusion(frozenset({"cpu2"}))))]) == [None]
    owner.edit(job.id, "Nice=1")
    assert [each.mark.own_partition for each in (job, edited, owner.slurm.job(job.id))] == [False, True, True]
