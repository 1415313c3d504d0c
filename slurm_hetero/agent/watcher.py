"""Follows the node's jobs from start to end, and turns the sources' readings into samples and reports."""

import time
from collections import deque
from collections.abc import Collection

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.agent.discovery import Discovery
from slurm_hetero.agent.events import Received
from slurm_hetero.agent.failures import Failures, Verdict
from slurm_hetero.agent.gpu_order import GpuOrder
from slurm_hetero.agent.job_files import JobFiles
from slurm_hetero.agent.lingering import Lingering
from slurm_hetero.agent.models import cpu_model, instruction_sets
from slurm_hetero.agent.registry import open_sources
from slurm_hetero.agent.sources import Measured
from slurm_hetero.agent.subprocess_probes import Idle
from slurm_hetero.agent.tracker import Tracker
from slurm_hetero.model.sample import JobReport, JobSample, NodeSample, rounded

_SHORTEST_GAP_SECONDS = 0.25
_REST_PER_SECOND_OF_SAMPLE = 50  # so that a stream of short jobs does not keep the agent sampling
_MOST_UNSENT_REPORTS = 1000


def clock() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Watcher:
    def __init__(self, config: AgentConfig, passive: bool = False) -> None:
        self._discovery, self._idle = (
            Discovery(config.slurmd_spool_dir),
            Idle(float("inf") if passive else config.idle_seconds),
        )
        self.job_files = JobFiles(config.socket)
        self.readers = open_sources(config, self._idle, self.job_files, passive)
        self.reports: deque[tuple[int, JobReport]] = deque(maxlen=_MOST_UNSENT_REPORTS)
        self._failures = Failures("output" not in config.disabled_sources, config.read_all_output)
        self._unclassed: list[tuple[int, JobReport, Verdict]] = []
        self.lingering = Lingering()
        self._trackers: dict[int, Tracker] = {}
        self._latest, self._gpu_order = Measured(), GpuOrder(config.node, config.slurm_conf)
        self._cpu_model, self._gpu_model = config.cpu_model or cpu_model(), config.gpu_model
        self._instructions = instruction_sets()
        self.cores: dict[int, frozenset[int]] = {}  # that each job may use
        self._rests_until = float("-inf")

    def take(self, received: Received) -> None:
        event, pid = received.event, received.pid
        if event.event == "start":
            self._idle.end()
            if not self._discovery.add_step(pid, event.job):
                return
            if event.job not in self._trackers:
                self._close_segments(except_for=event.job)
                self._trackers[event.job] = Tracker(clock())
            self._failures.note_start(received)
            self._trackers[event.job].note_start(event.time)
            self._trackers[event.job].app = event.app or self._trackers[event.job].app
            return
        worked = self._discovery.end_step(pid)
        if not (worked and event.job in self._trackers):
            return
        self._failures.note_end(received)
        if received.plugin:
            own, verdict = self._trackers[event.job], self._failures.so_far(event.job, clock())
            self.lingering.add(event.job, received.plugin, verdict, JobSample(app=own.app, command=own.command))
        if not self._discovery.has_steps(event.job):
            self._close_segments(except_for=event.job)
            self._finish(event.job, ended=event.time)

    @property
    def jobs(self) -> Collection[int]:
        return self._trackers.keys()

    @property
    def is_classing(self) -> bool:
        """Whether anything waits for the end of a job's output to be read."""
        return bool(self._unclassed) or self.lingering.awaits_verdict

    def collect_reports(self) -> None:
        now, waiting, self._unclassed = clock(), self._unclassed, []
        for job, report, verdict in waiting:
            if verdict.is_in(now):
                self.reports.append((job, report.model_copy(update={"failure": verdict.failure})))
            else:
                self._unclassed.append((job, report, verdict))

    def measure(self, in_flux: int | None = None) -> None:
        started = time.process_time()
        jobs, now = [job for job in self._discovery.jobs() if job.id != in_flux], clock()
        self._idle.observe(self._discovery.is_allocated or in_flux is not None, now)
        self.job_files.follow(jobs)
        self._latest = self.readers.read(jobs, now)
        self._count(self._latest)
        self.cores = {job.id: job.cores for job in jobs}
        present = set(self.cores)
        for job in self._trackers.keys() - present - {in_flux}:
            self._finish(job)
        for job in present:
            tracker = self._trackers.get(job) or self._trackers.setdefault(job, Tracker(now))
            tracker.app = tracker.app or self._latest.claims.get(job)
            if job in self._latest.commands:
                tracker.command, tracker.command_seconds = self._latest.commands[job]
                tracker.build = self._latest.builds.get(job)
        self._failures.follow(present, self._latest, now)
        rest = _REST_PER_SECOND_OF_SAMPLE * (time.process_time() - started)
        self._rests_until = clock() + max(_SHORTEST_GAP_SECONDS, rest)

    def sample(self, policy_error: str | None = None, clock_offset: float | None = None) -> NodeSample:
        latest, booted = self._latest, time.time() - clock()
        jobs = {
            job: JobSample(
                app=own.app,
                command=own.command,
                failure=self._failures.of_running(job),
                readings=rounded(latest.jobs.get(job, {}) | own.live_readings(booted)),
            )
            for job, own in self._trackers.items()
        }
        return NodeSample(
            readings=rounded(latest.node),
            jobs=jobs | self.lingering.samples(),
            gpus=tuple(map(rounded, self._gpu_order.of(latest.gpus, clock()))),
            cpu_model=self._cpu_model,
            instructions=self._instructions,
            gpu_models=(self._gpu_model,) if self._gpu_model else self._gpu_order.of_models(latest.gpu_models),
            devices=tuple(latest.devices),
            sources={name: status.state for name, status in self.readers.statuses.items()},
            policy_error=policy_error,
            clock_offset=clock_offset,
        )

    def stop(self) -> None:
        self._idle.end()

    def _close_segments(self, except_for: int) -> None:
        """Neighbours are about to change, so count the time up to now against the old ones."""
        if clock() >= self._rests_until:
            self.measure(in_flux=except_for)
        else:
            self._count(Measured())

    def _count(self, measured: Measured) -> None:
        now, everyone = clock(), tuple(sorted(self._trackers))
        for index, job in enumerate(everyone):
            neighbours = everyone[:index] + everyone[index + 1 :]
            self._trackers[job].add(now, neighbours, measured.jobs.get(job, {}), measured.node)

    def _finish(self, job: int, ended: float | None = None) -> None:
        report = self._trackers.pop(job).report(ended, self._latest.node, self._latest.devices)
        self._unclassed.append((job, report, self._failures.finish(job, clock())))
