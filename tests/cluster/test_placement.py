"""Which node and device a marked job gets."""

import json
from collections import Counter

import pytest
from site_kit import BUSY, HOG, WAITING
from waiting import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

ANYWHERE = "--hetero-auto=cpu,gpu,phi"
ON = {"cpu": [], "gpu": ["--partition=gpu", "--gres=gpu:1"], "phi": ["--partition=phi", "--gres=phi:1"]}


def faster_on(device):
    """The stand-in devices have no speed of their own, so the job acts the difference."""
    return f'echo "$HETERO_DEVICE"; [ "$HETERO_DEVICE" = {device} ] && sleep 0.3 || sleep 2'


def teach(site, app, fastest):
    jobs = [
        site.submit(f"--hetero-auto={device}", f"--hetero-app={app}", *options, script=faster_on(fastest))
        for device, options in ON.items()
    ]
    assert [site.output(job) for job in jobs] == list(ON)
    site.finish(f"--hetero-app=after-{app}")
    reports = [site.live.report(site.node_of(job), int(job)) for job in jobs]
    assert all(report.seconds for report in reports), "the plugin reports each job's start and end"


def test_a_busy_job_joins_the_waiting_one(site):
    busy, waiting = "cpu1", "cpu2"
    site.start_measured(busy, BUSY)
    site.start_measured(waiting, WAITING)
    job = site.submit("--hetero-auto", script=BUSY)
    assert site.node_of(job) == waiting
    decision = site.explain(job)["decision"]
    assert (decision["outcome"], decision["chosen"]["node"]) == ("steered", waiting)
    assert [option["node"] for option in decision["runners_up"]] == [busy]
    assert "sleep" not in json.dumps(decision), "it must not say what a neighbour is"


def test_a_job_goes_to_the_device_where_it_is_fastest(site):
    teach(site, "likes-gpu", "gpu")
    job = site.finish(ANYWHERE, "--hetero-app=likes-gpu", "--time=7", script=faster_on("gpu"))
    shown = site.show(job)
    assert (shown["NodeList"], shown["Partition"], shown["TimeLimit"]) == ("gpu1", "gpu", "00:07:00")
    assert shown["TresPerNode"].endswith("gpu:1")
    assert site.output(job) == "gpu"

    # Its owner's earlier lists have shown that it runs there, so the bare flag will do.
    assert site.output(site.finish("--hetero-auto", "--hetero-app=likes-gpu", script=faster_on("gpu"))) == "gpu"
    own_partition = site.finish("--hetero-auto", "--hetero-app=likes-gpu", "-p", "cpu", script=faster_on("gpu"))
    assert site.output(own_partition) == "cpu"

    holder = site.start(*ON["gpu"], "--time=60")
    eventually(lambda: f'"{holder}"' in site.hetero("top", "gpu1", "--json").stdout)  # or it "has just filled up"
    job = site.finish(ANYWHERE, "--hetero-app=likes-gpu", script=faster_on("gpu"))
    assert site.output(job) in ("cpu", "phi")
    assert "Not gpu1: no gpu is free there now." in site.hetero("explain", job).stdout


def test_an_array_is_moved_task_by_task(site):
    for node in ("cpu1", "cpu2"):
        site.start("--exclusive", f"--nodelist={node}", "--time=60")
    array = site.submit(ANYWHERE, "--array=0-3", "--hetero-app=sweep")
    assert {site.node_of(f"{array}_{task}") for task in (0, 1)} == {"gpu1", "phi1"}
    for task in (2, 3):
        shown = site.show(f"{array}_{task}")
        assert (shown["JobState"], shown["Partition"], "TresPerNode" in shown) == ("PENDING", "cpu", False)


def test_a_small_array_is_spread_task_by_task(site):
    site.start_measured("cpu1", WAITING)
    array = site.submit("--hetero-auto", "--array=1-2", script=BUSY)
    jobs = [f"{array}_1", f"{array}_2"]
    assert Counter(map(site.node_of, jobs)) == {"cpu1": 1, "cpu2": 1}


def test_the_service_learns_from_unmarked_jobs_that_a_shared_core_halves_speed(site):
    site.start_measured("cpu1", HOG)
    site.finish("--nodelist=cpu1", script="timeout 3 md5sum /dev/zero || true")
    runs = site.history.runs()
    runs.refresh()
    own = {run.source: run for run in runs.items if run.app.endswith("/md5sum")}
    assert {source: run.neighbours[0].partition("/")[2] for source, run in own.items()} == {
        "core-wait": "sha256sum",
        "wall": "sha256sum",
    }
    assert own["core-wait"].seconds > 1.7
    assert own["wall"].seconds >= 3


def test_a_gpu_job_of_snakemakes_is_placed(site):
    options = "--partition=gpu", "--gpus=1", "--ntasks-per-gpu=1", "--cpus-per-task=2", "--hetero-auto"
    job = site.finish(*options, script="echo $HETERO_DEVICE $SLURM_NTASKS $SLURM_CPUS_ON_NODE")
    assert (site.history.decision(job).outcome, site.output(job)) == ("steered", "gpu 1 2")
    unnamed = site.submit("--partition=gpu", "--ntasks=1", "--ntasks-per-gpu=1", "--hetero-auto", "--hold")
    assert "--ntasks-per-gpu" in site.cluster.slurm.job(unnamed).unsteerable, "squeue does not show its GPU"


@pytest.mark.parametrize(("queue", "device"), [("cpu", "cpu"), ("cpu,gpu", "gpu"), (None, "gpu")])
def test_nextflow_keeps_sight_of_its_job(site, queue, device):
    """The header and the poll are those of its SlurmExecutor."""
    site.teach(("nextflow TRAIN", "cpu", 900), ("nextflow TRAIN", "gpu", 60))
    header = [f"-p {queue}" if queue else "--partition=cpu", "--no-requeue", "--hetero-auto=cpu,gpu"]
    body = "### name: 'TRAIN (1)'", "NXF_ENTRY=${1:-nxf_main}", WAITING
    (site.folder / "task").write_text("\n".join(["#!/bin/bash", *(f"#SBATCH {each}" for each in header), *body]))
    job = site.run("sbatch", "--parsable", "task").stdout.strip()
    assert site.node_of(job).startswith(device)
    poll = "squeue", "--noheader", "-o", "%i %t", "-t", "all", *(["-p", queue] if queue else [])
    assert f"{job} R" in site.run(*poll).stdout.splitlines()
    assert ("process.queue" in str(eventually(lambda: site.history.decision(job)).rejected)) == (queue == "cpu")
