"""How much a shared core slows real programs, as the predictor learns it."""

import json
import sys

import pytest
from cluster.test_real_programs import MELT, stored
from site_kit import HETERO, HOG
from waiting import eventually

# It counts CPU time, not work, so that a change in the machine's own speed does not look like a neighbour.
COUNTER = """
import os, time
count = 0
while not os.path.exists("stop"):
    if int(20 * time.process_time()) > count:
        count = int(20 * time.process_time())
        with open(os.environ["HETERO_PROGRESS"], "a") as file:
            print(count, file=file)
"""


def counting(site):
    (site.folder / "counter.py").write_text(COUNTER)
    (site.folder / "stop").unlink(missing_ok=True)
    return f"{sys.executable} counter.py"


def test_the_prediction_for_a_shared_core_moves_from_the_prior_to_about_two(site):
    (site.folder / "in.melt").write_text(MELT)
    # Open MPI would otherwise try to join Slurm's own launcher.
    lammps = "env -u SLURM_JOBID -u SLURM_NODELIST lmp -in in.melt -log none"
    programs = [lammps, "sysbench cpu --time=2 run"] * 3
    hog = site.start("--nodelist=cpu2", script="stress-ng --cpu 1 --temp-path /tmp")
    eventually(lambda: site.readings("cpu2", hog).get("cpu_cores", 0) > 0.7)
    predicted = []
    for program in programs:
        job = site.finish("--hetero-auto", "--exclude=cpu1", script=program)
        assert site.history.summary(int(job)).succeeded, site.output(job)
        predicted.append(site.history.decision(job).chosen.slowdown)
    assert predicted[0] == pytest.approx(1.3, abs=0.1)
    assert predicted[4:] == pytest.approx([2, 2], abs=0.35), predicted
    assert {run.app.partition("/")[2] for run in stored(site, "core-wait")} == {"lmp", "sysbench cpu"}
    error, blind = (site.metric("hetero_prediction_error_ratio", model=each) for each in ("predictor", "no_slowdown"))
    assert error < blind
    assert 0 < site.metric("hetero_prediction_coverage_ratio") <= 1
    assert site.metric("hetero_prediction_fallback") == 0


def test_a_jobs_own_progress_shows_how_much_a_neighbour_slows_it(site):
    job = site.start("--hetero-auto", "--exclude=cpu1", "--hetero-app=counter", script=counting(site))

    def wait_for_writes():
        for _ in range(4):
            before = site.readings("cpu2", job).get("progress", 0)
            eventually(lambda before=before: site.readings("cpu2", job).get("progress", 0) > before)

    wait_for_writes()
    site.start("--nodelist=cpu2", script=HOG)
    wait_for_writes()
    (site.folder / "stop").touch()
    alone, beside = sorted(eventually(lambda: stored(site, "progress")), key=lambda run: run.neighbours)
    assert beside.seconds > 1.3 * alone.seconds


def test_every_probe_slows_a_job_on_its_core(site):
    (site.folder / "job.sh").write_text(f"#!/bin/sh\n#SBATCH --hetero-auto=cpu,gpu\n{counting(site)}\n")
    environment = site.cluster.environment | {"XDG_CACHE_HOME": str(site.folder)}
    done = site.run(
        *HETERO, "profile", "job.sh", "--max-seconds=1.5", "--json", env=environment, timeout=170, input="y"
    )
    sensitivities = [each["sensitivity"] for each in json.loads(done.stdout)["probes"]]
    assert len(sensitivities) == 6 and min(sensitivities) > 1.2
