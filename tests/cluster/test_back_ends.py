"""One contract for both ways of speaking to Slurm."""

import importlib.util
import os
import signal
import time
from dataclasses import replace

import psutil
import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.job import Mark, State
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
    service={"policy": {"mode": "off"}},
    undo_timer=False,
    slurm_conf={"MessageTimeout": 4},
)
HAS_PYSLURM = importlib.util.find_spec("pyslurm") is not None
NO_PYSLURM = pytest.mark.skipif(not HAS_PYSLURM, reason="pyslurm needs Slurm 25.11, which no Debian release has")
CPUS = frozenset({"cpu1", "cpu2"})


@pytest.fixture(scope="module", params=[Slurm, pytest.param(PySlurm, marks=NO_PYSLURM)])
def slurm(request, shared_site):
    return request.param(shared_site.cluster.environment)


def polled(slurm, name):
    return next(job for job in slurm.ask_for_jobs()() if name in (job.name, str(job.id)))


def test_the_service_takes_pyslurm_when_it_imports(site):
    assert ("using pyslurm" in (site.folder / "service.log").read_text()) == HAS_PYSLURM


def test_a_waiting_job(site, slurm):
    options = "-p gpu --gres=gpu:a100:1 -c 2 --mem=300 --time=7 --exclude=cpu[1-2] --begin=now+1hour -A lab"
    job = polled(slurm, site.submit("--hetero-auto=gpu", "--hetero-app=x", "--job-name=a|b\nc", *options.split()))
    assert (job.state, job.partitions, job.user, job.account) == (State.WAITING, ("gpu",), os.geteuid(), "lab")
    assert (job.request, job.time_limit) == (Resources(2, 300, (Gres("gpu", "a100", 1),)), 420)
    assert (job.excluded, job.mark, job.unsteerable) == (CPUS, Mark(("gpu",), "x", own_partition=True), None)
    assert job.eligible - job.submitted in (3599, 3600)


def test_a_running_and_a_finished_job(site, slurm):
    running, failed = site.start("--nodes=2"), site.submit(script="false")
    site.output(failed)
    job = polled(slurm, running)
    assert (job.state, job.nodes, job.batch_node, job.mark) == (State.RUNNING, ("cpu1", "cpu2"), "cpu1", None)
    assert (polled(slurm, failed).state, abs(job.start - time.time()) < 60) == (State.FAILED, True)


def test_a_poll_shows_every_kind_of_job_as_squeue_does(site, slurm):
    first = site.start("--exclusive", "--nodelist=cpu1")
    site.node_of(f"{site.submit('--hetero-auto', '--begin=now', '--array=0-9:3%1')}_0")
    for options in (
        *("--hold", f"--dependency=afterok:{first}", "--constraint=a|b --ntasks=2", "--constraint=a --exclusive"),
        *("--nodes=1-2", "--nodelist=cpu1", "--prefer=a", "--contiguous", "--switches=1", "--mem-per-cpu=99 -c 2"),
        *("-p gpu --gpus=2", "-p gpu --gpus-per-task=1 -n 2", "-p cpu,gpu", "--time=1 --deadline=now+3hours"),
        *("--array=4,7", "-n1 : -n1"),
    ):
        site.submit("--hetero-auto", "--begin=now+1hour", *options.split())

    def differences():
        mine, squeues = (sorted(each.ask_for_jobs()(), key=lambda job: job.id) for each in (slurm, site.cluster.slurm))
        return [pair for pair in zip(mine, squeues, strict=True) if pair[0] != pair[1]]

    assert differences() == [] or differences() == []  # a job can change between the two reads
    assert sum(job.pending for job in slurm.ask_for_jobs()()) == 18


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
    for pin in (False, True):
        job = polled(slurm, name)
        assert slurm.update([(job, steering.narrow(job, frozenset({"cpu2"}), CPUS, 2**31, pin))]) == [None]
        job = polled(slurm, name)
        assert (job.mark.to, job.pinned, job.edited, job.excluded) == ({"cpu2"}, pin, False, frozenset())
        assert site.show(name)["ReqNodeList" if pin else "ExcNodeList"] == ("cpu2" if pin else "cpu1")
    assert slurm.update([(job, steering.undo(job))]) == [None]
    assert [site.show(name)[key] for key in ("ExcNodeList", "ReqNodeList")] == ["(null)"] * 2


def test_an_update_opens_the_gate_and_is_refused_once_the_job_runs(site, slurm):
    job = polled(slurm, site.submit("--hetero-auto", "--begin=now+1hour"))
    to = {node: steering.narrow(job, frozenset({node}), CPUS, 2**31) for node in CPUS}
    assert slurm.update([(job, replace(to["cpu2"], open_gate=True))]) == [None]
    assert site.node_of(job.name) == "cpu2"
    assert slurm.update([(job, to["cpu1"])]) != [None]


def test_a_dead_controller_is_an_error_and_the_next_call_works(site, slurm):
    os.kill(site.cluster.pid("slurmctld"), signal.SIGTERM)
    eventually(lambda: not psutil.pid_exists(site.cluster.pid("slurmctld")))
    with pytest.raises(SlurmError):
        slurm.ask_for_jobs()()
    site.cluster.start("slurmctld")
    site.cluster.wait_until_up("slurmctld", slurm.partitions)
    assert polled(slurm, site.submit("--hold")).state is State.BLOCKED
