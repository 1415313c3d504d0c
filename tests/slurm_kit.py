"""The simulated Slurm, with the tricks that only stories need."""

from dataclasses import replace
from unittest import mock

from slurm_hetero.model.job import Blocker, State
from slurm_hetero.simulate.slurm import REQUEUE_SECONDS, SimulatedSlurm
from slurm_hetero.simulate.versions import quirks_of

__all__ = ["REQUEUE_SECONDS", "Slurm"]


class Slurm(SimulatedSlurm):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.secretly_full = set()  # by a rule that placement does not know of
        self.reasons_are_stale = False  # as between a task's start and Slurm's next pass
        rooms_for = self._nodes.rooms_for
        self._nodes.rooms_for = lambda record: [name for name in rooms_for(record) if name not in self.secretly_full]

    def act_as(self, version):
        self._records._quirks = self._queue._quirks = quirks_of(version)

    def stop_backfill(self):
        """As when it never gets as far as these jobs."""
        self._queue.backfill_seconds = None

    def make_room(self):
        self.secretly_full = set()
        self._changed(0.1)

    def start_after_next_read_of_jobs(self):
        """So that the nodes, which are read next, show a job that still seemed to wait."""

        def jobs():
            del self.jobs
            shown = self.jobs()
            self.secretly_full = set()
            with mock.patch.object(self, "on_change"):  # or a second poll would follow at once
                self._queue.run_main()
            return shown

        self.jobs = jobs

    def hide_request(self, job, **shown):
        record = self._records.find(job)
        record.job = replace(record.job, **shown)

    def reset_ids(self):
        self._records.last_id = 0

    def jobs(self):
        return list(map(_before_the_pass, super().jobs())) if self.reasons_are_stale else super().jobs()

    def job(self, job_id):
        job = super().job(job_id)
        return _before_the_pass(job) if job and self.reasons_are_stale else job


def _before_the_pass(job):
    return replace(job, state=State.WAITING, blocker=None) if job.blocker is Blocker.THROTTLE else job
