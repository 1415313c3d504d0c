"""The fields of a running job's row that look ahead."""

from typing import Any

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.outlook import Outlook
from slurm_hetero.scheduler.outlook import end_by_history, limit_end
from slurm_hetero.service.overview import Overview


def outlook_fields(job: Job, overview: Overview, now: float) -> dict[str, Any]:
    if job.state is not State.RUNNING or not (job.start and (node := job.home_node)):
        return {}
    outlooks = overview.outlooks_of(job)
    own, limit = outlooks.get(node, Outlook()), limit_end(job, overview.partitions)
    end, done = own.end, own.done
    seen = next((each for each in overview.running.get(node, ()) if each.job.raw_id == job.raw_id), None)
    if seen and not (end or own.stalled):
        end = end_by_history(job, seen.app, seen.device, seen.predicted, overview.knowledge, now)
    if end and done is None:
        done = min(1.0, max(0.0, now - job.start) / max(1.0, end.expected - job.start))
    idle = {outlooks.get(each, Outlook()).gpu_idle for each in job.nodes}
    return {
        "done": done,
        "expected_end": end and round(end.expected),
        "earliest_end": end and round(end.earliest),
        "latest_end": end and round(end.latest),
        "end_basis": end and end.basis,
        "limit_end": limit and round(limit),
        "misses_limit": end.misses(limit) if end else None if limit else False,
        "stalled": own.stalled,
        "gpu_idle": True if True in idle else None if None in idle else False,
    }
