"""One contract for both ways of speaking to Slurm."""

import contextlib
import importlib.util
import os
import signal
import time
from dataclasses import replace

import psutil
import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.job import STALE, Mark, State, Update
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place import steering
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.pyslurm_client import PySlurm

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, features="a"),
        NodeLayout("cpu2", "cpu", core=1, features="b"),
        NodeLayout("gpu1", "gpu", core=0, gres="gpu:a100:2"),
    ),
    undo_timer=False,
    slurm_conf={"MessageTimeout": 4, "PriorityType": "priority/basic", "PriorityFlags": "MAX_TRES"},
    partition_conf={"gpu": 'TRESBillingWeights="CPU=1,Mem=5G"'},
)
HAS_PYSLURM = importlib.util.find_spec("pyslurm") is not None
NO_PYSLURM = pytest.mark.skipif(not HAS_PYSLURM, reason="no pyslurm, which builds only against its own Slurm")
CPUS = frozenset({"cpu1", "cpu2"})


@pytest.fixture(scope="module", params=[Slurm, pytest.param(PySlurm, marks=NO_PYSLURM)])
def slurm(request, shared_site):
    """The service is ended, or it would undo these tests' own updates."""
    if psutil.pid_exists(shared_site.cluster.pid("service")):
        shared_site.kill("service")
    return request.param(shared_site.cluster.environment)


def polled(slurm, name):
    return next(job for job in slurm.poll_jobs() if name in (job.id, str(job.raw_id)))


def test_the_service_takes_pyslurm_when_it_imports(site):
    assert ("using pyslurm" in (site.folder / "service.log").read_text()) == HAS_PYSLURM


def test_a_waiting_job(site, slurm):
    options = "-p gpu --gres=gpu:a100:1 -c 2 --mem=300 --time=7 --exclude=cpu[1-2] --begin=now+1hour -A lab"
    job = polled(slurm, site.submit("--hetero-auto=gpu", "--hetero-app=x", "--job-name=a|b\nc", *options.split()))
    assert (job.state, job.partitions, job.user, job.account) == (State.WAITING, ("gpu",), os.geteuid(), "lab")
    assert (job.request, job.time_limit) == (Resources(2, 300, (Gres("gpu", "a100", 1),)), 420)
    assert (job.excluded, job.unsteerable) == (CPUS, None)
    assert replace(job.mark, options=None) == Mark(("gpu",), "x", own_partition=True)
    assert {"partition", "gres", "cpus-per-task", "mem", "begin"} <= set(job.mark.options)
    assert job.eligible - job.submitted in (3599, 3600)


def test_a_running_and_a_finished_job(site, slurm):
    running, failed = site.start("--nodes=2"), site.submit(script="false")
    site.output(failed)
    job = polled(slurm, running)
    assert (job.state, job.nodes, job.batch_node, job.mark) == (State.RUNNING, ("cpu1", "cpu2"), "cpu1", None)
    assert (polled(slurm, failed).state, abs(job.start - time.time()) < 60) == (State.FAILED, True)


def test_a_poll_tells_each_kind_of_job(site, slurm):
    later = "--hetero-auto", "--begin=now+1hour"
    gpus = [site.submit(*later, "-p", "gpu", *each.split()) for each in ("--gpus=2", "--gpus-per-task=1 -n2 -N1")]
    assert [polled(slurm, name).request.gres for name in gpus] == [(Gres("gpu", None, 2),)] * 2
    array = polled(slurm, site.submit(*later, "--array=0-9:3%2", "--constraint=a|b", "--exclusive"))
    assert (array.tasks.count, array.tasks.most_running, array.exclusive, len(array.features)) == (4, 2, True, 2)
    for options, reason in {
        "-N1-5 -n5 -O": "range",
        "-w cpu1": "own nodes",
        "--prefer=a": "--prefer",
        "-n1 : -n1": "het",
    }.items():
        assert reason in str(polled(slurm, site.submit(*later, *options.split())).unsteerable), options


def test_scripts(site, slurm):
    (site.folder / "latin.sh").write_bytes(b"#!/bin/sh\n# caf\xe9\n./solver\n")
    names = (
        site.submit("--hold", script="echo é"),
        site.run("sbatch", "--parsable", "--hold", "latin.sh").stdout.strip(),
    )
    plain, latin = (slurm.scripts([polled(slurm, name)])[0] for name in names)
    assert plain.endswith("echo é\n") and latin.endswith("./solver\n")


def test_steering_and_its_undo(site, slurm):
    name = site.submit("--hetero-auto", "--begin=now+1hour")
    job = polled(slurm, name)
    assert slurm.update([(job, steering.narrow(job, frozenset({"cpu2"}), CPUS, 2**31))]) == [None]
    assert slurm.update([(job, steering.narrow(job, frozenset({"cpu1"}), CPUS, 2**31))]) == [STALE]
    job = polled(slurm, name)
    assert (job.mark.to, job.edited, job.excluded) == ({"cpu2"}, False, frozenset())
    assert [site.show(name)[key] for key in ("ExcNodeList", "ReqNodeList")] == ["cpu1", "(null)"]
    assert slurm.update([(job, steering.undo(job))]) == [None]
    assert site.show(name)["ExcNodeList"] == "(null)"


def test_a_pin_that_is_on_a_job_from_before_an_upgrade_is_taken_off(site, slurm):
    name = site.submit("--hetero-auto", "--begin=now+1hour")
    site.run("scontrol", "update", f"JobId={name}", "ReqNodeList=cpu2", "AdminComment=hetero1:until=1;to=cpu2;pinned=1")
    job = polled(slurm, name)
    assert slurm.update([(job, steering.undo(job))]) == [None]
    assert site.show(name)["ReqNodeList"] == "(null)"


@pytest.mark.every_slurm
@pytest.mark.parametrize("minutes", [-20, 20])
def test_a_gate_is_set_and_opened_in_the_hour_that_comes_twice(site, slurm, minutes):
    change = time.gmtime(time.time() + 60 * minutes + 3600)  # by summer time
    zone = f"WIN0SUM,{(change.tm_yday + 180) % 365}/0,{change.tm_yday - 1}/{change.tm_hour}:{change.tm_min}"
    local, gate = type(slurm)(site.cluster.environment | {"TZ": zone}), int(time.time()) + 300
    job = polled(local, site.submit("--hetero-auto", "--begin=now+2hour"))
    assert local.update([(job, Update(gate=gate))]) == [None]
    assert (polled(slurm, job.id).eligible, polled(local, job.id).eligible) == (gate, gate)
    assert local.update([(polled(local, job.id), Update(open_gate=True))]) == [None]
    assert polled(slurm, job.id).eligible == pytest.approx(time.time(), abs=60)


def test_billing_follows_priority_flags_that_scontrol_does_not_show(slurm):
    (gpu,) = (each for each in slurm.partitions() if each.name == "gpu")
    assert gpu.billing_rate(Resources(2, 1024, (Gres("gpu", "a100", 1),))) == 5


def test_an_update_opens_the_gate_and_is_refused_once_the_job_runs(site, slurm):
    job = polled(slurm, site.submit("--hetero-auto", "--begin=now+1hour"))
    to = {node: steering.narrow(job, frozenset({node}), CPUS, 2**31) for node in CPUS}
    assert slurm.update([(job, replace(to["cpu2"], open_gate=True))]) == [None]
    assert site.node_of(job.id) == "cpu2"
    assert slurm.update([(polled(slurm, job.id), to["cpu1"])]) not in ([None], [STALE])


def test_a_dead_controller_is_an_error_and_the_next_call_works(site, slurm):
    job = polled(slurm, site.submit("--hetero-auto", "--hold"))
    changes = [(job, steering.narrow(job, frozenset({"cpu2"}), CPUS, 2**31))]
    os.kill(site.cluster.pid("slurmctld"), signal.SIGTERM)
    eventually(lambda: not psutil.pid_exists(site.cluster.pid("slurmctld")))
    with pytest.raises(SlurmError):
        slurm.poll_jobs()
    with contextlib.suppress(SlurmError):
        assert slurm.update(changes) != [None]
    site.cluster.start("slurmctld")
    site.cluster.wait_until_up("slurmctld", lambda: all(node.available for node in slurm.nodes()))
    assert (slurm.update(changes), polled(slurm, job.id).mark.to) == ([None], {"cpu2"})


@pytest.mark.every_slurm
def test_no_update_makes_slurm_forget_the_owners_exclusions_once_a_node_has_left(site, slurm):
    def restart_with(text):
        os.kill(site.cluster.pid("slurmctld"), signal.SIGTERM)
        eventually(lambda: not psutil.pid_exists(site.cluster.pid("slurmctld")))
        conf.write_text(text)
        site.cluster.start("slurmctld")
        site.cluster.wait_until_up("slurmctld", lambda: slurm.nodes("cpu2")[0].available)

    conf = site.folder / "slurm.conf"
    usual = conf.read_text()
    restart_with(f"{usual}NodeName=old NodeAddr=127.0.0.1 Port=1 State=CLOUD\nPartitionName=old Nodes=old\n")
    full = site.start("--nodelist=cpu2", "--exclusive")
    name = site.submit("--hetero-auto", "--exclude=cpu1,old", "--begin=now")
    steered = polled(slurm, site.submit("--hetero-auto", "--exclude=old", "--begin=now+1hour"))
    to_cpu2 = replace(steering.narrow(steered, frozenset({"cpu2"}), CPUS, 2**31), open_gate=True)
    assert slurm.update([(steered, to_cpu2)]) == [None]
    restart_with(usual)
    steered = replace(polled(slurm, steered.id), submitted=0)
    slurm.update([(steered, steering.undo(steered))])
    assert site.node_of(steered.id) == "cpu1", "it had no exclusion of its owner's left to lose"
    site.run("scancel", steered.id)
    job = replace(polled(slurm, name), submitted=0)
    slurm.update([(job, steering.undo(job))])
    time.sleep(2)  # a pass of Slurm's
    site.run("scancel", full)
    assert site.node_of(name) == "cpu2"


def test_without_slurmdbd_its_records_are_not_asked_for_since_that_can_crash_slurmctld(site, slurm):
    assert (slurm.limits().state, slurm.rights()[0]) == ("", "administrator")
    assert site.calls("REQUEST_ASSOC_MGR_INFO") == 0
