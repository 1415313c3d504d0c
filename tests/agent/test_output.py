"""The output source, on real processes and files."""

import dataclasses
import os
import re
import subprocess
import sys
import threading

import pytest

from slurm_hetero.agent.sources import LocalJob, output
from slurm_hetero.agent.sources.output import Output
from slurm_hetero.demo.machine import shipped

NOBODY = 65534
AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user takes root")


def steps(first, last):
    return "".join(f"step {n}/900 secret\n" for n in range(first, last + 1)).encode()


@pytest.fixture
def start():
    """Starts a job that has this file as its output."""
    processes = []

    def job(path, number=1, mode="ab", **options):
        with path.open(mode, buffering=0) as file:
            processes.append(each := subprocess.Popen(["/bin/sleep", "60"], stdout=file, stderr=file, **options))
        return LocalJob(number, {each.pid: (each.pid,)})

    yield job
    for each in processes:
        each.kill()
        each.wait()


def advance(source, job, now=0):
    return source.read([job], now).jobs.get(job.id, {}).get("progress_printed")


def test_it_follows_a_file_as_it_grows_and_gives_only_numbers(tmp_path, start):
    source, job = Output(unmarked_too=True), start(path := tmp_path / "out")
    assert advance(source, job) is None
    path.write_bytes(steps(1, 5))
    assert advance(source, job, 5) == 4
    path.write_bytes(steps(1, 9))
    path.rename(tmp_path / "moved")
    readings = source.read([job], 10).jobs[1]
    assert (readings["progress_printed"], readings["progress_printed_left"]) == (8, 891)
    assert "secret" not in repr(readings) and 5 <= readings["progress_printed_time"] <= 10


def test_of_a_flood_only_the_end_is_read(tmp_path, start, monkeypatch):
    source, job, sizes, pread = Output(unmarked_too=True), start(path := tmp_path / "out"), [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, offset: sizes.append(size) or pread(file, size, offset))
    os.truncate(path, 1 << 36)
    with path.open("ab") as file:
        file.write(b"\n" + steps(1, 5))
    assert (advance(source, job), sum(sizes) <= 32 * 1024) == (4, True)


def test_a_fifo_is_not_opened(tmp_path, start):
    os.mkfifo(path := tmp_path / "out")
    with path.open("r+b", buffering=0) as pipe:
        pipe.write(steps(1, 5))
        assert advance(Output(unmarked_too=True), start(path, mode="wb")) is None
        assert pipe.read(999) == steps(1, 5)


def test_a_job_can_switch_it_off(tmp_path, start):
    (path := tmp_path / "out").write_bytes(steps(1, 5))
    assert advance(Output(unmarked_too=True), start(path, env={"HETERO_READ_OUTPUT": "no"})) is None


@AS_ROOT
@pytest.mark.parametrize(("owner", "mode", "found"), [(NOBODY, 0o600, 4), (NOBODY, 0o200, None), (0, 0o666, None)])
def test_it_reads_only_what_is_the_owners_and_the_owner_may_read(tmp_path, start, owner, mode, found):
    (path := tmp_path / "out").write_bytes(steps(1, 5))
    os.chown(path, owner, 0)
    path.chmod(mode)
    assert advance(Output(unmarked_too=True), start(path, user=NOBODY)) == found
    assert path.read_bytes(), "root has its own rights still"


@AS_ROOT
@pytest.mark.parametrize(("without", "said"), [("", "4.0 None"), ("setuid", "CAP_SETUID")])
def test_it_needs_only_the_units_capabilities_and_no_sight_of_homes(tmp_path, start, without, said):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    (path := tmp_path / "out").write_bytes(steps(1, 5))
    os.chown(path, NOBODY, 0)
    unit = (shipped("deploy") / "systemd/slurm-hetero-agent.service").read_text()
    names = re.search(r"^CapabilityBoundingSet=(.*)", unit, flags=re.MULTILINE)[1].lower().replace("cap_", "").split()
    kept = ",".join(f"+{name}" for name in names if name != without)
    code = f"""from slurm_hetero.agent.sources import LocalJob, output
measured = output.Output(unmarked_too=True).read([{start(path, user=NOBODY)!r}], 0)
print(measured.jobs.get(1, {{}}).get("progress_printed"), measured.lacking)"""
    confined = f'mount -t tmpfs none "$0" && exec setpriv --no-new-privs --bounding-set=-all,{kept} "$@"'
    command = ["unshare", "--mount", "sh", "-c", confined, tmp_path, sys.executable, "-c", code]
    assert said in subprocess.check_output(command, text=True, timeout=60)


def test_a_file_system_that_hangs_holds_up_only_its_own_jobs_and_takes_one_thread(tmp_path, start, monkeypatch):
    (slow := tmp_path / "out").write_bytes(steps(1, 5))
    with open(os.memfd_create("elsewhere"), "wb", buffering=0) as memory:  # noqa: PTH123
        memory.write(steps(1, 3))
        jobs = [start(slow), start(type(slow)(f"/proc/self/fd/{memory.fileno()}"), 2)]
    answers, calls, fstat, device = threading.Event(), [], os.fstat, slow.stat().st_dev

    def hanging(file):
        if fstat(file).st_dev == device and not answers.is_set():
            calls.append(file)
            answers.wait(30)
        return fstat(file)

    monkeypatch.setattr(os, "fstat", hanging)
    monkeypatch.setattr(output, "_PATIENCE_SECONDS", 0.3)
    source = Output(unmarked_too=True)
    measured = [source.read(jobs, now) for now in range(3)][-1]
    answers.set()
    assert (list(measured.jobs), len(calls), "does not answer" in measured.lacking) == ([2], 1, True)


def test_a_mark_that_shows_only_once_the_script_starts_holds_from_then_on(tmp_path, start):
    (path := tmp_path / "out").write_bytes(steps(1, 5))
    source, job = Output(unmarked_too=False), start(path, env={"SLURM_SPANK_HETERO_AUTO": "cpu"})
    started = dataclasses.replace(job, steps={1: list(job.threads)})
    assert [advance(source, each, now) for now, each in enumerate([job, started, job, job])] == [None, 4, 4, 4]
