"""From a finished job, marked or not, and its agent's report, to a summary and runs."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from slurm_hetero.model.device import is_cpu
from slurm_hetero.model.failure import Failure, failure_of
from slurm_hetero.model.job import Job, State
from slurm_hetero.model.node import Node
from slurm_hetero.model.run import (
    CORE_WAIT,
    GPU_WORK,
    KERNELS,
    NEAR_LIMIT,
    OUTPUT,
    PROFILING_APP,
    PROGRESS,
    TIMEOUT,
    WALL,
    Allocation,
    JobSummary,
    Run,
    wait_of,
)
from slurm_hetero.model.sample import JobReport
from slurm_hetero.model.signals import sharing_of, whole_slowdown
from slurm_hetero.predict.accuracy import check
from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor

_SHORTEST_SEGMENT_SECONDS = 0.75
_SEGMENTS_PREDICTED = 4


class Finished(NamedTuple):
    """All that is known of a job that has ended, on the node that ran its script."""

    job: Job
    node: Node
    device: str
    app: str | None
    claimed: bool  # the app's name rests on its owner's word alone
    report: JobReport
    neighbours: Mapping[int, str]  # each one's app, by raw id
    on_device: Container[int]  # those of them that shared its device


def summarise(finished: Finished, predictor: Predictor) -> tuple[JobSummary, list[Run]]:
    """The summary holds a check of `predictor`, which has yet to learn from this job."""
    job, node, device, app, claimed, report, neighbours, on_device = finished
    predicted = _predicted_slowdown(finished, predictor)
    summary = JobSummary(
        job=job.raw_id,
        user=job.user,
        start=job.start,
        end=job.end or 0,
        app=app,
        node=node.name,
        device=device,
        succeeded=job.state is State.SUCCEEDED and not report.failure,
        failure=failure_of(job, report),
        crashed=job.crashed,
        shared_its_gpu=not is_cpu(device) and any(key in on_device for key in report.neighbours),
        listed=bool(job.mark and job.mark.devices),
        slowdown=whole_slowdown(report),
        predicted_slowdown=predicted and math.exp(predicted.centre),
        features=report.features | job.request_features,
        seconds=wall_seconds(job, report),
        usage=report.usage,
        node_readings=report.node,
        devices=report.devices,
        allocation=Allocation.of(job, node),
        sharing=sharing_of(report),
        ending=job.ending,
        build=report.build,
        wait_seconds=wait_of(job, job.end or 0),
        seconds_left=report.seconds_left,
        timeline=report.timeline,
    )
    runs = runs_of(job, summary, report, neighbours, claimed, on_device)
    return summary.model_copy(update={"check": predicted and check(predictor, job, runs, predicted)}), runs


def _predicted_slowdown(finished: Finished, predictor: Predictor) -> LogEstimate | None:
    """Over its longest segments."""
    seconds = work = doubt = 0.0
    for segment in sorted(finished.report.segments, key=lambda each: -each.seconds)[:_SEGMENTS_PREDICTED]:
        share, apps = 1 / (len(segment.neighbours) + 1), finished.neighbours
        beside = [Neighbour(apps[key], share, None, key in finished.on_device) for key in segment.neighbours]
        centre, reach = predictor.log_slowdown(finished.app, finished.device, beside, finished.job.user)
        seconds, work = seconds + segment.seconds, work + segment.seconds / math.exp(centre)
        doubt += segment.seconds * reach
    return LogEstimate(math.log(seconds / work), doubt / seconds) if work else None


def wall_seconds(job: Job, report: JobReport) -> float | None:
    seconds = report.seconds or (job.end or 0) - (job.start or job.end or 0)
    sound = job.state is not State.FAILED and not job.restarts and not report.failure
    return seconds if sound and 0 < seconds < NEAR_LIMIT * (job.time_limit or math.inf) else None


def runs_of(
    job: Job,
    summary: JobSummary,
    report: JobReport,
    apps: Mapping[int, str],
    claimed: bool,
    on_device: Container[int] = (),
) -> list[Run]:
    """With no report, the neighbours are unknown, and a time without them would pass for a solo run."""
    app = summary.app
    if app is None or not report.segments:
        return []
    if app.endswith(f"/{PROFILING_APP}"):  # its probes run inside it, and it reports its own runs
        return []
    accelerator = job.request.accelerator
    # A count compares only within its job. Ranks that wait for another node, or for a device, spin and count.
    spins = job.node_count > 1 or (report.counter == GPU_WORK) == (is_cpu(summary.device))
    counted = sum(segment.seconds_per_counted is not None for segment in report.segments)
    counter = report.counter if counted > 1 and not spins else None
    rate, is_whole = OUTPUT if report.printed else PROGRESS, summary.succeeded and not job.restarts

    def company(jobs: tuple[int, ...], source: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those on its device, and those only on its host. Waiting for a core is the host's doing alone."""
        same = [key for key in jobs if is_cpu(summary.device) or (key in on_device and source != CORE_WAIT)]
        return tuple(sorted(apps[key] for key in same)), tuple(sorted(apps[key] for key in jobs if key not in same))

    def run(source: str, beside: tuple[tuple[str, ...], tuple[str, ...]], seconds: float) -> Run:
        is_wall = source in (WALL, TIMEOUT)
        return Run(
            app=app,
            device=summary.device,
            neighbours=beside[0],
            host_neighbours=beside[1],
            seconds=seconds,
            source=source,
            time=summary.end,
            cores=job.request.cores * len(job.nodes),
            gpus=accelerator.count * len(job.nodes) if accelerator and accelerator.name == "gpu" else None,
            job=job.raw_id if source in (rate, counter, KERNELS) else None,
            # Progress, kernels and size are the owner's word, and a claimed name can lump together jobs of any length.
            owner=job.user if source in (rate, KERNELS) or (is_wall and (claimed or job.size)) else None,
            size=job.size if is_wall else None,
            limit=job.time_limit if is_wall and job.mark else None,
        )

    runs = []
    time_beside: dict[tuple[tuple[str, ...], tuple[str, ...]], float] = defaultdict(float)
    for segment in report.segments:
        time_beside[company(segment.neighbours, WALL)] += segment.seconds
        if segment.seconds_per_count:
            runs.append(run(rate, company(segment.neighbours, rate), segment.seconds_per_count))
        if segment.kernel_slowdown:
            runs.append(run(KERNELS, company(segment.neighbours, KERNELS), segment.kernel_slowdown))
        if not is_whole:  # it may have spun in vain, but the steps that it counted were made
            continue
        if counter and segment.seconds_per_counted:
            runs.append(run(counter, company(segment.neighbours, counter), segment.seconds_per_counted))
        if segment.neighbours and segment.slowdown and segment.seconds >= _SHORTEST_SEGMENT_SECONDS:
            runs.append(run(CORE_WAIT, company(segment.neighbours, CORE_WAIT), segment.slowdown))
    longest, held = max(time_beside, key=time_beside.__getitem__), report.seconds or summary.end - (job.start or 0)
    if is_whole and (seconds := wall_seconds(job, report)):
        runs.append(run(WALL, longest, seconds))
    elif summary.failure is Failure.TIME_LIMIT and job.start and held > 0:
        runs.append(run(TIMEOUT, longest, held))
    return runs
