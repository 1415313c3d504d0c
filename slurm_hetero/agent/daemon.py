"""The agent's loop: sample at each interval and whenever a job comes or goes, and publish."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.agent.discovery import Discovery
from slurm_hetero.agent.events import EventSocket, StepEvent
from slurm_hetero.agent.sources import LocalJob, Measured, Source
from slurm_hetero.agent.sources.host import Host
from slurm_hetero.agent.sources.nvml import Nvml
from slurm_hetero.agent.sources.pressure import Pressure
from slurm_hetero.agent.sources.processes import Processes
from slurm_hetero.agent.sources.progress import Progress
from slurm_hetero.agent.sources.rapl import Rapl
from slurm_hetero.agent.tracker import Tracker
from slurm_hetero.config import ConfigError, load_config
from slurm_hetero.model.sample import JobReport, JobSample, NodeSample
from slurm_hetero.outage import Outage
from slurm_hetero.store.connection import Connection, StoreError
from slurm_hetero.store.live import LiveStore

log = logging.getLogger(__name__)
_FRESH_INTERVALS = 3
_SHORTEST_GAP_SECONDS = 0.25
_MOST_UNSENT_REPORTS = 1000


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Agent:
    def __init__(self, config_path: Path) -> None:
        self._config_path = config_path
        self._config = load_config(config_path, AgentConfig)
        self._policy = self._config.policy
        self._store = LiveStore(Connection(self._config.redis_url))
        self._discovery = Discovery(self._config.slurmd_spool_dir)
        self._sources: Sequence[Source] = (
            Host(),
            Processes(),
            Pressure(),
            Progress(self._config.socket),
            Rapl(),
            Nvml(),
        )
        self._trackers: dict[int, Tracker] = {}
        self._unsent: deque[tuple[int, JobReport]] = deque(maxlen=_MOST_UNSENT_REPORTS)
        self._latest = Measured()
        self._sampled = float("-inf")
        self._outage = Outage(log)

    def run(self) -> None:
        events = EventSocket(self._config.socket)
        log.info("watching node %s", self._config.node)
        due = _clock()
        while True:
            if received := events.receive(due - _clock()):
                self._take(*received)
            if _clock() >= due:
                due = _clock() + self._config.interval_seconds
                self._reload_policy()
                self._sample()
                self._publish()

    def _take(self, event: StepEvent, pid: int) -> None:
        if event.event == "start":
            self._discovery.add_step(pid, event.job)
            if event.job not in self._trackers:
                self._close_stretches(except_for=event.job)
                self._trackers[event.job] = Tracker(_clock())
            self._trackers[event.job].note_start(event.time)
            self._trackers[event.job].app = event.app or self._trackers[event.job].app
            return
        self._discovery.end_step(pid)
        if event.job in self._trackers and not self._discovery.has_steps(event.job):
            self._close_stretches(except_for=event.job)
            self._finish(event.job, ended=event.time)
            self._publish()

    def _close_stretches(self, except_for: int) -> None:
        """Neighbours are about to change, so count the time up to now against the old ones."""
        if _clock() - self._sampled >= _SHORTEST_GAP_SECONDS:
            self._sample(in_flux=except_for)
        else:
            self._count(Measured())

    def _sample(self, in_flux: int | None = None) -> None:
        jobs = [job for job in self._discovery.jobs() if job.id != in_flux]
        self._sampled = now = _clock()
        self._latest = self._read(jobs, now)
        self._count(self._latest)
        present = {job.id for job in jobs}
        for job in self._trackers.keys() - present - {in_flux}:
            self._finish(job)
        for job in present - self._trackers.keys():
            self._trackers[job] = Tracker(now)

    def _read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        merged = Measured(jobs={job.id: {} for job in jobs})
        for source in self._sources:
            with self._outage.of(type(source).__name__, Exception):
                measured = source.read(jobs, now)
                merged.node |= measured.node
                merged.gpus += measured.gpus
                for job, readings in measured.jobs.items():
                    merged.jobs[job] |= readings
        return merged

    def _count(self, measured: Measured) -> None:
        now = _clock()
        for job, tracker in self._trackers.items():
            neighbours = tuple(sorted(self._trackers.keys() - {job}))
            tracker.add(now, neighbours, measured.jobs.get(job, {}), measured.node)

    def _finish(self, job: int, ended: float | None = None) -> None:
        self._unsent.append((job, self._trackers.pop(job).report(ended)))

    def _publish(self) -> None:
        config = self._config
        jobs = {
            job: JobSample(app=tracker.app, readings=self._latest.jobs.get(job, {}))
            for job, tracker in self._trackers.items()
        }
        with self._outage.of("publishing", StoreError):
            while self._unsent:
                self._store.put_report(config.node, *self._unsent[0])
                self._unsent.popleft()
            sample = NodeSample(readings=self._latest.node, jobs=jobs, gpus=tuple(self._latest.gpus))
            self._store.publish(config.node, sample, self._policy, _FRESH_INTERVALS * config.interval_seconds)

    def _reload_policy(self) -> None:
        with self._outage.of("reading the config; the last good policy stays", ConfigError):
            policy = load_config(self._config_path, AgentConfig).policy
            if policy != self._policy:
                log.info("new policy: %s", policy.model_dump(exclude_none=True))
            self._policy = policy
