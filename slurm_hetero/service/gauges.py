"""The gauges of the cluster's present state. docs/reference/metrics.md lists each."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from slurm_hetero.model.fairness import fairness, jain_index
from slurm_hetero.model.hardware import devices_on
from slurm_hetero.model.outlook import Trouble
from slurm_hetero.model.text import printable
from slurm_hetero.predict.comparison import MEASURES, Comparison
from slurm_hetero.service.overview import BASES, Overview

_FIGURES: tuple[tuple[str, str, Callable[[Sequence[float]], float]], ...] = (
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
    groups: dict[str, dict[tuple[str, ...], list[float]]] = {
        scope: defaultdict(list) for scope in ("", "node", "account")
    }
    for node, running in overview.running.items():
        for each, basis in itertools.product(running, BASES):
            if slowdown := getattr(each, basis):
                groups[""][basis,].append(slowdown)
                groups["node"][basis, node].append(slowdown)
                groups["account"][basis, printable(each.job.account or "none")].append(slowdown)
    for (name, text, figure), (scope, slowdowns) in itertools.product(_FIGURES, groups.items()):
        among = f"the running jobs of one {scope}" if scope else "running jobs"
        values = {key: figure(own) for key, own in slowdowns.items()}
        yield gauge(
            f"{scope}_{name}".lstrip("_"), f"{text} among {among}.", ["basis", scope][: 1 + bool(scope)], values
        )
    speeds = {key: sum(1 / each for each in own) for key, own in groups["node"].items()}
    yield gauge("node_weighted_speedup_ratio", "The sum of a node's jobs' speeds.", ["basis", "node"], speeds)
    means: dict[tuple[str, ...], float] = {
        (basis,): statistics.fmean(speed for key, speed in speeds.items() if key[0] == basis) for (basis,) in groups[""]
    }
    yield gauge("weighted_speedup_ratio", "The mean of that over the nodes in use.", ["basis"], means)


def device_gauges(overview: Overview) -> Iterator[Metric]:
    jobs = Counter({each.job.raw_id: each.device for running in overview.running.values() for each in running}.values())
    yield GaugeMetricFamily("hetero_running_jobs", "Jobs that run now.", jobs.total())
    yield GaugeMetricFamily(
        "hetero_cores",
        "Of the usable nodes.",
        sum(each.total.cores for each in overview.nodes.values() if each.available),
    )
    nodes = Counter[tuple[str, ...]]((device,) for node in overview.nodes.values() for device in devices_on(node))
    yield gauge("device_nodes", "Nodes that have a device.", ["device"], nodes)
    shares: dict[tuple[str, ...], float] = {(device,): count / jobs.total() for device, count in jobs.items()}
    yield gauge("device_share_ratio", "The share of running jobs on a device.", ["device"], shares)


def trouble_gauges(overview: Overview) -> Iterator[Metric]:
    """A count is absent while no job could be judged for it."""
    jobs, idle = defaultdict[Trouble, set[int]](set), defaultdict[tuple[str, ...], float](float)
    for node, job, own in overview.all_outlooks():
        known = own.end, own.stalled, own.idle_gpus
        for trouble in (trouble for trouble, sign in zip(Trouble, known, strict=True) if sign is not None):
            jobs[trouble].update([job.raw_id] if trouble in own.troubles else [])
        if own.idle_gpus is not None:
            holds_whole_gpus = job.request.accelerator and job.request.accelerator.name == "gpu"
            idle[node,] += own.idle_gpus if own.gpu_idle and holds_whole_gpus else 0
    counts: dict[tuple[str, ...], float] = {(trouble,): len(own) for trouble, own in jobs.items()}
    yield gauge(
        "troubled_jobs", "Running jobs that will miss their limit, have stalled or idle a GPU.", ["trouble"], counts
    )
    yield gauge("node_idle_gpus", "GPUs that jobs hold and do not use.", ["node"], idle)


def holdout_gauges(found: Comparison) -> Iterator[Metric]:
    sizes: dict[tuple[str, ...], float] = {("placed",): found.placed, ("held_out",): found.held_out}
    yield gauge("holdout_submissions", "Those that have ended, in each group of the comparison.", ["group"], sizes)
    changes: dict[tuple[str, ...], float] = {
        (measure, bound): value
        for measure, effect in found.effects.items()
        for bound, value in effect._asdict().items()
    }
    yield gauge(
        "holdout_change_ratio", "Placed jobs against held-out ones, with its interval.", ["measure", "bound"], changes
    )
    verdicts: dict[tuple[str, ...], float] = {(measure,): found.verdict(measure) for measure in MEASURES}
    yield gauge(
        "holdout_verdict", "1 if placed jobs do better, -1 if worse, 0 if not yet clear.", ["measure"], verdicts
    )


def agent_gauges(overview: Overview) -> Iterator[Metric]:
    samples = overview.states
    yield GaugeMetricFamily("hetero_stale_agents", "Usable nodes with no fresh sample.", len(overview.agents().silent))
    states = ((node, source, state) for node, sample in samples.items() for source, state in sample.sources.items())
    yield gauge(
        "source_nodes",
        "Nodes on which a source is in this state.",
        ["source", "state"],
        Counter(each for sample in samples.values() for each in sample.sources.items()),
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
        {(node, resource): share for node, sample in samples.items() for resource, share in sample.pressure.items()},
    )
