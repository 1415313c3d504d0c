"""The classing of failures, on real files that come as the plugin sends them."""

import os
import signal
import socket
import threading

import pytest
from waiting import eventually

from slurm_hetero.agent.descriptors import Descriptor
from slurm_hetero.agent.events import Received, StepEvent
from slurm_hetero.agent.failures import Failures
from slurm_hetero.agent.sources import Measured, Printed
from slurm_hetero.model.failure import Failure

OOM = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory.\n"


class Job:
    def __init__(self, folder, owner=None, is_marked=True, unmarked_too=False):
        self.out, self.err, self.log = files = [folder / name for name in ("out", "err", "log")]
        self.failures, self.now = Failures(True, unmarked_too), 0
        self._fields = {"job": 1, "owner": owner or os.geteuid(), "is_marked": is_marked}
        for path in files:
            path.touch()
        ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        places = [Descriptor(os.open(path, os.O_PATH)) for path in ("/", self.out, self.err)]
        with theirs:
            socket.send_fds(theirs, [b"0 0"], [each.number for each in places])
        start = StepEvent(event="start", time=0, is_batch=True, **self._fields)
        self.failures.note_start(Received(start, 1, Descriptor(ours.detach())))

    def run(self, seconds, cores):
        for _ in range(seconds // 5):
            self.now += 5
            printed = {path.stat().st_ino: Printed(str(path), path.stat().st_size) for path in (self.err, self.log)}
            self.failures.follow({1}, Measured(jobs={1: {"cpu_cores": cores}}, printed={1: printed}), self.now)

    def end_step(self, status, is_batch=False):
        end = StepEvent(event="end", time=self.now, status=status, is_batch=is_batch, **self._fields)
        self.failures.note_end(Received(end, 1))

    def end(self, status=0):
        self.end_step(status, is_batch=True)
        verdict = self.failures.finish(1, self.now)
        eventually(lambda: verdict.is_in(self.now))
        return verdict.failure


@pytest.mark.parametrize(("cores", "failure"), [(0, Failure.GPU_MEMORY), (1, None)])
def test_silent_work_after_a_crash_shows_that_the_job_got_over_it(tmp_path, cores, failure):
    (job := Job(tmp_path)).run(20, 1)
    job.err.write_text(OOM)
    job.run(20, cores)
    assert job.end() is failure


@pytest.mark.parametrize(("cores", "failure"), [(0, Failure.ARCHITECTURE), (1, None)])
def test_so_does_work_after_a_step_that_died(tmp_path, cores, failure):
    (job := Job(tmp_path)).run(10, 1)
    job.end_step(signal.SIGILL)
    job.run(20, cores)
    assert job.end() is failure


def test_a_step_that_the_script_stops_is_no_failure(tmp_path):
    (job := Job(tmp_path)).end_step(signal.SIGTERM)
    assert job.end() is None


@pytest.mark.parametrize(("text", "failure"), [("done\n", Failure.GPU_MEMORY), ("step 9\ndone\n", None)])
def test_work_may_show_in_another_file_than_the_crash(tmp_path, text, failure):
    (job := Job(tmp_path)).err.write_text(OOM)
    os.utime(job.err, (0, 0))
    job.out.write_text(text)
    assert job.end() is failure


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_programs_own_log_is_found_again_unless_its_path_leads_elsewhere(tmp_path, is_replaced):
    (job := Job(tmp_path)).run(5, 1)
    if is_replaced:
        job.log.rename(tmp_path / "moved")
    job.log.write_text(OOM)
    assert job.end(256) is (Failure.OWN if is_replaced else Failure.GPU_MEMORY)


def test_a_running_job_has_failed_once_it_is_idle_after_a_crash_and_until_it_works_again(tmp_path):
    (job := Job(tmp_path)).err.write_text(OOM)
    job.run(25, 0)
    assert job.failures.of_running(1) is None
    job.run(15, 0)
    assert eventually(lambda: job.failures.of_running(1)) is Failure.GPU_MEMORY
    job.run(5, 1)
    assert job.failures.of_running(1) is None


@pytest.mark.parametrize(
    ("options", "failure"),
    [
        ({"is_marked": False}, Failure.OWN),
        ({"is_marked": False, "unmarked_too": True}, Failure.GPU_MEMORY),
        ({"owner": 65534}, Failure.OWN),
    ],
)
def test_only_output_that_may_be_read_and_is_the_owners_is_read(tmp_path, options, failure):
    (job := Job(tmp_path, **options)).err.write_text(OOM)
    assert job.end(256) is failure


def test_a_file_system_that_hangs_leaves_the_exit_code_to_decide(tmp_path, monkeypatch):
    (job := Job(tmp_path)).err.write_text(OOM)
    answers = threading.Event()
    monkeypatch.setattr(os, "pread", lambda *_: answers.wait(30) and b"")
    job.end_step(256, is_batch=True)
    verdict = job.failures.finish(1, 0)
    assert (verdict.is_in(1), verdict.is_in(3), verdict.failure) == (False, True, Failure.OWN)
    answers.set()
