"""How well a job's wall time is predicted at its submission: `python benchmarks/lengths.py TRACE.csv`.

The trace has the columns submit, user, cores, gpus, seconds, limit and ends (completed, failed or cancelled), in the
order of submission. It names no apps, so one user's jobs of one size are taken for an app. Each job starts when it is
submitted, and reaches the service's learner only when it has ended.

The baseline is the mean of the user's last two jobs. Both predictions are cut to the job's limit. A job is scored if
its user has had one end before, by the factor between the predicted and the real time.
"""

import argparse
import csv
import heapq
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.model.ending import TIMEOUT, Ending
from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.sample import JobReport, Segment
from slurm_hetero.model.trust import Trust
from slurm_hetero.predict.estimate import Estimate
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.learner import Learner
from slurm_hetero.predict.runs import Finished, summarise

NODE = Node("node", Resources(1024, 1024), Resources(1024, 1024))
KEEP_SECONDS = 30 * 86400
EPOCH = 1_600_000_000


class Scored(NamedTuple):
    job: Job
    seconds: float
    predicted: float
    interval: Estimate | None
    last_two: float


def read(trace: Path, one_app_a_user: bool) -> Iterator[tuple[Job, str, str]]:
    """Each job as it ended, with its app and device."""
    with trace.open(newline="") as file:
        for number, row in enumerate(csv.DictReader(file), 1):
            start, seconds, limit = EPOCH + int(row["submit"]), int(row["seconds"]), float(row["limit"] or 0) or None
            user, cores, gpus = (int(row[name]) for name in ("user", "cores", "gpus"))
            ending = TIMEOUT if limit and seconds >= limit else row["ends"].upper()
            job = Job(
                number, str(number), user, State.SUCCEEDED if ending == "COMPLETED" else State.FAILED, ("all",),
                Resources(cores, 0, (Gres("gpu", None, gpus),) if gpus else ()), time_limit=limit, start=start,
                end=start + seconds, has_error=ending == "FAILED", ending=Ending(ending), nodes=("node",), mark=Mark(),
            )  # fmt: skip
            yield job, f"{user}/app" if one_app_a_user else f"{user}/{cores}c{gpus}g", "gpu" if gpus else "cpu"


def play(jobs: Sequence[tuple[Job, str, str]]) -> Iterator[Scored]:
    """Those whose user has had a job end before."""
    learner, knowledge = Learner(KEEP_SECONDS), Knowledge()
    running, ended = list[tuple[int, int]](), defaultdict[int, list[float]](list)
    for index, (job, app, device) in enumerate(jobs):
        assert job.start and job.end
        while running and running[0][0] <= job.start:
            end, earlier = heapq.heappop(running)
            done, its_app, its_device = jobs[earlier]
            ended[done.user].append(seconds := end - (done.start or 0))
            report = JobReport(seconds=seconds, segments=(Segment(neighbours=(), seconds=seconds),))
            finished = Finished(done, NODE, its_device, its_app, False, report, {}, ())
            summary, runs = summarise(finished, knowledge.predictor)
            learner.add_summary(end, summary.for_learning())
            for run in runs:
                learner.add_run(end, run, Trust.OBSERVED)
        knowledge = learner.refit(job.start) or knowledge
        if before := ended[job.user][-2:]:
            estimate, limit = knowledge.predictor.job_seconds(job, app, device), job.time_limit or math.inf
            predicted = estimate.value if estimate else knowledge.predictor.guess(job, device)
            # No job outlasts its limit, which helps both alike.
            took, last_two = min(job.end - job.start, limit), min(statistics.fmean(before), limit)
            yield Scored(job, took, min(predicted, limit), estimate, last_two)
        heapq.heappush(running, (job.end, index))


def errors(pairs: Sequence[tuple[float, float]]) -> str:
    logs = [abs(math.log(guess / actual)) for guess, actual in pairs]
    hours = statistics.fmean(abs(guess - actual) for guess, actual in pairs) / 3600
    typical, median = math.exp(statistics.fmean(logs)), math.exp(statistics.median(logs))
    return f"{typical:12.2f}×{median:14.2f}×{statistics.fmean(math.exp(-each) for each in logs):10.1%}{hours:11.2f}"


def report(title: str, scored: Sequence[Scored]) -> None:
    intervals = [(each.interval, each.seconds) for each in scored if each.interval]
    limits = [each.job.time_limit or math.inf for each in scored if each.interval]
    held = statistics.fmean(
        min(interval.low, limit) <= seconds <= interval.high
        for (interval, seconds), limit in zip(intervals, limits, strict=True)
    )
    reach = statistics.median(interval.high / interval.value for interval, _ in intervals)
    print(f"{f'{title} ({len(scored):,})':24}{'mean factor':>13}{'median factor':>15}{'accuracy':>10}{'hours off':>11}")
    print(f"{'  the last two':24}{errors([(each.last_two, each.seconds) for each in scored])}")
    print(f"{'  predictor':24}{errors([(each.predicted, each.seconds) for each in scored])}")
    print(f"  the 90% interval holds {held:.1%}, and its median reach is {reach:.1f}× each way")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--one-app-a-user", action="store_true", help="take all of a user's jobs for one app")
    arguments = parser.parse_args()
    everything = list(play(list(read(arguments.trace, arguments.one_app_a_user))))
    report("all jobs", everything)
    report("completed", [each for each in everything if each.job.state is State.SUCCEEDED])
    report("the later half", everything[len(everything) // 2 :])
