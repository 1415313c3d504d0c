"""The simulated Slurm, with what only stories need: holds, dependencies, requeues, arrays and secrets."""

from dataclasses import replace
from unittest import mock

from slurm_hetero.model.job import ArrayTasks, Blocker, State
from slurm_hetero.simulate.slurm import SimulatedSlurm

REQUEUE_SECONDS = 121


class Slurm(SimulatedSlurm):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.secretly_full = set()  # by a rule that placement does not know of
        self.reasons_are_stale = False  # as between a job's start and Slurm's next pass

    def _rooms_for(self, record):
        return [name for name in super()._rooms_for(record) if name not in self.secretly_full]

    def stop_backfill(self):
        """As when it never gets as far as these jobs."""
        self._backfill_seconds = None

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
                self._run_main()
            return shown

        self.jobs = jobs

    def raise_throttle(self, job_id, most):
        job = self.job(job_id)
        self._show(job.raw_id, tasks=replace(job.tasks, most_running=most))
        self._follow_throttles()

    def jobs(self):
        """squeue shows the throttle only for the tasks that wait together."""
        jobs = super().jobs()
        return [
            replace(job, tasks=replace(job.tasks, most_running=None)) if job.tasks and not job.is_whole_array else job
            for job in jobs
        ]

    def hide_request(self, job, **shown):
        record = self._records[int(job)]
        record.job = replace(record.job, **shown)

    def reset_ids(self):
        self._last_id = 0

    def submit(self, job, script):
        job = super().submit(job, script)
        if job.tasks:
            self._show(job.raw_id, tasks=replace(job.tasks, array=job.raw_id))
        self._follow_dependencies()
        return self.job(job.id)

    def job(self, job_id):
        """For a task that still waits with its array, the record of them all."""
        own = (record.job for record in self._records.values() if record.job.id == job_id)
        return next(own, None) or super().job(job_id.partition("_")[0])

    def update(self, job_id, update):
        job = self.job(job_id)
        if job and job.is_whole_array and job.id != job_id:
            job = self._split(job, int(job_id.partition("_")[2])).job
        refusal = super().update(str(job.raw_id) if job else "0", update)
        if job and job.blocker:
            self._show(job.raw_id, state=State.BLOCKED)
        self._follow_throttles()
        return refusal

    def allowed_nodes(self, job_id):
        return super().allowed_nodes(str(self.job(job_id).raw_id))

    def end(self, job_id, *how):
        super().end(job_id, *how)
        self._follow_dependencies()
        self._follow_throttles()

    def hold(self, job_id):
        self._show(self.job(job_id).raw_id, state=State.BLOCKED, blocker=Blocker.HOLD)

    def release(self, job_id):
        self._show(self.job(job_id).raw_id, state=State.WAITING, blocker=None)
        self._follow_dependencies()
        self._changed(0.1)

    def requeue(self, job_id):
        """For one that has just ended. It keeps its exclusion."""
        job, now = self.job(job_id), int(self._timeline.now)
        self._ended.remove(job.raw_id)
        excluded = job.mark.excluded_before if job.mark and job.mark.to else self._records[job.raw_id].excluded
        anew = {"start": None, "end": None, "nodes": (), "batch_node": None, "excluded": excluded, "submitted": now}
        self._show(job.raw_id, state=State.WAITING, restarts=job.restarts + 1, eligible=now + REQUEUE_SECONDS, **anew)
        self._enqueue(job)
        self._timeline.after(REQUEUE_SECONDS, lambda: self._changed(0.1))

    def _show(self, raw_id, **fields):
        record = self._records[raw_id]
        record.job = replace(record.job, **fields)

    def _enqueue(self, job):
        self._queues[job.partitions] = sorted([*self._queues.get(job.partitions, ()), job.raw_id])

    def _follow_dependencies(self):
        jobs = [record.job for record in self._records.values()]
        for job in (job for job in jobs if job.depends_on and job.pending and job.blocker is not Blocker.HOLD):
            if any(each.submission in job.depends_on and not each.finished for each in jobs):
                self._show(job.raw_id, state=State.BLOCKED, blocker=Blocker.DEPENDENCY)
            else:
                self._show(job.raw_id, state=State.WAITING, blocker=None, depends_on=())

    def _follow_throttles(self):
        for job in (record.job for record in self._records.values()):
            if job.tasks and not job.is_whole_array and job.pending and job.blocker in (None, Blocker.THROTTLE):
                if self._is_throttled(job) and not self.reasons_are_stale:
                    self._show(job.raw_id, state=State.BLOCKED, blocker=Blocker.THROTTLE)
                elif job.blocker:
                    self._show(job.raw_id, state=State.WAITING, blocker=None)

    def _eligible(self, closed):
        """An array's tasks go in the order of their indexes."""

        def turn(record):
            return record.job.submission, record.job.tasks.indexes[0][0] if record.job.tasks else 0

        for record in sorted(super()._eligible(set()), key=turn):
            if record.job.partitions not in closed and not self._is_throttled(record.job):
                yield record

    def _is_throttled(self, job):
        running = (each.job for each in self._records.values() if each.job.state is State.RUNNING)
        most = job.tasks and job.tasks.most_running
        return most and sum(each.submission == job.submission for each in running) >= most

    def _start(self, record, nodes):
        if record.job.is_whole_array:
            record = self._split(record.job, record.job.tasks.indexes[0][0])
            self._changed(0.01)
        super()._start(record, nodes)
        self._follow_throttles()

    def _split(self, array, index):
        """The last task keeps the array's record, and is shown as a job of its own once the others have left."""
        record, tasks = self._records[array.raw_id], array.tasks
        task = replace(array, id=f"{array.id}_{index}", tasks=replace(tasks, indexes=(range(index, index + 1),)))
        rest = tuple(range(each, each + 1) for span in tasks.indexes for each in span if each != index)
        if not rest:
            record.job = task
            return record
        name = f"{array.id}_{rest[0][0]}" if len(rest) == 1 else array.id
        self._show(array.raw_id, id=name, tasks=ArrayTasks(tasks.array, rest, tasks.most_running))
        self._last_id += 1
        own = self._records[self._last_id] = replace(record, job=replace(task, raw_id=self._last_id))
        self._enqueue(own.job)
        if task.eligible > self._timeline.now:
            self._timeline.at(task.eligible, lambda: self._changed(0.1))
        return own
