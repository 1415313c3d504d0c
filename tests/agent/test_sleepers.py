"""What is kept of a real process while it sleeps, and that it is read anew once anything of it may have changed."""

import os
import signal
import subprocess
import sys

import pytest
from waiting import eventually

from slurm_hetero.agent import files
from slurm_hetero.agent.discovery import Discovery
from slurm_hetero.agent.process_table import ProcessTable
from slurm_hetero.agent.sources.processes import Processes
from slurm_hetero.agent.watcher import clock

# A step, and its task, which runs each line of its input.
STEP = """
import os, sys, threading, time
if os.fork():
    time.sleep(600)
print(os.getpid(), flush=True)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Task:
    def __init__(self, step):
        self.step, self.pid = step, int(step.stdout.readline())

    def run(self, line):
        self.step.stdin.write(line.encode() + b"\n")
        self.step.stdout.readline()


@pytest.fixture
def task():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-S", "-c", STEP], start_new_session=True, **pipes) as step:
        yield Task(step)
        os.killpg(step.pid, signal.SIGKILL)


def test_a_sleepers_files_are_not_read_until_it_has_run(task, monkeypatch):
    discovery, source, read, text = Discovery(None), Processes(), [], files.text
    discovery.add_step(task.step.pid, 7)
    monkeypatch.setattr(files, "text", lambda path: read.append(str(path)) or text(path))
    times = iter(range(int(clock()) + 2, 1 << 40))

    def sample():
        read.clear()
        return source.read([job for job in discovery.jobs() if job.id == 7], next(times)).jobs[7]

    asleep = eventually(lambda: (own := sample()) and not any(f"/{task.pid}/" in path for path in read) and own)
    assert (asleep["cpu_cores"], asleep["threads"]) == (0, 1)
    task.run("held = b'x' * 50_000_000; threading.Thread(target=time.sleep, args=[600]).start()")
    awake = sample()
    assert awake["threads"] == 2 and awake["memory_bytes"] > asleep["memory_bytes"] + 40e6


def test_a_sleeper_whose_parent_has_ended_has_its_new_parent(task):
    table = ProcessTable()
    eventually(lambda: table.read()[task.pid] is table.read()[task.pid])
    task.step.kill()
    os.waitid(os.P_PID, task.step.pid, os.WEXITED | os.WNOWAIT)
    assert table.read()[task.pid].parent != task.step.pid


def test_a_settled_process_may_wake_briefly_and_is_gone_once_it_ends(task):
    table = ProcessTable()

    def is_kept_over(line):
        before = table.read({task.pid})[task.pid]
        task.run(line)
        return table.read({task.pid})[task.pid] is before

    eventually(lambda: is_kept_over("pass"))
    assert not is_kept_over("until = time.process_time() + 0.03; exec('while time.process_time() < until: pass')")
    table.read({task.step.pid})
    task.step.kill()
    task.step.wait()
    assert task.step.pid not in table.read({task.step.pid})
