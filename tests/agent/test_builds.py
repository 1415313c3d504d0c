"""The digest of a job's program, on real processes."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from waiting import eventually

from slurm_hetero.agent.builds import build_of
from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.agent.sources.identity import Identity


@pytest.fixture
def start():
    processes = []
    yield lambda program: processes.append(subprocess.Popen([program, "60"])) or Path(f"/proc/{processes[-1].pid}")
    for each in processes:
        each.kill()
        each.wait()


def test_a_build_changes_with_the_users_own_program_alone(tmp_path, start):
    first, again = (start(program) for program in [shutil.copy("/bin/sleep", tmp_path / "solver")] * 2)
    before = build_of(first, "", later := time.time() + 5)
    assert before and build_of(again, "", later) == before
    os.utime(tmp_path / "solver", (5, 5))
    assert build_of(again, "", later) not in (before, None)
    assert (build_of(first, "", later - 60), build_of(start("/bin/sleep"), "", later)) == (None, None)


def test_pythons_build_is_that_of_its_packages_whichever_are_loaded(tmp_path, start):
    (packages := tmp_path / "site-packages").mkdir()
    os.utime(packages, (5, 5))
    python, later = start(shutil.copy("/bin/sleep", tmp_path / "python3")), time.time() + 5
    one, other = (f"10-90 r-xp 0 fe:00 7   {packages}/{name}.so\n" for name in ("torch/a", "numpy/b"))
    before = build_of(python, one, later)
    assert (bool(before), build_of(python, one + other, later), build_of(python, "", later)) == (True, before, None)
    (packages / "torch-9.dist-info").mkdir()
    assert build_of(python, one, later) not in (before, None)


def test_a_jobs_build_is_that_of_its_busiest_command(tmp_path, start):
    program = shutil.copy("/bin/sleep", tmp_path / "solver")
    time.sleep(0.05)
    pid, source = int((process := start(program)).name), Identity()
    found = eventually(lambda: source.read([LocalJob(1, {pid: (pid,)})], 0).builds[1], 5)
    assert found == build_of(process, "", time.time())
