"""Checks by watching. Only Slurm knows whether a job fits, so one that has room and does not start is put back."""

from collections.abc import Container

from slurm_hetero.model.job import Job
from slurm_hetero.scheduler.view import View

_USUAL_POLL_SECONDS = 4.0


class Stalls:
    def __init__(self, view: View) -> None:
        self._view = view
        self._since: dict[str, tuple[float, int]] = {}  # and how many tasks it then had left
        self._by_backfill: set[str] = set()  # those that the main scheduler has not always got to

    def __contains__(self, job: str) -> bool:
        return job in self._since

    def note_room(self, job: Job, now: float, by_backfill: bool) -> None:
        """It has room where it is steered to."""
        tasks = job.tasks.count if job.tasks else 1
        if job.id not in self._since or self._since[job.id][1] != tasks:
            self._since[job.id] = now, tasks
        if by_backfill:
            self._by_backfill.add(job.id)

    def seconds_stalled(self, job: Job) -> float | None:
        """None until a poll has shown it waiting after two of the passes that could have started it."""
        view = self._view
        waited = view.polled - max(self._since[job.id][0], job.eligible or 0)
        passes = view.pace.backfill if job.id in self._by_backfill else view.pace.main
        # It may take another poll to get a job that waits out of its way.
        return waited if waited > passes + min(view.period, _USUAL_POLL_SECONDS) else None

    def keep_only(self, jobs: Container[str]) -> None:
        self._since = {job: each for job, each in self._since.items() if job in jobs}
        self._by_backfill &= self._since.keys()
