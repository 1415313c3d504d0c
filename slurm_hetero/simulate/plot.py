"""The policies side by side: their timelines where jobs slow each other, and otherwise where the time goes."""

import heapq
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from slurm_hetero.model.base import HeteroError
from slurm_hetero.simulate.figures import slowdowns
from slurm_hetero.simulate.hardware import Outcome, Result
from slurm_hetero.simulate.scenario import Scenario, SimNode

_MOST_LABELS, _NOTICED = 16, 0.01
_PHASE_COLOURS = "#2f7fc1", "#a9cdea", "#9aa3ab", "#d1495b"


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise HeteroError(f"{path}: not a kind of picture that can be written. End its name in .png, .svg or .pdf")


def draw(results: Mapping[str, Result], scenario: Scenario, title: str, path: Path) -> None:
    slowed = (each for result in results.values() for each in slowdowns(result).values())
    shows_neighbours = scenario.shares_devices and any(abs(each - 1) > _NOTICED for each in slowed)
    with matplotlib.rc_context({"text.parse_math": False}):  # names are text, whatever they hold
        figure = Figure(figsize=(11, 2.2 * (len(results) + 1.3) if shows_neighbours else 9), layout="constrained")
        figure.suptitle(title)
        (_neighbours if shows_neighbours else _models)(figure, results, scenario)
        figure.savefig(path)


def _neighbours(figure: Figure, results: Mapping[str, Result], scenario: Scenario) -> None:
    label = "slowdown: run time over time alone on the same device"
    *timelines, spread = figure.subplots(len(results) + 1, height_ratios=[1] * len(results) + [1.3])
    hours = max(each.end for result in results.values() for each in result.outcomes) / 3600
    for axes, (name, result) in zip(timelines, results.items(), strict=True):
        ratios = slowdowns(result)
        bars = _timeline(axes, result.outcomes, ratios, scenario.nodes)
        bars.set_norm(Normalize(1, 2.5))
        axes.set(xlim=(0, hours), title=name)
        spread.ecdf(list(ratios.values()), label=name)
    timelines[-1].set_xlabel("hours")
    figure.colorbar(bars, ax=timelines, label=label + "; red if lost or rescued" * scenario.loses_jobs, extend="max")
    spread.set(xlabel=label, ylabel="share of jobs at or below")
    spread.legend()


def _models(figure: Figure, results: Mapping[str, Result], scenario: Scenario) -> None:
    """Where neighbours do not tell policies apart, the model that a job gets and its wait for it do."""
    times, models, spread = figure.subplots(3, height_ratios=[1, 1, 1.4])
    _stacked(times, {name: _turnaround(scenario, result) for name, result in results.items()}, _PHASE_COLOURS)
    times.set_xlabel("the mean job's hours, from its submission to its end")
    devices = sorted({node.device for node in scenario.nodes})
    _stacked(
        models,
        {name: _node_hours(result, devices) for name, result in results.items()},
        matplotlib.color_sequences["tab20"],
    )
    models.set_xlabel("node-hours in use, on each model")
    for name, result in results.items():
        stretches = [(each.end - each.job.submit) / scenario.best_seconds(each.job) for each in result.finished]
        spread.ecdf(stretches, label=name)
    spread.set(
        xscale="log",
        xlabel="a job's turnaround, over its time alone on its fastest model",
        ylabel="share of jobs at or below",
    )
    spread.set_xlim(0.95, max(2, spread.get_xlim()[1]))
    spread.xaxis.set_major_formatter("{x:g}")
    spread.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _turnaround(scenario: Scenario, result: Result) -> dict[str, float]:
    best = math.fsum(min(each.end - each.start, scenario.best_seconds(each.job)) for each in result.finished)
    ran = math.fsum(each.end - each.start for each in result.finished)
    lost = (
        math.fsum(each.end - each.start + scenario.owners_notice * each.fate.is_loss for each in result.outcomes) - ran
    )
    waited = math.fsum(each.end - each.job.submit for each in result.finished) - ran - lost
    phases = {"running, at its best": best, "running slower": ran - best, "waiting": waited, "lost attempts": lost}
    return {name: seconds / 3600 / len(result.finished) for name, seconds in phases.items()}


def _node_hours(result: Result, devices: Sequence[str]) -> dict[str, float]:
    hours = dict.fromkeys(devices, 0.0)
    for each in result.outcomes:
        hours[each.node.device] += (each.end - each.start) * each.job.slots / each.node.slots / 3600
    return hours


def _stacked(axes: Axes, bars: Mapping[str, Mapping[str, float]], colours: Sequence[ColorType]) -> None:
    ends = np.zeros(len(bars))
    for part, colour in zip(next(iter(bars.values())), itertools.cycle(colours)):
        widths = [each[part] for each in bars.values()]
        axes.barh(list(bars), widths, left=ends, color=colour, label=part)
        ends += widths
    axes.invert_yaxis()
    axes.set_xlim(0, 1.02 * ends.max())
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=1 + len(axes.containers) // 10)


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
