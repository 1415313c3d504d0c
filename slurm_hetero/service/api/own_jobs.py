"""One user's recent jobs: those that Slurm still shows, and those that the store has."""

import math
from collections.abc import Mapping
from typing import Any

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.own import MOST_JOBS_LISTED, JobList, JobQuery, JobRow, JobState
from slurm_hetero.model.run import Allocation, JobSummary, wait_of
from slurm_hetero.model.sample import GPU_ACTIVITY, MEMORY_PEAK, NodeSample, Readings
from slurm_hetero.predict.saving import measured_slowdown_of
from slurm_hetero.predict.shown import Shown
from slurm_hetero.service.api.own_outlook import outlook_fields
from slurm_hetero.service.overview import Overview
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore

_Record = Job | JobSummary


def job_list(user: int, query: JobQuery, overview: Overview, history: History, live: LiveStore, now: float) -> JobList:
    """Those that have ended, run and wait, in that order. The limit keeps those that run first, then the last."""
    stored = history.summaries_of(user, query.limit + 1)
    shown = overview.jobs_of(user)
    has_arrays = query.whole_arrays and (any(map(_array, stored)) or any(map(_array, shown)))
    if len(stored) > query.limit and (has_arrays or query.states or query.since or query.until):
        stored = history.summaries_of(user, MOST_JOBS_LISTED + 1)
    ends = {(each.job, each.end) for each in stored}
    unstored = [job for job in shown if not (job.finished and (job.raw_id, job.end) in ends)]
    records: list[_Record] = [*stored, *unstored]
    jobs = sorted((job for job in records if _matches(job, query)), key=_order)

    def entry(job: _Record) -> object:
        return (query.whole_arrays and _array(job)) or _order(job)

    kept = query.within_limit(jobs, entry, lambda job: _state(job) == "running")[-MOST_JOBS_LISTED:]
    running = {job.home_node for job in kept if isinstance(job, Job) and job.state is State.RUNNING}
    samples = live.samples([node for node in running if node]) if running else {}
    rows = (
        _stored(job, overview.knowledge.shown)
        if isinstance(job, JobSummary)
        else _in_slurm(job, overview, samples, now)
        for job in kept
    )
    return JobList(jobs=tuple(rows), more=len(jobs) > len(kept))


def _order(job: _Record) -> tuple[int, int, int]:
    if isinstance(job, JobSummary):
        return 0, job.end, job.job
    return (0, job.end or 0, job.raw_id) if job.finished else (1 + job.pending, 0, job.raw_id)


def _array(job: _Record) -> int | None:
    if isinstance(job, Job):
        return job.tasks.array if job.tasks else None
    return int(job.id.partition("_")[0]) if job.id and "_" in job.id else None


def _state(job: _Record) -> JobState:
    if isinstance(job, JobSummary) or job.finished:
        return "succeeded" if job.succeeded else "failed"
    return "pending" if job.pending else "running"


def _matches(job: _Record, query: JobQuery) -> bool:
    if isinstance(job, JobSummary):
        first, last = (job.start or job.end) - (job.wait_seconds or 0), float(job.end)
    else:
        first, last = job.submitted or 0, (job.end or 0) if job.finished else math.inf
    is_in_time = last >= (query.since or 0) and first <= (query.until or math.inf)
    return is_in_time and (not query.states or _state(job) in query.states)


def _efficiencies(asked: Allocation, readings: Readings, memory: str) -> dict[str, Any]:
    def share(used: float | None, whole: float | None) -> float | None:
        return used / whole if used is not None and whole else None

    gpus = readings.get("gpus", 1)
    return {
        "cores": asked.cores * asked.nodes,
        "cpu_efficiency": share(readings.get("cpu_cores"), asked.cores),
        "memory_efficiency": share(readings.get(memory), asked.memory_mb and asked.memory_mb << 20),
        "gpu_efficiency": share(readings.get(GPU_ACTIVITY), max(1, asked.gpus / gpus) if gpus else None),
    }


def _stored(job: JobSummary, shown: Shown) -> JobRow:
    return JobRow(
        job=job.id or str(job.job),
        state=_state(job),
        array=_array(job),
        held_out=bool(job.drawn and job.drawn.held_out),
        ending=job.ending,
        failure=job.failure,
        app=job.app and job.app.removeprefix(f"{job.user}/"),
        device=job.device,
        node=job.node,
        start=job.start,
        end=job.end,
        wait_seconds=job.wait_seconds,
        run_seconds=job.seconds or (job.start and job.end - job.start),
        slowdown=measured_slowdown_of(job),
        saved_seconds=job.saved_seconds if job.saved_seconds == 0 or shown.allows_times(job.app, job.user) else None,
        added_wait_seconds=job.harm.wait_seconds if job.harm else None,
        **_efficiencies(job.allocation, job.usage, MEMORY_PEAK) if job.allocation else {},
    )


def _in_slurm(job: Job, overview: Overview, samples: Mapping[str, NodeSample], now: float) -> JobRow:
    node, claimed = job.home_node if job.nodes else None, job.mark.app if job.mark else None
    tasks, reason = job.tasks.count if job.tasks else 1, job.reason if job.pending or job.was_refused else None
    row = JobRow(
        job=job.id,
        state=_state(job),
        ending=job.ending,
        app=claimed,
        array=_array(job),
        tasks=tasks,
        reason=reason,
        held_out=overview.draws.hold_out(job),
    )
    if job.pending:
        app = overview.app_of_waiting(job)
        waiting = {
            "app": app.removeprefix(f"{job.user}/") if app else claimed,
            "wait_seconds": wait_of(job, now),
            "expected_start": job.expected_start(now),
            "barred": bool(job.mark and job.mark.barred),
        }
        return row.model_copy(update=waiting)
    if node is None:  # it never started
        return row.model_copy(update={"end": job.end, "wait_seconds": None if job.was_refused else wait_of(job, now)})
    sampled = samples.get(node, NodeSample()).jobs.get(job.raw_id) if not job.finished else None
    seen = next((each for each in overview.running.get(node, ()) if each.job.raw_id == job.raw_id), None)
    end = job.end if job.finished else None
    return JobRow(
        job=job.id,
        state=row.state,
        array=row.array,
        held_out=row.held_out,
        ending=job.ending,
        app=seen.app.removeprefix(f"{job.user}/") if seen and seen.app else claimed,
        device=seen.device if seen else None,
        node=node,
        start=job.start,
        end=end,
        wait_seconds=wait_of(job, now),
        run_seconds=max(0.0, (end or now) - job.start) if job.start else None,
        slowdown=seen.measured if seen else None,
        **_efficiencies(
            Allocation.of(job, overview.nodes.get(node)), sampled.readings if sampled else {}, "memory_bytes"
        ),
        **outlook_fields(job, overview, now),
    )
