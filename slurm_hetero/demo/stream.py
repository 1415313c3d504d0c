"""Plays a stream of jobs on the cluster, and scores it by the jobs' own clocks, not by slurm-hetero's readings."""

import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.workload import JOB_SECONDS, App, Arrival
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.fairness import Span, fairness_over_time

_DRAIN_SECONDS = 120


@dataclass(frozen=True)
class Timing:
    app: App
    submit: float
    start: float
    end: float

    @property
    def slowdown(self) -> float:
        return (self.end - self.start) / JOB_SECONDS


@dataclass(frozen=True)
class Figures:
    busy_seconds: float
    turnaround: float
    worst_slowdown: float
    fairness: float


def submit(cluster: PrivateCluster, options: Sequence[str], script: str) -> tuple[str, Path]:
    """Returns the job's id and its output file."""
    command = ["sbatch", "--parsable", "--time=2", "--output=job-%j.out", *options, f"--wrap={script}"]
    done = subprocess.run(
        command, cwd=cluster.folder, env=cluster.environment, capture_output=True, text=True, timeout=30
    )
    if done.returncode != 0:
        raise HeteroError(f"sbatch refused a demo job: {done.stderr.strip()}")
    return done.stdout.strip(), cluster.folder / f"job-{done.stdout.strip()}.out"


def play(
    cluster: PrivateCluster, stream: Sequence[Arrival], options: Sequence[str], on_finish: Callable[[], object]
) -> list[Timing]:
    began, waiting = time.time(), list(stream)
    running: dict[Path, tuple[App, float]] = {}
    timings = []
    while waiting or running:
        now = time.time()
        if now > began + stream[-1].seconds + _DRAIN_SECONDS:
            raise HeteroError(f"{len(running)} demo jobs did not finish. Is this machine busy with other work?")
        if waiting and began + waiting[0].seconds <= now:
            app = waiting.pop(0).app
            running[submit(cluster, options, f"exec 2>/dev/null; date +%s.%N; {app.command}; date +%s.%N")[1]] = (
                app,
                now,
            )
        for output in [path for path in running if path.exists()]:
            if len(stamps := output.read_text().splitlines()) == 2:
                timings.append(Timing(*running.pop(output), *map(float, stamps)))
                on_finish()
        time.sleep(0.05)
    return timings


def figures(timings: Sequence[Timing]) -> Figures:
    return Figures(
        busy_seconds=statistics.fmean(job.end - job.start for job in timings if job.app.busy),
        turnaround=statistics.fmean(job.end - job.submit for job in timings),
        worst_slowdown=max(job.slowdown for job in timings),
        fairness=fairness_over_time(Span(job.start, job.end, job.slowdown) for job in timings)[0],
    )
