"""Each policy's timeline, and how the jobs' times are distributed under them all."""

import heapq
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from slurm_hetero.model.base import HeteroError
from slurm_hetero.simulate.figures import slowdowns, time_ratios
from slurm_hetero.simulate.hardware import Outcome, Result
from slurm_hetero.simulate.scenario import Scenario, SimNode

_MOST_LABELS = 16


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise HeteroError(f"{path}: not a kind of picture that can be written. End its name in .png, .svg or .pdf")


def draw(results: Mapping[str, Result], scenario: Scenario, title: str, path: Path) -> None:
    """Where devices are not shared, what slows a job is the model that it gets."""
    if scenario.shares_devices:
        label, most = "slowdown: run time over time alone on the same device", 2.5
    else:
        label, most = "run time over time alone on the job's fastest device", 5
    with matplotlib.rc_context({"text.parse_math": False}):  # names are text, whatever they hold
        figure = Figure(figsize=(11, 2.2 * (len(results) + 1.3)), layout="constrained")
        figure.suptitle(title)
        *timelines, spread = figure.subplots(len(results) + 1, height_ratios=[1] * len(results) + [1.3])
        hours = max(each.end for result in results.values() for each in result.outcomes) / 3600
        for axes, (name, result) in zip(timelines, results.items(), strict=True):
            ratios = slowdowns(result) if scenario.shares_devices else time_ratios(scenario, result)
            bars = _timeline(axes, result.outcomes, ratios, scenario.nodes)
            bars.set_norm(Normalize(1, most))
            axes.set(xlim=(0, hours), title=name)
            spread.ecdf(list(ratios.values()), label=name)
        timelines[-1].set_xlabel("hours")
        figure.colorbar(
            bars, ax=timelines, label=label + "; red if lost or rescued" * scenario.loses_jobs, extend="max"
        )
        spread.set(xlabel=label, ylabel="share of jobs at or below")
        spread.legend()
        figure.savefig(path)


def _timeline(
    axes: Axes, outcomes: Sequence[Outcome], ratios: Mapping[Outcome, float], nodes: Sequence[SimNode]
) -> LineCollection:
    """A bar for each job, in a lane of its node."""
    lanes: dict[SimNode, list[tuple[float, int]]] = {node: [] for node in nodes}  # heaps, by when each is free
    placed = []
    for each in sorted(outcomes, key=lambda each: each.start):
        own = lanes[each.node]
        lane = heapq.heappop(own)[1] if own and own[0][0] <= each.start else len(own)
        heapq.heappush(own, (each.end, lane))
        placed.append((each, lane))
    rows = {node: row for row, node in enumerate(nodes)}
    heights = [rows[each.node] + 0.8 * (lane + 0.5) / len(lanes[each.node]) - 0.4 for each, lane in placed]
    bars = LineCollection(
        [((each.start / 3600, y), (each.end / 3600, y)) for (each, _), y in zip(placed, heights, strict=True)],
        array=[ratios.get(each, math.nan) for each, _ in placed],
        cmap=matplotlib.colormaps["viridis"].with_extremes(bad="red"),
        linewidths=[max(0.3, min(5, 80 / len(nodes) / max(2, len(lanes[each.node])))) for each, _ in placed],
    )
    axes.add_collection(bars)
    step = -(-len(nodes) // _MOST_LABELS)
    axes.set_yticks(range(0, len(nodes), step), [node.name for node in nodes[::step]], fontsize=7)
    axes.set_ylim(len(nodes) - 0.5, -0.5)
    return bars
