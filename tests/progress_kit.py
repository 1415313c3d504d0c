"""Gives a story's jobs a course of their own, which the real agent's tracker follows."""

from slurm_hetero.agent.tracker import Tracker
from slurm_hetero.model import sample
from slurm_hetero.model.job import State

STEPS, INTERVAL = 1_000_000, 5


class Agents:
    """It samples at every interval, in place of the story's own agents, until `is_alive` is cleared."""

    def __init__(self, story, interval=INTERVAL):
        self.story, self.interval, self.is_alive = story, interval, True
        self.on_nodes = {}  # readings of each node itself
        self._jobs = {}
        self._sample()

    def follow(self, job, done=None, has_total=True, readings=lambda ran: {}):
        """`done` is the share that it has printed, and `readings` any others. Both go by its seconds so far."""
        self._jobs[job] = Tracker(self.story.now), done, has_total, readings, {}
        return job

    def _sample(self):
        story, nodes = self.story, {name: {} for name in self.story.slurm.nodes}
        story.timeline.after(self.interval, self._sample)
        for name, (tracker, done, has_total, others, last) in self._jobs.items():
            if (job := story.job(name)) and job.batch_node and job.state in (State.RUNNING, State.BETWEEN):
                ran = story.now - job.start
                if done and (count := round(STEPS * min(1, done(ran)))) != last.get(sample.PRINTED):
                    last |= {sample.PRINTED: count, sample.PRINTED_TIME: story.now, sample.PRINTED_UNIT: 1}
                    last |= {sample.PRINTED_LEFT: STEPS - count, sample.PRINTED_TOTAL: STEPS} if has_total else {}
                tracker.add(story.now, (), readings := last | others(ran), {})
                nodes[job.batch_node][job.raw_id] = sample.JobSample(readings=readings | tracker.live_readings(0))
        for name, jobs in nodes.items():
            own = sample.NodeSample(readings=self.on_nodes.get(name, {}), jobs=jobs)
            story.store.put_sample(name, own if self.is_alive else None)
