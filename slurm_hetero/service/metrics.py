"""What the service exports to Prometheus. docs/metrics.md describes each."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.fairness import fairness, jain_index
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sample import core_wait_slowdown
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.predict.accuracy import Accuracy
from slurm_hetero.service.view import Snapshot


@dataclass(frozen=True)
class _Live:
    until: float = 0.0
    slowdowns: dict[tuple[str, str], list[float]] = field(default_factory=dict)  # by basis and node
    stale_agents: int = 0


class Metrics(Collector):
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self.decisions = Counter("hetero_decisions", "Placement decisions.", ["outcome", "device"], registry=registry)
        self.decision_seconds = Histogram(
            "hetero_decision_seconds",
            "Time taken by one decision.",
            buckets=(0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5),
            registry=registry,
        )
        self.updates = Counter("hetero_job_updates", "Job updates sent to Slurm.", ["result"], registry=registry)
        self.model_runs = Gauge("hetero_model_runs", "Runs that the predictor is fitted to.", registry=registry)
        self.last_pass = Gauge("hetero_last_pass_timestamp_seconds", "When Slurm last answered.", registry=registry)
        self._errors = Counter("hetero_errors", "Failures, by part of the service.", ["part"], registry=registry)
        self._runs = Counter("hetero_runs", "Runs stored.", ["source"], registry=registry)
        self._finished = Histogram(
            "hetero_job_slowdown_ratio",
            "Slowdown of finished jobs from waiting for cores.",
            ["device"],
            buckets=(1.02, 1.05, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 5),
            registry=registry,
        )
        self._live = _Live()
        self.accuracy: Accuracy | None = None
        registry.register(self)
        ProcessCollector(registry=registry)

    def count_error(self, part: str) -> None:
        self._errors.labels(part).inc()

    def count_finished(self, summary: JobSummary, runs: Sequence[Run]) -> None:
        if summary.slowdown:
            self._finished.labels(kind_of(summary.device)).observe(summary.slowdown)
        for run in runs:
            self._runs.labels(run.source).inc()

    def observe(self, snapshot: Snapshot, cluster: Cluster, fresh_seconds: float) -> None:
        """Call it before any reservation is added to the cluster."""
        slowdowns = {("predicted", host.node.name): [stay.slowdown for stay in host.stays] for host in cluster.hosts}
        for name, sample in snapshot.samples.items():
            alone = 1.0 if len(sample.jobs) == 1 else None
            measured = (core_wait_slowdown(job.readings) or alone for job in sample.jobs.values())
            slowdowns["measured", name] = [slowdown for slowdown in measured if slowdown]
        stale = sum(node.available and name not in snapshot.samples for name, node in snapshot.nodes.items())
        self._live = _Live(
            time.monotonic() + fresh_seconds, {key: each for key, each in slowdowns.items() if each}, stale
        )

    def _accuracy_gauges(self) -> Iterator[Metric]:
        accuracy = self.accuracy
        fallback = accuracy is not None and accuracy.worse_than_nothing
        yield GaugeMetricFamily("hetero_prediction_fallback", "1 while jobs are only spread out.", fallback)
        if accuracy is None:
            return
        errors = GaugeMetricFamily("hetero_prediction_error_ratio", "Mean error on recent jobs.", labels=["model"])
        errors.add_metric(["predictor"], accuracy.error)
        errors.add_metric(["no_slowdown"], accuracy.error_ignoring_neighbours)
        yield errors
        yield GaugeMetricFamily(
            "hetero_prediction_coverage_ratio", "Recent jobs inside their interval.", accuracy.coverage
        )
        yield GaugeMetricFamily("hetero_prediction_checked_jobs", "The recent jobs behind those.", accuracy.jobs)

    def collect(self) -> Iterator[Metric]:
        """Gauges of the present state. When that is unknown, they are absent."""
        yield from self._accuracy_gauges()
        live = self._live
        if time.monotonic() > live.until:
            return
        yield GaugeMetricFamily("hetero_stale_agents", "Usable nodes with no fresh sample.", live.stale_agents)
        for name, text, figure in (
            ("fairness_ratio", "Least slowdown over greatest", fairness),
            ("jain_index", "Jain's index of speeds", jain_index),
            ("worst_slowdown_ratio", "Greatest slowdown", max),
        ):
            overall = GaugeMetricFamily(f"hetero_{name}", f"{text} among running jobs.", labels=["basis"])
            by_node = GaugeMetricFamily(f"hetero_node_{name}", f"{text} among a node's jobs.", labels=["basis", "node"])
            pooled: dict[str, list[float]] = {}
            for (basis, node), slowdowns in live.slowdowns.items():
                by_node.add_metric([basis, node], figure(slowdowns))
                pooled.setdefault(basis, []).extend(slowdowns)
            for basis, slowdowns in pooled.items():
                overall.add_metric([basis], figure(slowdowns))
            yield from (overall, by_node)
