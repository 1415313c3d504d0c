"""The survey's pictures."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from slurm_hetero.model.text import span
from slurm_hetero.page import Page
from slurm_hetero.survey.findings import Findings, known_figures
from slurm_hetero.survey.history import Floats
from slurm_hetero.survey.ranges import Range
from slurm_hetero.survey.replay import Figures
from slurm_hetero.survey.wording import AS_ASKED, NOW, UNPINNED, count, model_names, share, share_of_hours

_GREY, _BLUE, _PALE, _ORANGE = "#9aa3ab", "#2f7fc1", "#a9cdea", "#e08a2e"
_COLOURS = {NOW: _GREY, AS_ASKED: _BLUE, UNPINNED: _PALE}
_POINTS = 200


def gains(page: Page, found: Findings, cases: Mapping[str, Figures]) -> None:
    part = found.source.part
    saved = [share_of_hours(part, each.hours_saved) for each in cases.values()]
    every: dict[str, tuple[str, list[Range], Callable[[float], str]]] = {
        "hours_saved": (f"{part.hours_name} saved", saved, share),
        "wait": ("mean wait", [each.wait for each in cases.values()], span),
        "lost": ("jobs lost to their model", [each.lost for each in cases.values()], count),
    }
    panels = [every[name] for name in known_figures(part.history)]

    def draw(row: Sequence[Axes]) -> None:
        for axes, (title, figures, written) in zip(row, panels, strict=False):
            _bars(axes, title, figures, written, [_COLOURS[name] for name in cases])
        for axes in row[len(panels) :]:
            axes.set_axis_off()
        row[0].set_yticks(range(len(cases)), [name.replace("users ", "users\n") for name in cases])

    titles = ", ".join(title for title, *_ in panels)
    page.plots(f"{part.name} jobs, now and with slurm-hetero: {titles}", draw, len(every), 0.4 + 0.42 * len(cases))


def speeds(page: Page, found: Findings, models: Sequence[int], fastest: int) -> None:
    names = model_names(found.source.part)
    ratios = [Range(*found.source.speeds.ratio(model, fastest)[:3]) for model in models]
    title = f"the usual app's run time, over that on {names[fastest]}"

    def draw(axes: Axes) -> None:
        _bars(axes, title, ratios, "{:.2f}×".format, [_BLUE] * len(models))
        axes.set_yticks(range(len(models)), [names[model] for model in models])

    page.plot(title, draw, 0.5 + 0.32 * len(models))


def pinning(page: Page, found: Findings) -> None:
    cost, unit = found.pinning, found.source.part.hours_name.removesuffix("-hours")
    idle, waiting = _means(cost.idle), _means(cost.waiting)
    days = date2num([datetime.fromtimestamp(each, UTC) for each in _means(cost.times)])  # type: ignore[no-untyped-call]

    def draw(axes: Axes) -> None:
        axes.fill_between(days, idle, color=_GREY, alpha=0.6, linewidth=0, label="in idle nodes")
        axes.plot(days, waiting, color=_ORANGE, label="asked for by pinned jobs that wait")
        if waiting.max() > 10 * idle.max():  # a backlog can dwarf the cluster
            axes.set_yscale("symlog")
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axes.set(ylabel=f"{unit}s", ylim=(0, None), xlim=(days[0], days[-1]))
        axes.legend(ncols=2, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))

    page.plot("idle nodes, and pinned jobs that wait, over time", draw, 2.2)


def losses(page: Page, found: Findings, by_model: Mapping[str, Floats]) -> None:
    names = model_names(found.source.part)

    def draw(row: Sequence[Axes]) -> None:
        for axes, (title, amounts) in zip(row, by_model.items(), strict=True):
            _bars(axes, title, list(map(Range.exactly, amounts)), count, [_ORANGE] * len(names))
        row[0].set_yticks(range(len(names)), names)

    page.plots(", and ".join(by_model), draw, len(by_model), 0.5 + 0.3 * len(names))


def _bars(
    axes: Axes, title: str, figures: Sequence[Range], written: Callable[[float], str], colours: Sequence[str]
) -> None:
    """Each with its range as a line, and its value in words at the bar's end, above that line."""
    value, low, high = np.array(figures).T
    left, right = min(0, low.min()), max(0, high.max())
    width = right - left or 1
    axes.barh(range(len(value)), value, 0.65, color=colours)
    axes.hlines(np.arange(len(value)) + 0.24, low, high, "#222", linewidth=1.2)
    axes.axvline(0, color="#222", linewidth=0.6)
    for place, each in enumerate(figures):
        axes.text(max(0, each.value) + 0.03 * width, place - 0.08, written(each.value), va="center")
    axes.set(xlim=(left - 0.02 * width, right + 0.4 * width), ylim=(len(value) - 0.5, -0.5), xticks=[], yticks=[])
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _means(values: Floats) -> Floats:
    means: Floats = values.reshape(_POINTS, -1).mean(axis=1)
    return means
