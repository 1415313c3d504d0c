import subprocess
import sys

import psutil
import pytest

from slurm_hetero.worker_process import WorkerProcess


def test_one_process_answers_until_it_ends_and_then_another():
    worker = WorkerProcess("os", env={"WORD": "ours"})
    first = worker.call("getpid")
    assert (worker.call("getenv", "WORD"), worker.call("getpid")) == ("ours", first)
    with pytest.raises(ChildProcessError, match="status 3"):
        worker.call("_exit", 3)
    assert worker.call("getpid") != first
    worker.kill()


def test_a_call_that_hangs_is_ended():
    before = psutil.Process().children()
    with pytest.raises(ChildProcessError, match="no answer"):
        WorkerProcess("time", timeout=0.1).call("sleep", 600)
    assert set(psutil.Process().children()) <= set(before)


def test_it_ends_with_its_parent():
    code = "import os, slurm_hetero.worker_process as w; (one := w.WorkerProcess('os')).call('getpid'); os._exit(0)"
    # The pipes close only once the worker has gone too.
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=30)
    assert (ended.returncode, ended.stderr) == (0, b"")
