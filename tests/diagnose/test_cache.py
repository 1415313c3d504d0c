"""On real Valgrind."""

import random
import re
import subprocess

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.diagnose.deep.reuse import miss_ratios

SIZES = 16 << 10, 64 << 10, 256 << 10, 1 << 20


@given(st.integers(0, 2**32), st.integers(1, 80), st.sampled_from([1, 2, 3, 4]), st.lists(st.integers(0, 300)))
def test_unsampled_the_curve_is_that_of_lru_caches_however_the_trace_is_cut(seed, lines, stride, cuts):
    trace, expected = stride * np.random.default_rng(seed).integers(lines, size=300), {}
    for sets in (1, 2, 4, 8):
        held, misses = [[] for _ in range(sets)], 0
        for line in trace:
            misses += line not in held[line % sets]
            held[line % sets] = [line, *(other for other in held[line % sets] if other != line)][:8]
        expected[sets * 8 * 64] = misses / len(trace)
    assert miss_ratios([np.split(trace, sorted(cuts))], 1, list(expected)) == expected


def cachegrind(command, size):
    options = "--tool=cachegrind", "--cache-sim=yes", f"--D1={size},8,64", "--cachegrind-out-file=/dev/null"
    said = subprocess.run(["valgrind", *options, *command], capture_output=True, text=True, timeout=60).stderr
    misses, accesses = (
        re.search(rf"{name}: +([\d,]+)", said)[1].replace(",", "") for name in ("D1 +misses", "D +refs")
    )
    return int(misses) / int(accesses)


@pytest.mark.parametrize(
    "case",
    [
        "triad 20000 5",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("histogram 100000 30000", "columns 301 1")),
    ],
)
def test_the_curve_is_within_5_points_of_cachegrinds_at_four_sizes(deep, programs, case):
    command = [programs / "kernels", *case.split()]
    found, expected = deep("--measure=cache", "--", *command), [cachegrind(command, size) for size in SIZES]
    cache = found["cache"]
    assert [cache["miss_ratios"][str(size)] for size in SIZES] == pytest.approx(expected, abs=0.05)
    assert expected[0] - expected[-1] > 0.15, "no flat curve would pass"
    assert (cache["method"], cache["functions"][0]["name"]) == ("sampled", case.split()[0])
    assert (cache["vector_share"] > 0.5) == case.startswith("triad")
    assert [each["profiler"] for each in found["overheads"] if each["slowdown"] > 1] == ["Cachegrind", "Lackey"]


@pytest.mark.long
def test_a_case_too_long_to_trace_is_simulated_and_gets_its_input_each_time(deep, tmp_path):
    (tmp_path / "in").write_bytes(random.Random(0).randbytes(200_000))
    command = "gzip > last && cat last >> out && test $(stat -c %s last) -gt 200000"
    with (tmp_path / "in").open() as given:
        done = deep("--max-seconds=15", "--html=page.html", "--", "sh", "-c", command, check=False, stdin=given)
    assert "too long to trace" in done.stdout, done.stderr
    unpacked = subprocess.run(["gzip", "-dc", tmp_path / "out"], capture_output=True).stdout
    assert unpacked == (tmp_path / "in").read_bytes()
    assert 'alt="Miss ratio by cache size"' in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("command", "package"), [(["/bin/touch", "ran"], "package valgrind"), (["mpirun", "a"], "package openmpi-bin")]
)
def test_without_a_profiler_it_names_the_package_and_runs_nothing(deep, tmp_path, command, package):
    done = deep("--", *command, check=False, environment={"PATH": str(tmp_path)})
    assert (done.returncode, package in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(
    ("command", "complaint"),
    [(["false"], "status 1. Give a case"), (["./nothing"], "cannot run"), (["mkdir", "d"], "under Cachegrind.*exists")],
)
def test_a_command_that_fails_is_no_case(deep, command, complaint):
    done = deep("--", *command, check=False, environment={"LC_ALL": "C"})
    assert (done.returncode, done.stdout, bool(re.search(complaint, done.stderr))) == (1, "", True)


def test_a_case_that_takes_too_long_is_ended_with_its_children(deep, tmp_path):
    (tmp_path / "out").write_text("real results")
    done = deep("--max-seconds=1", "--", "sh", "-c", "exec > out; setsid sleep 600 & echo $! >&2; wait", check=False)
    pid = int(done.stderr.split()[0])
    assert ("raise --max-seconds" in done.stderr, (tmp_path / "out").read_text()) == (True, "real results")
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
