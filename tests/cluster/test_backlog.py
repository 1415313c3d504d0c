"""Waiting jobs are matched to the slots that free, and none is ever pinned to a node."""

import re

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

PATIENCE = 15
LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0),
        NodeLayout("fast1", "gpu", core=0, gres="gpu:fast:1"),
        NodeLayout("slow1", "gpu", core=1, gres="gpu:slow:1"),
    ),
    patience_seconds=PATIENCE,
    slurm_conf={"SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=5"},
)
ONE_GPU = ("--partition=gpu", "--gres=gpu:1")


@pytest.fixture(scope="module", autouse=True)
def apps(shared_site):
    seconds = {"keen": (100, 2000), "easy": (100, 101), "brief": (3, 3)}
    shared_site.teach(
        *((app, f"gpu:{m}", s) for app, own in seconds.items() for m, s in zip(("fast", "slow"), own, strict=True))
    )


def marked(site, app, *options):
    return site.submit("--hetero-auto", f"--hetero-app={app}", *ONE_GPU, *options)


def occupy(site, node):
    """With a job that is always expected to end soon."""
    job = site.start("--hetero-app=brief", f"--nodelist={node}", *ONE_GPU)
    eventually(lambda: site.readings(node, job))
    site.wait_for_pass()  # only the agent's sample names the app
    return job


def waiting_for_fast1(site, *options):
    occupy(site, "fast1")
    job = marked(site, "keen", *options)
    eventually(lambda: "yields" in site.show(job)["AdminComment"])
    return job


def test_a_job_that_is_held_and_then_passed_over_keeps_its_age(site):
    order, first_freed = ("keen", "easy"), "slow1"
    blockers = {node: occupy(site, node) for node in ("fast1", "slow1")}
    head, second = (marked(site, app) for app in order)
    eventually(lambda: "matched to each slot" in getattr(site.history.decision(head), "why", ""))
    eventually(lambda: site.show(second)["Reason"] != "BeginTime" and site.show(head)["ExcNodeList"] == first_freed)
    eventually(lambda: site.show(head)["AccrueTime"] != "Unknown")
    accrued = site.show(head)["AccrueTime"]

    site.run("scancel", blockers.pop(first_freed))
    assert site.node_of(second) == first_freed
    assert site.cluster.slurm.job(second).time_limit is None, "though backfill, which started it, shows it as a year"
    assert "setting req_nodes" not in (site.folder / "slurmctld.log").read_text(), "it would fail if the node left"
    assert (site.show(head)["JobState"], site.show(head)["AccrueTime"]) == ("PENDING", accrued)
    other, blocker = blockers.popitem()
    site.run("scancel", blocker)
    assert site.node_of(head) == other


def test_with_the_service_dead_a_job_takes_the_worse_device_before_its_patience_ends(site):
    job = waiting_for_fast1(site, "--exclude=cpu1")
    until = int(re.search(r"until=(\d+)", site.show(job)["AdminComment"])[1])
    site.kill("service")
    assert eventually(lambda: site.show(job)["JobState"] != "PENDING", 3 * PATIENCE)
    shown = site.show(job)
    assert (shown["NodeList"], shown["ReqNodeList"]) == ("slow1", "(null)")
    assert site.cluster.slurm.job(job).start <= until
    assert shown["ExcNodeList"] == "cpu1"
