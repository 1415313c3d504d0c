"""The agent's cost with 64 jobs, and over 10,000: `python benchmarks/agent.py`. As root, the jobs are in cgroups.

The 64 are real Slurm jobs. Slurm would take a quarter of an hour over the 10,000, so those are processes that report
themselves to the agent as the plugin does.
"""

import argparse
import json
import os
import socket
import subprocess
import time
import tomllib
from collections import deque
from pathlib import Path

import psutil
import tomli_w
from scale import Bench, report, wait_for

from slurm_hetero.agent.watcher import clock
from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.sample import PRINTED

NODE, JOBS, AT_ONCE, SECONDS = "crowded", 64, 16, 60
ALLOWED = {"read_all_output": True, "use_counters": True, "measure_peaks": True}  # which 11bce34 does unasked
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


def start_beside(cluster: PrivateCluster, python: Path) -> psutil.Process:
    """Another release's agent, on the same core and the same jobs. It publishes under another name."""
    ours, file = tomllib.loads((cluster.folder / f"agent-{NODE}.toml").read_text()), cluster.folder / "beside.toml"
    theirs = {key: ours[key] for key in ("interval_seconds", "slurmd_spool_dir", "state_dir")}
    theirs |= {"node": "beside", "redis_url": cluster.redis_url, "socket": str(cluster.folder / "beside.sock")}
    file.write_text(tomli_w.dumps(theirs))
    (core,) = os.sched_getaffinity(cluster.pid(f"agent-{NODE}"))
    command = [str(python.absolute()), "-P", "-m", "slurm_hetero", "agent", "--config", str(file)]
    cluster.start("beside", ["taskset", "--cpu-list", str(core), *command])
    return psutil.Process(cluster.pid("beside"))


def report_cost(bench: Bench, agents: dict[str, psutil.Process]) -> None:
    wait_for(lambda: [len(each.jobs) for each in bench.live.samples([*agents]).values()] == [JOBS] * len(agents), 180)
    time.sleep(15)
    before = {name: sum(agent.cpu_times()[:4]) for name, agent in agents.items()}
    time.sleep(SECONDS)
    shares = {name: (sum(agent.cpu_times()[:4]) - before[name]) / SECONDS for name, agent in agents.items()}
    for name, sample in bench.live.samples([*agents]).items():
        print(f"{name}:", ", ".join(f"{source} {state}" for source, state in sample.sources.items()))
        threads = sum(job.readings.get("threads", 0) for job in sample.jobs.values())
        report(f"CPU, with {len(sample.jobs)} jobs of {threads:.0f} threads", f"{shares[name]:.2%} of a core", "1%")
        report("jobs whose printed progress is read", str(sum(PRINTED in job.readings for job in sample.jobs.values())))
        report("resident memory", f"{agents[name].memory_info().rss / 2**20:.1f} MiB", "60 MiB")


def report_growth(bench: Bench, agent: psutil.Process, jobs: int) -> None:
    for done in range(0, jobs, jobs // 5):
        pass_through(bench.cluster.folder / f"agent-{NODE}.sock", 1000 + done, jobs // 5)
        time.sleep(6)
        figure = f"{agent.memory_info().rss / 2**20:.1f} MiB, {agent.num_fds()} files"
        report(f"after {done + jobs // 5:,} more jobs", figure, "no growth")
    report("of those, reported", f"{sum(bench.live.report(NODE, 1000 + job) is not None for job in range(jobs)):,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    either = parser.add_mutually_exclusive_group()  # the plugin shares a marked job's files with one agent only
    either.add_argument("--beside", type=Path, metavar="PYTHON", help="also measure the release that this Python has")
    either.add_argument("--marked", action="store_true", help="submit the jobs with --hetero-auto")
    parser.add_argument("--passing", type=int, default=10_000, metavar="JOBS", help="to look for leaks with")
    options = parser.parse_args()
    cgroups, settings = os.access("/sys/fs/cgroup/freezer", os.W_OK), {"interval_seconds": 5, **ALLOWED}
    layout = Layout(
        (NodeLayout(NODE, "cpu", 0, slots=JOBS),), cgroups=cgroups, agent=settings, slurm_conf={"DefMemPerCPU": 64}
    )
    with PrivateCluster(layout) as cluster:
        bench, agent = Bench(cluster), psutil.Process(cluster.pid(f"agent-{NODE}"))
        others = {"beside": start_beside(cluster, options.beside)} if options.beside else {}
        bench.submit(f"--array=1-{JOBS}", "--output=slurm-%j.out", *["--hetero-auto"] * options.marked, script=SCRIPT)
        report_cost(bench, {NODE: agent, **others})
        for other in others.values():
            other.terminate()
        if options.passing >= 5:
            report_growth(bench, agent, options.passing)
        bench.run("scancel", "--me")
        wait_for(lambda: not bench.run("squeue", "--noheader"), 60)


if __name__ == "__main__":
    main()
