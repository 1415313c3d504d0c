"""What `diagnose` says that planted faults cost, and that it finds none in healthy jobs."""

import json
import os

import pytest
from diagnose.test_jobs import diagnose, kinds
from diagnose.test_openmp import COMPILERS
from site_kit import HOG

from slurm_hetero.agent.layout import SYSTEM, layout_of
from slurm_hetero.diagnose.deep.diagnosis import diagnose_case

SECONDS = 3
CORES = sorted(os.sched_getaffinity(0))[:2]
two_cores = pytest.mark.skipif(len(CORES) < 2, reason="it takes two cores")


def when_finished(site, job, *options):
    site.output(job)
    return diagnose(site, job, *options)


def sysbench(threads):
    return f"sysbench cpu --threads={threads} --time={SECONDS} run"


def on_two_cores(site, command):
    """A private cluster's node has one real core."""
    return site.submit("--cpus-per-task=2", script=f"taskset -c {CORES[0]},{CORES[1]} {command}; true")


@two_cores
def test_a_busy_neighbour_and_too_many_threads_are_each_found_first(site):
    slowed = site.submit("--nodelist=cpu1", script=sysbench(1))
    site.submit("--nodelist=cpu1", "--hetero-app=secret", script=HOG)
    crowded = site.submit("--nodelist=cpu2", script=sysbench(6))
    found = when_finished(site, slowed, "--html=slowed.html")
    assert found["timeline"]["arrivals"] and min(found["timeline"]["speeds"]) < 0.7
    assert 'alt="Its speed over time"' in (page := (site.folder / "slowed.html").read_text()) and "secret" not in page
    assert [(row["resource"], row["asked"]) for row in found["usage"][:2]] == [("cores", 1), ("memory", 256 << 20)]
    assert 0.3 < found["usage"][0]["used"] < 0.7 and found["usage"][1]["used"] > 1 << 20
    assert (kinds(found), "waiting for cores" in found["findings"][0]["evidence"]) == (["busy-neighbours"], True)
    assert 0.3 < found["findings"][0]["cost"] < 0.7
    assert ("secret" in json.dumps(found), "sha256sum" in json.dumps(found)) == (False, False)
    assert kinds(when_finished(site, crowded)) == ["too-many-threads"]


@two_cores
def test_one_overloaded_thread_is_found_and_a_healthy_job_has_no_finding(site, programs):
    overloaded = on_two_cores(site, f"timeout {SECONDS} {programs}/workers 8 1")
    assert kinds(when_finished(site, overloaded)) == ["unbalanced-threads"]
    healthy = when_finished(site, on_two_cores(site, sysbench(2)))
    assert (kinds(healthy), "threads" in [note["topic"] for note in healthy["notes"]]) == ([], True)


def test_a_streaming_kernel_is_found_in_its_case_and_then_in_its_jobs(site, programs):
    numbers = (layout_of(SYSTEM).cache_bytes or 32 << 20) // 12  # in all, twice the cache
    rounds = max(3, 80_000_000 // numbers)
    case = diagnose(site, "--deep", "--", programs / "kernels", "triad", numbers, rounds)
    assert (kinds(case), "triad" in case["findings"][0]["evidence"]) == (["memory-bound"], True)
    job = site.submit(script=f"timeout {SECONDS} {programs}/kernels triad {numbers} 1000000; true")
    assert kinds(when_finished(site, job)) == ["memory-bound"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each thread needs a core")
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [("uneven", "barrier-wait", "uneven"), ("locked", "lock-wait", "holder"), ("tasks", "barrier-wait", None)],
)
def test_a_wait_is_blamed_on_its_cause_and_the_twin_is_clean(built, line_of, monkeypatch, compiler, name, kind, cause):
    monkeypatch.setenv("OMP_PROC_BIND", "true")

    def findings(twin, most_cost):
        """A virtual machine now and then loses a core for a moment, which adds real waits. Such a run is repeated."""
        command = [str(built("teams.c", compiler)), name, twin, "1"]
        for _ in range(3):
            found = diagnose_case(command, ["openmp"], None, 60)[0].findings
            if all(each.cost <= most_cost for each in found):
                break
        return found

    first = findings("faulty", 0.7)[0]
    assert (first.kind, first.cost) == (kind, pytest.approx(0.5, abs=0.2)), "one of two threads is idle"
    assert first.places[0].file.endswith("teams.c") and (not cause or str(first.places[0]) == line_of("teams.c", cause))
    assert name != "uneven" or "Thread 1 is mostly the last" in first.evidence
    assert findings("mended", 0) == ()
