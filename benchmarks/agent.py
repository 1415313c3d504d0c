"""The agent's cost with 64 jobs, and over 10,000: `python benchmarks/agent.py`. As root, the jobs are in cgroups.

The 64 are real Slurm jobs. Slurm would take a quarter of an hour over the 10,000, so those are processes that report
themselves to the agent as the plugin does.
"""

import json
import os
import socket
import subprocess
import time
from collections import deque
from pathlib import Path

import psutil
from scale import Bench, report, wait_for

from slurm_hetero.agent.watcher import clock
from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.sample import PRINTED

NODE, JOBS, PASSING_JOBS, AT_ONCE, SECONDS = "crowded", 64, 10_000, 16, 60
# Mostly asleep, or 64 of them would leave the agent no core.
# Each redraws a progress bar ten times a second, as tqdm does.
DRAW = r'print "\r 1%|# | $_/1000000 [00:01<27:46:39, 10.00it/s]"'
BAR = f"perl -e '$| = 1; for (1..1e6) {{ {DRAW}; select undef, undef, undef, 0.1 }}'"
SCRIPT = f"stress-ng --cpu 2 --cpu-load 0 --temp-path /tmp & {BAR}"


def pass_through(path: Path, first: int, count: int) -> None:
    """Each step starts a job, lets it run beside the others, and ends."""
    running: deque[tuple[int, int]] = deque()
    for job in range(first, first + count + AT_ONCE):
        if job < first + count:
            wait, release = os.pipe()
            if not (step := os.fork()):
                _be_a_step(path, job, wait)
            os.close(wait)
            running.append((step, release))
        if job >= first + AT_ONCE:
            step, release = running.popleft()
            os.write(release, b".")
            os.close(release)
            os.waitpid(step, 0)


def _be_a_step(path: Path, job: int, wait: int) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as agent, subprocess.Popen(["sleep", "600"]) as task:
        agent.sendto(json.dumps({"event": "start", "job": job, "time": clock()}).encode(), str(path))
        os.read(wait, 1)
        task.kill()
        agent.sendto(json.dumps({"event": "end", "job": job, "time": clock()}).encode(), str(path))
    os._exit(0)


def main() -> None:
    cgroups = os.access("/sys/fs/cgroup/freezer", os.W_OK)
    settings = {"interval_seconds": 5, "read_all_output": True, "use_counters": True, "measure_peaks": True}
    layout = Layout(
        (NodeLayout(NODE, "cpu", 0, slots=JOBS),), cgroups=cgroups, agent=settings, slurm_conf={"DefMemPerCPU": 64}
    )
    with PrivateCluster(layout) as cluster:
        bench, agent = Bench(cluster), psutil.Process(cluster.pid(f"agent-{NODE}"))
        bench.submit(f"--array=1-{JOBS}", "--output=slurm-%j.out", script=SCRIPT)
        wait_for(lambda: any(len(each.jobs) == JOBS for each in bench.live.samples([NODE]).values()), 120)
        time.sleep(15)
        before = sum(agent.cpu_times()[:4])
        time.sleep(SECONDS)
        share, sample = (sum(agent.cpu_times()[:4]) - before) / SECONDS, bench.live.samples([NODE])[NODE]
        print("Sources:", ", ".join(f"{name} {state}" for name, state in sample.sources.items()))
        threads = sum(job.readings.get("threads", 0) for job in sample.jobs.values())
        report(f"CPU, with {len(sample.jobs)} jobs of {threads:.0f} threads in all", f"{share:.2%} of a core", "2%")
        report("jobs whose printed progress is read", str(sum(PRINTED in job.readings for job in sample.jobs.values())))
        report("resident memory", f"{agent.memory_info().rss / 2**20:.1f} MiB", "60 MiB")
        for done in range(0, PASSING_JOBS, PASSING_JOBS // 5):
            pass_through(cluster.folder / f"agent-{NODE}.sock", 1000 + done, PASSING_JOBS // 5)
            time.sleep(6)
            figure = f"{agent.memory_info().rss / 2**20:.1f} MiB, {agent.num_fds()} files"
            report(f"after {done + PASSING_JOBS // 5:,} more jobs", figure, "no growth")
        reported = sum(bench.live.report(NODE, 1000 + job) is not None for job in range(PASSING_JOBS))
        report("of those, reported", f"{reported:,}")
        bench.run("scancel", "--me")
        wait_for(lambda: not bench.run("squeue", "--noheader"), 60)


if __name__ == "__main__":
    main()
