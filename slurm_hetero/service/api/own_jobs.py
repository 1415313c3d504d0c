"""One user's recent jobs: those that Slurm still shows, and those that the store has."""

import heapq
import time

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.own import JobList, JobRow
from slurm_hetero.model.run import JobSummary, wait_of
from slurm_hetero.predict.shown import Shown
from slurm_hetero.service.api.own_outlook import outlook_fields
from slurm_hetero.service.overview import Overview
from slurm_hetero.store.history import History

_MOST_UNMEASURED = 0.1  # of a job's time, for its slowdown to be shown


def job_list(user: int, limit: int, overview: Overview, history: History, shown: Shown) -> JobList:
    """The newest `limit`, oldest first. Jobs that wait count as newer than those that run, and those than the rest."""
    now, stored = time.time(), history.summaries_of(user, limit + 1)
    ends = {(each.job, each.end) for each in stored}
    unstored = [job for job in overview.jobs_of(user) if not (job.finished and (job.raw_id, job.end) in ends)]

    def order(job: Job | JobSummary) -> tuple[int, int, int]:
        if isinstance(job, JobSummary):
            return 0, job.end, job.job
        return (0, job.end or 0, job.raw_id) if job.finished else (1 + job.pending, 0, job.raw_id)

    jobs: list[Job | JobSummary] = [*stored, *unstored]
    rows = [
        _stored(job, shown) if isinstance(job, JobSummary) else _in_slurm(job, overview, now)
        for job in reversed(heapq.nlargest(limit, jobs, key=order))
    ]
    return JobList(jobs=tuple(rows), more=len(jobs) > limit)


def _stored(job: JobSummary, shown: Shown) -> JobRow:
    sharing = job.sharing
    # Only its owner sees this, so their own count of progress may speak, as it does in `diagnose`.
    is_measured = sharing and sharing.beside - sharing.known < _MOST_UNMEASURED and sharing.lost < 1
    return JobRow(
        job=job.id or str(job.job),
        state="succeeded" if job.succeeded else "failed",
        ending=job.ending,
        failure=job.failure,
        app=job.app and job.app.removeprefix(f"{job.user}/"),
        device=job.device,
        node=job.node,
        start=job.start,
        end=job.end,
        wait_seconds=job.wait_seconds,
        run_seconds=job.seconds or (job.start and job.end - job.start),
        slowdown=1 / (1 - sharing.lost) if sharing and is_measured else None,
        saved_seconds=job.saved_seconds if job.saved_seconds == 0 or shown.allows_times(job.app, job.user) else None,
        added_wait_seconds=job.harm.wait_seconds if job.harm else None,
    )


def _in_slurm(job: Job, overview: Overview, now: float) -> JobRow:
    node = job.batch_node if job.batch_node in job.nodes else next(iter(job.nodes), None)
    claimed = job.mark.app if job.mark else None
    if job.pending:
        return JobRow(job=job.id, state="pending", app=claimed, wait_seconds=wait_of(job, now))
    seen = next((each for each in overview.running.get(node or "", ()) if each.job.raw_id == job.raw_id), None)
    end = job.end if job.finished else None
    return JobRow(
        job=job.id,
        state="succeeded" if job.state is State.SUCCEEDED else "failed" if job.finished else "running",
        ending=job.ending,
        app=seen.app.removeprefix(f"{job.user}/") if seen and seen.app else claimed,
        device=seen.device if seen else None,
        node=node,
        start=job.start if node else None,
        end=end,
        wait_seconds=wait_of(job, now),
        run_seconds=max(0.0, (end or now) - job.start) if node and job.start else None,
        slowdown=seen.measured if seen else None,
        **outlook_fields(job, overview, now),
    )
