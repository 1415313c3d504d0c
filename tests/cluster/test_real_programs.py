"""Real programs on a live cluster: they run where they are sent, and are measured and learned from."""

import json
import os
import re
import sys
import time

import pytest
from site_kit import BUSY, HETERO, WAITING
from waiting import eventually

pytestmark = pytest.mark.cluster

MELT = """
units lj
lattice fcc 0.8442
region box block 0 8 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 1
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
run 700
"""
# It counts by the clock and acts its slowdown, so that other work on the machine does not look like a neighbour.
COUNTER = """
import os, time
count, last = 0, time.monotonic()
while not os.path.exists("stop"):
    time.sleep(0.05)
    count, last = count + (time.monotonic() - last) * (20 if os.path.exists("slowed") else 100), time.monotonic()
    with open(os.environ["HETERO_PROGRESS"], "a") as file:
        print(int(count), file=file)
"""


def counting(site):
    (site.folder / "counter.py").write_text(COUNTER)
    for name in ("stop", "slowed"):
        (site.folder / name).unlink(missing_ok=True)
    return f"{sys.executable} counter.py"


def stored(site, source):
    runs = site.history.runs()
    runs.refresh()
    return [run for run in runs.items if run.source == source]


@pytest.mark.long
def test_unmodified_programs_are_learned_from_their_output_alone(site):
    (site.folder / "in.long").write_text(MELT.replace("run 700", "thermo 100\nrun 100000000"))
    (site.folder / "loop.py").write_text("import time, tqdm\nfor _ in tqdm.trange(10**5):\n    time.sleep(0.02)\n")
    (site.folder / "run.sh").write_text("env -u SLURM_JOBID -u SLURM_NODELIST lmp -in in.long -log none\n")
    scripts = {"cpu1": "bash run.sh", "cpu2": f"{sys.executable} loop.py"}
    jobs = {node: site.start("--hetero-auto", f"--nodelist={node}", script=each) for node, each in scripts.items()}
    for node, job in jobs.items():
        for _ in range(3):
            before = site.readings(node, job).get("progress_printed", 0)
            eventually(lambda at=(node, job), n=before: site.readings(*at).get("progress_printed", 0) > n, 90)
    assert site.readings("cpu2", jobs["cpu2"])["progress_end"] - time.time() == pytest.approx(2000, rel=0.3)
    site.run("scancel", *jobs.values())
    eventually(lambda: len(stored(site, "output")) == 2)
    site.finish()
    for script, app in zip(scripts.values(), ("lmp", "python loop.py"), strict=True):
        job = site.start("--hetero-auto", script=script)
        said = site.hetero("explain", job).stdout
        assert f"App: {app}\nLearned from: " in said and "the progress printed by 1 job" in said, said
        site.run("scancel", job)


def test_a_jobs_own_progress_shows_a_neighbour_come(site):
    job = site.start("--hetero-auto", "--exclude=cpu1", "--hetero-app=counter", script=counting(site))

    def learned_from():
        apps = json.loads(site.hetero("apps", "--json").stdout)["apps"]
        return [each["learned_from"] for each in apps if each["app"] == "counter"]

    def wait_for_writes():
        for _ in range(4):
            before = site.readings("cpu2", job).get("progress", 0)
            eventually(lambda before=before: site.readings("cpu2", job).get("progress", 0) > before)

    wait_for_writes()
    eventually(lambda: learned_from() == [{"progress": 1}])  # while it still runs
    site.start("--nodelist=cpu2", script=f"touch slowed; {BUSY}")
    wait_for_writes()
    (site.folder / "stop").touch()
    alone, beside = sorted(eventually(lambda: stored(site, "progress")), key=lambda run: run.neighbours)
    assert (alone.neighbours, alone.owner, beside.job) == ((), os.geteuid(), int(job))
    assert beside.seconds > 1.3 * alone.seconds


@pytest.mark.long
def test_profile_runs_a_script_alone_and_beside_each_probe_on_each_device(site):
    script = f"#!/bin/sh\n#SBATCH --hetero-auto=cpu,gpu\necho $HETERO_DEVICE$2$GIVEN >> visits\n{counting(site)}\n"
    (site.folder / "job.sh").write_text(script)
    environment = site.cluster.environment | {"XDG_CACHE_HOME": str(site.folder)}
    words = "--export", "ALL,GIVEN=:option", "job.sh", "a 'b", "-argument", "--max-seconds=1.5", "--json"
    done = site.run(*HETERO, "profile", *words, env=environment, timeout=170, input="y")
    text, probes = done.stderr, json.loads(done.stdout)["probes"]
    assert text.startswith("This submits 8 jobs") and "over its real outputs" in text
    assert (site.folder / "visits").read_text().split() == ["cpu-argument:option"] * 4 + ["gpu-argument:option"] * 4
    rows = re.findall(r"^(cpu|gpu) +(\w+) +([\d.]+)× +([\d.]+)×", text, flags=re.MULTILINE)
    assert [row[:2] for row in rows] == [(d, p) for d in ("cpu", "gpu") for p in ("compute", "cache", "bandwidth")], (
        text
    )
    assert [(each["device"], each["probe"], f"{each['sensitivity']:.2f}") for each in probes] == [r[:3] for r in rows]
    own = [run for run in stored(site, "profile") if run.app.endswith("/python counter.py")]
    assert (len(own), "Stored 20 runs" in text) == (8, True)
    assert not any("hetero-profile" in run.app for run in stored(site, "wall"))


def test_an_opencl_job_runs_on_the_device_that_it_is_given(site):
    for node in ("cpu1", "cpu2"):
        site.start("--exclusive", f"--nodelist={node}", "--time=60")
    script = f"XDG_CACHE_HOME=$PWD {sys.executable} -W ignore -m slurm_hetero.demo.kernel_job"
    job = site.submit("--hetero-auto=cpu,gpu", script=script)
    eventually(lambda: site.history.summary(int(job)), 90)
    result = json.loads(site.output(job).splitlines()[-1])
    assert result["device"] == "gpu"
    in_the_set = 1.506 / 9 * 512**2 * 2000  # the area of the Mandelbrot set, in steps
    assert result["steps"] == pytest.approx(in_the_set, rel=0.03)


def test_fairness_is_measured_for_the_cluster_and_for_each_node(site):
    site.start_measured("cpu1", BUSY)
    site.start_measured("cpu1", BUSY)
    site.start_measured("cpu2", WAITING)
    # Two busy jobs halve each other's speed, and the waiting one keeps its own.
    eventually(lambda: 0 < (site.metric("hetero_fairness_ratio", basis="measured") or 1) < 0.6, 60)
    eventually(lambda: (site.metric("hetero_node_fairness_ratio", basis="measured", node="cpu1") or 0) > 0.8)
