"""Plays a burst of jobs on the cluster, and scores it by the jobs' own clocks, not by slurm-hetero's readings."""

import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.workload import JOB_SECONDS, NEWER, App
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.fairness import Span, fairness_over_time
from slurm_hetero.slurm.commands import Commands

_BURST_SECONDS = 120


@dataclass(frozen=True)
class Timing:
    app: App
    submit: float  # for the first time
    attempts: tuple[tuple[float, float], ...] = ()  # the start and end of each. All but the last were lost.

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.attempts)

    @property
    def slowdown(self) -> float:
        return self.seconds / JOB_SECONDS


@dataclass(frozen=True)
class Figures:
    busy_seconds: float
    turnaround: float
    worst_slowdown: float
    fairness: float
    lost_jobs: int


def submit(cluster: PrivateCluster, options: Sequence[str], script: str) -> tuple[str, Path]:
    """Returns the job's id and its output file."""
    command = ["sbatch", "--parsable", "--time=2", "--output=job-%j.out", *options, f"--wrap={script}"]
    done = subprocess.run(
        command, cwd=cluster.folder, env=cluster.environment, capture_output=True, text=True, timeout=30
    )
    if done.returncode != 0:
        raise HeteroError(f"sbatch refused a demo job: {done.stderr.strip()}")
    return done.stdout.strip(), cluster.folder / f"job-{done.stdout.strip()}.out"


def play(cluster: PrivateCluster, burst: Sequence[App], options: Sequence[str]) -> list[Timing]:
    """The owner of a lost job submits it again at once, and this time asks for the newer model."""
    deadline, timings = time.time() + _BURST_SECONDS, list[Timing]()
    running: dict[Path, Timing] = {}

    def start(job: Timing) -> None:
        script = f"exec 2>/dev/null; ulimit -c 0; date +%s.%N; {job.app.command}; s=$?; date +%s.%N; echo $s; exit $s"
        _, output = submit(cluster, [*options, *[f"--constraint={NEWER}"] * bool(job.attempts)], script)
        running[output] = job

    for app in burst:
        start(Timing(app, time.time()))
    # The next burst must find the nodes empty.
    while running or Commands(cluster.environment).run("squeue", "--noheader"):
        if time.time() > deadline:
            raise HeteroError("the demo's jobs did not finish. Is this machine busy with other work?")
        for output in [path for path in running if path.exists()]:
            if len(lines := output.read_text().splitlines()) < 3:
                continue
            job, (started, ended, status) = running.pop(output), map(float, lines)
            if status and job.attempts:
                raise HeteroError(f"a demo job ended with status {status:.0f} twice: {job.app.command}")
            (start if status else timings.append)(replace(job, attempts=(*job.attempts, (started, ended))))
        time.sleep(0.05)
    return timings


def figures(timings: Sequence[Timing]) -> Figures:
    return Figures(
        busy_seconds=statistics.fmean(job.seconds for job in timings if job.app.busy),
        turnaround=statistics.fmean(job.attempts[-1][1] - job.submit for job in timings),
        worst_slowdown=max(job.slowdown for job in timings),
        fairness=fairness_over_time(Span(*each, job.slowdown) for job in timings for each in job.attempts)[0],
        lost_jobs=sum(len(job.attempts) - 1 for job in timings),
    )
