"""The gauges of the cluster's present state. docs/metrics.md describes each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from slurm_hetero.model.fairness import fairness, jain_index
from slurm_hetero.model.signals import node_pressure
from slurm_hetero.service.overview import BASES, Overview

_FIGURES = (
    ("fairness_ratio", "Least slowdown over greatest", fairness),
    ("jain_index", "Jain's index of speeds", jain_index),
    ("worst_slowdown_ratio", "Greatest slowdown", max),
)


def gauge(name: str, text: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"hetero_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def fairness_gauges(overview: Overview) -> Iterator[Metric]:
    overall: dict[tuple[str, ...], list[float]] = defaultdict(list)
    by_node: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for node, running in overview.running.items():
        for basis in BASES:
            for slowdown in filter(None, (getattr(each, basis) for each in running)):
                overall[basis,].append(slowdown)
                by_node[basis, node].append(slowdown)
    for name, text, figure in _FIGURES:
        yield gauge(name, f"{text} among running jobs.", ["basis"], {k: figure(v) for k, v in overall.items()})
        yield gauge(
            f"node_{name}",
            f"{text} among a node's jobs.",
            ["basis", "node"],
            {k: figure(v) for k, v in by_node.items()},
        )


def agent_gauges(overview: Overview) -> Iterator[Metric]:
    samples = overview.samples
    stale = sum(node.available and name not in samples for name, node in overview.nodes.items())
    yield GaugeMetricFamily("hetero_stale_agents", "Usable nodes with no fresh sample.", stale)
    states = [(node, source, state) for node, sample in samples.items() for source, state in sample.sources.items()]
    yield gauge(
        "source_nodes",
        "Nodes on which a source is in this state.",
        ["source", "state"],
        Counter(each[1:] for each in states),
    )
    yield gauge(
        "node_source_fault",
        "1 for a source that has failed or hangs.",
        ["node", "source", "state"],
        {each: 1 for each in states if each[2] in ("failed", "hung")},
    )
    invalid: dict[tuple[str, ...], float] = {(node,): 1 for node, sample in samples.items() if sample.policy_error}
    yield GaugeMetricFamily("hetero_policy_errors", "Nodes whose agent's file is invalid.", len(invalid))
    yield gauge("node_policy_error", "1 while the node keeps its last good policy.", ["node"], invalid)
    yield gauge("nodes", "Nodes in each mode.", ["mode"], Counter((mode,) for mode in overview.modes.values()))
    yield gauge(
        "node_pressure_ratio",
        "How full a resource of the node is.",
        ["node", "resource"],
        {
            (node, resource): share
            for node, sample in samples.items()
            for resource, share in node_pressure(sample).items()
        },
    )
