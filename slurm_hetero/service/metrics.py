"""What the service exports to Prometheus. docs/reference/metrics.md lists each."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.ending import REQUEUED
from slurm_hetero.model.failure import CANNOT_RUN, Failure
from slurm_hetero.model.outlook import Channel, Trouble
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.predict.comparison import Comparison
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.service.gauges import (
    agent_gauges,
    device_gauges,
    fairness_gauges,
    gauge,
    holdout_gauges,
    trouble_gauges,
)
from slurm_hetero.service.overview import Overview
from slurm_hetero.store.pruning import StoreSize

# These tell only of slurm-hetero itself, or are counts such as sdiag gives to all. PrivateData hides any other.
_OPEN = (
    "decision_seconds errors fail_opens job_updates last_pass_timestamp_seconds leader loop_lag_seconds model_runs "
    "policy_errors prediction_fallback running_jobs stale_agents store_bytes store_limit_bytes switched_off"
)
_OPEN_NAMES = frozenset(f"hetero_{name}" for name in _OPEN.split())


def _kind_and_model(device: str) -> tuple[str, str]:
    kind, _, model = device.partition(":")
    return kind, model


class Scrape(Collector):
    """The metrics that one caller gets."""

    def __init__(self, registry: CollectorRegistry, sees_all: bool) -> None:
        self._registry, self._sees_all = registry, sees_all

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("hetero_metrics_withheld", "1 if PrivateData hides most of these.", not self._sees_all)
        for family in self._registry.collect():
            if self._sees_all or family.name in _OPEN_NAMES or family.name.startswith("process_"):
                yield family


class Metrics(Collector):
    def __init__(self, leads: Callable[[], bool], seconds_since_turn: Callable[[], float]) -> None:
        self._leads, self._seconds_since_turn, self.is_off = leads, seconds_since_turn, False
        registry = self.registry = CollectorRegistry()
        self.decisions = Counter(
            "hetero_decisions", "Placement decisions.", ["outcome", "device", "model"], registry=registry
        )
        self.decision_seconds = Histogram(
            "hetero_decision_seconds",
            "Time taken by one decision.",
            buckets=(0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5),
            registry=registry,
        )
        self.updates = Counter("hetero_job_updates", "Job updates sent to Slurm.", ["result"], registry=registry)
        self.last_pass = Gauge("hetero_last_pass_timestamp_seconds", "When Slurm last answered.", registry=registry)
        self._errors = Counter("hetero_errors", "Failures, by part of the service.", ["part"], registry=registry)
        self._runs = Counter("hetero_runs", "Runs stored.", ["source"], registry=registry)
        self._finished = Histogram(
            "hetero_job_slowdown_ratio",
            "Measured slowdown of finished jobs.",
            ["device", "model"],
            buckets=(1.02, 1.05, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 5),
            registry=registry,
        )
        self.fail_opens = Counter(
            "hetero_fail_opens", "Marked jobs that went undecided.", ["reason"], registry=registry
        )
        self.added_wait = Histogram(
            "hetero_added_wait_seconds",
            "The wait that was added to a job that has started.",
            ["cause"],
            buckets=(0, 1, 2, 5, 10, 30, 120, 600, 1800, 3600),
            registry=registry,
        )
        self.put_backs = Counter("hetero_put_back_jobs", "Steered to start, and did not.", registry=registry)
        self._rescues = Counter("hetero_rescues", "Jobs requeued for another device.", ["failure"], registry=registry)
        self.idle_room = Counter(
            "hetero_idle_room_core_seconds", "Free for a job that was made to wait.", registry=registry
        )
        self.notices = Counter(
            "hetero_notices", "To the owners of jobs in trouble.", ["trouble", "channel", "result"], registry=registry
        )
        for labels in itertools.product(Trouble, get_args(Channel), ("sent", "failed")):
            self.notices.labels(*labels)
        # A rate misses a counter's first rise, unless it has been seen at zero.
        for family, values in (
            (self.fail_opens, ("gate_lapsed", "no_state", "refused", "fault")),
            (self.added_wait, ("gate", "slot", "stall")),
            (self._rescues, (*CANNOT_RUN, Failure.TIME_LIMIT)),
            (self.updates, ("applied", "refused")),
            (self._errors, ("pass", "job", "look", "samples", "history", "learning")),
        ):
            for value in values:
                family.labels(value)
        self.overview: Overview | None = None
        self.knowledge = Knowledge()
        self.comparison: Comparison | None = None
        self.store: StoreSize | None = None
        registry.register(self)
        ProcessCollector(registry=registry)

    def count_error(self, part: str) -> None:
        self._errors.labels(part).inc()

    def time_decision(self) -> Callable[[], None]:
        started = time.perf_counter()
        return lambda: self.decision_seconds.observe(time.perf_counter() - started)

    def count_decision(self, decision: Decision) -> None:
        chosen = decision.chosen if decision.outcome != "left" else None
        self.decisions.labels(decision.outcome, *_kind_and_model(chosen.device if chosen else "")).inc()

    def count_finished(self, summary: JobSummary, runs: Sequence[Run]) -> None:
        if summary.slowdown:
            self._finished.labels(*_kind_and_model(summary.device)).observe(summary.slowdown)
        if summary.ending and summary.ending.state == REQUEUED:
            self._rescues.labels(summary.failure).inc()
        for run in runs:
            self._runs.labels(run.source).inc()

    def _accuracy_gauges(self) -> Iterator[Metric]:
        accuracy = self.knowledge.accuracy
        fallback = accuracy is not None and accuracy.worse_than_nothing
        yield GaugeMetricFamily("hetero_prediction_fallback", "1 while neighbours count only by their size.", fallback)
        if accuracy is None:
            return
        errors = GaugeMetricFamily("hetero_prediction_error_ratio", "Mean error on recent jobs.", labels=["model"])
        errors.add_metric(["predictor"], accuracy.error)
        errors.add_metric(["no_slowdown"], accuracy.error_ignoring_neighbours)
        yield errors
        yield GaugeMetricFamily(
            "hetero_prediction_coverage_ratio", "Recent jobs inside their 90% interval.", accuracy.coverage
        )
        yield GaugeMetricFamily("hetero_prediction_checked_jobs", "The recent jobs behind those.", accuracy.jobs)

    def collect(self) -> Iterator[Metric]:
        """Gauges of the present state. When that is unknown, they are absent."""
        yield GaugeMetricFamily("hetero_leader", "1 on the replica that places jobs.", self._leads())
        yield GaugeMetricFamily("hetero_switched_off", "1 while placement is switched off.", self.is_off)
        yield GaugeMetricFamily("hetero_loop_lag_seconds", "Since the loop last turned.", self._seconds_since_turn())
        yield GaugeMetricFamily("hetero_model_runs", "Runs that the predictor is fitted to.", self.knowledge.runs)
        yield from self._accuracy_gauges()
        if self.comparison:
            yield from holdout_gauges(self.comparison)
        if store := self.store:
            sizes: dict[tuple[str, ...], float] = {(stream,): size for stream, size in store.by_stream.items()}
            yield gauge("store_bytes", "The service's records in Redis.", ["kind"], sizes)
            yield GaugeMetricFamily("hetero_store_limit_bytes", "The most that those may take.", store.limit)
        if (overview := self.overview) and overview.is_fresh:
            share = overview.draws.holdout.share
            yield GaugeMetricFamily("hetero_holdout_share_ratio", "Of new marked jobs, left to Slurm.", share)
            for gauges in (fairness_gauges, device_gauges, trouble_gauges, agent_gauges):
                yield from gauges(overview)
