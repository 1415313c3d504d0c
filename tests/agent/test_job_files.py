"""$HETERO_PROGRESS and its siblings, with real processes and mount namespaces."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from shared_memory import SharedMemory

from slurm_hetero.agent import job_files
from slurm_hetero.agent.job_files import MAX_BYTES
from slurm_hetero.agent.neighbour_files import tell_of_neighbours
from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.agent.sources.kernels import Kernels
from slurm_hetero.agent.sources.progress import Progress
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import JobSample, NodeSample

NOBODY, JOBS = 65534, [LocalJob(7, {})]
AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user takes root")
OWN_SHM = "mount -t tmpfs none /dev/shm"


@pytest.fixture
def shm(tmp_path):
    return SharedMemory(tmp_path)


@pytest.fixture
def container():
    """Starts a shell of NOBODY's after these mounts. Returns its pid, and a way to run a line in it."""
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    with contextlib.ExitStack() as stack:

        def start(mounts):
            command = ["unshare", "--mount", "sh", "-c", f"{mounts} && exec setpriv --reuid={NOBODY} sh"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            shell = stack.enter_context(subprocess.Popen(command, **pipes))

            def run(line):
                print(f"{line}; echo", file=shell.stdin, flush=True)
                return shell.stdout.readline()

            run("true")
            return shell.pid, run

        yield start


def sample(shm):
    """All that the agent does with job 7's files."""
    tell_of_neighbours(shm.files, NodeSample(jobs={7: JobSample()}), {}, NodePolicy(), 1)
    progress, kernels = (source(shm.files).read(JOBS, 100).jobs.get(7, {}) for source in (Progress, Kernels))
    shm.files.tidy()
    return progress | kernels


@pytest.mark.parametrize(
    ("content", "count"),
    [("12", 12), ("1\n2\n3.5\r", 3.5), ("step 7", 7), ("", None), ("-3", None), ("inf", None), ("9" * 40, None)],
)
def test_the_count_in_a_progress_file(shm, content, count):
    shm.give(7)["progress"].write_text(content)
    assert sample(shm).get("progress") == count


def test_a_large_file_is_emptied_at_a_sample_and_between_samples(shm):
    given = shm.give(7)
    given["progress"].write_text("1\n" * MAX_BYTES + "2")
    assert (Progress(shm.files).read(JOBS, 0).jobs[7]["progress"], given["progress"].read_text()) == (2, "")
    shm.files.tidy()
    for path, size in zip(given.values(), (9, MAX_BYTES + 1, MAX_BYTES + 1), strict=True):
        path.write_bytes(b"7" * size)
    shm.files.tidy()
    assert [path.stat().st_size for path in given.values()] == [9, 0, 0]


@pytest.mark.parametrize("replace", [Path.symlink_to, Path.hardlink_to, lambda path, _: os.mkfifo(path)])
def test_a_link_or_a_fifo_in_a_files_place_leads_nowhere(shm, tmp_path, replace):
    (other := tmp_path / "other").write_text(content := "1.0 2.0\n" * MAX_BYTES)
    for path in shm.give(7).values():
        path.unlink()
        replace(path, other)
    assert (sample(shm), other.read_text() == content) == ({}, True)


@AS_ROOT
def test_another_user_who_takes_a_jobs_names_is_neither_heard_nor_told(shm):
    given = shm.give(7, owner=NOBODY)
    given["progress"].write_text("5")
    assert (sample(shm), given["neighbours"].read_text()) == ({}, "")
    os.chown(shm.give(7, owner=0)["progress"], NOBODY, -1)
    assert sample(shm) == {}


def test_the_files_of_a_job_that_has_left_are_removed_in_time(shm, monkeypatch):
    shm.give(9, owner=os.geteuid() or NOBODY)
    kept = {*shm.give(7).values(), shm.folder / "someone's.progress.9"}
    (shm.folder / "someone's.progress.9").touch()
    shm.files.tidy()
    assert len(list(shm.folder.iterdir())) == 7
    monkeypatch.setattr(job_files, "_KEEP_SECONDS", -1)
    shm.files.follow(JOBS)
    shm.files.tidy()
    assert set(shm.folder.iterdir()) == kept


@AS_ROOT
def test_a_job_with_a_dev_shm_of_its_own_is_heard_and_told_there(shm, container):
    pid, run = container(OWN_SHM)
    inside = {kind: f"/dev/shm/{path.name}" for kind, path in shm.give(7, pid, NOBODY).items()}
    run(f"seq {MAX_BYTES} > {inside['progress']}")
    assert sample(shm)["progress"] == MAX_BYTES
    assert '"until":1' in run(f"cat {inside['progress']} {inside['neighbours']}")
    run(f"test -e {inside['kernels']} && echo 3.0 1.0 >> {inside['kernels']}")
    assert sample(shm) == {"kernel_slowdown": 3}


@AS_ROOT
@pytest.mark.parametrize(
    ("mode", "mounts"), [(0o1777, "mount -t tmpfs none /dev && ln -s {} /dev/shm"), (0o770, "mount --bind {} /dev/shm")]
)
def test_a_containers_dev_shm_cannot_lead_the_agent_elsewhere(shm, tmp_path, container, mode, mounts):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    elsewhere.chmod(mode)
    shm.give(7, container(mounts.format(elsewhere))[0], NOBODY)
    sample(shm)
    assert list(elsewhere.iterdir()) == []
