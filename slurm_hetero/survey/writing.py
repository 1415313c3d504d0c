"""The survey's words, tables and plots."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes

from slurm_hetero.accounting.export import left_out_notes
from slurm_hetero.model.device import CPU
from slurm_hetero.model.text import counted, printable
from slurm_hetero.page import Page
from slurm_hetero.survey.gain import gain_from_choice, lost_to_neighbours
from slurm_hetero.survey.history import SHORTEST_SECONDS, History
from slurm_hetero.survey.pairs import FEWEST_PAIRS, Ratio
from slurm_hetero.survey.sharing import Sharing, Slowdown, sharing
from slurm_hetero.survey.speeds import Difference, apps_on_several_kinds, differences

_ROWS, _PLOTTED, _LONGEST_NAME = 25, 12, 60
_UNITS = {CPU: "core", "gpu": "GPU", "phi": "Phi", "mic": "Phi", "mps": "MPS share"}
Found = TypeVar("Found", Difference, Slowdown)


def survey(history: History, described: Collection[str]) -> Page:
    """`described` are the nodes whose hardware is known."""
    page, speeds, shared = Page("What placement might gain on this cluster"), differences(history), sharing(history)
    first, last = (datetime.fromtimestamp(each, UTC) for each in (history.start.min(), history.end.max()))
    users = len({app.user for app in history.apps})
    page.text(
        f"From Slurm's accounting, {first:%Y-%m-%d} to {last:%Y-%m-%d}. Jobs: {len(history.start):,}. "
        f"Users: {users:,}. Nodes: {len(history.node_kinds):,}. An app is one user's jobs with one name. "
        "Each range in brackets is a 95% interval."
    )
    _choice(page, history, speeds)
    _neighbours(page, history, shared)
    _speeds(page, history, speeds)
    _sharing(page, history, shared)
    _doubts(page, history, users, sum(node not in described for node in history.node_kinds))
    return page


def _name(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…")


def _app(history: History, app: int) -> str:
    user, name = history.apps[app]
    return _name(f"{user}/{name}" if user else name)


def _ratio(ratio: Ratio) -> str:
    return f"{ratio.value:.2f}× ({ratio.low:.2f} to {ratio.high:.2f})"


def _totals(history: History) -> list[tuple[int, str, float]]:
    """Each unit, its name and its hours."""
    hours = np.bincount(history.unit, history.hours)
    return [(code, f"{_UNITS.get(unit, unit)}-hours", hours[code]) for code, unit in enumerate(history.units)]


def _choice(page: Page, history: History, speeds: Sequence[Difference]) -> None:
    page.heading("The gain from choosing the kind of node")
    rows = [
        [name, f"{total:,.0f}", *(f"{hours / total:.1%}" for hours in gain)]
        for unit, name, total in _totals(history)
        if (gain := gain_from_choice(history, speeds, unit))
    ]
    if not rows:
        if any(each.sure for each in speeds):
            why = "times surely differ only where the jobs' owners chose the kind, and placement keeps to their choice"
        elif speeds:
            why = "no app's time surely differs between kinds of node"
        elif apps_on_several_kinds(history):
            why = f"no app has {FEWEST_PAIRS} pairs of like jobs on two kinds of node. A longer history may have them"
        else:
            why = "no app ran on more than one kind of node"
        page.text(f"No figure: {why}.")
        return
    page.table(["of all", "in this history", "could be compared", "saved by trading", "saved on the fastest"], rows)
    page.text(
        "The last two columns are estimates for a full cluster and for an empty one. In trading, jobs only swap "
        "places within their partition, so that each kind of node runs the apps that gain most from it, and gets no "
        "more hours than it had. On the fastest, each job finds its app's fastest kind free. Both count only the jobs "
        "that Slurm was free to put on either kind, and assume that all of them are submitted with --hetero-auto. "
        "They are savings in run time. What happens to waiting is not estimated."
    )


def _neighbours(page: Page, history: History, shared: Sharing) -> None:
    page.heading("The time lost to neighbours")
    rows = [
        [name, f"{total:,.0f}", "{:.1%} ({:.1%} to {:.1%})".format(*(hours / total for hours in lost))]
        for unit, name, total in _totals(history)
        if (lost := lost_to_neighbours(shared.by_app, unit))
    ]
    if rows:
        page.table(["of all", "in this history", "lost by the apps that are surely slowed"], rows)
        page.text(
            "Placement could win back only a part of this, by keeping apps apart that slow each other. Accounting "
            "cannot say how large a part. Shadow mode measures that, and changes no job."
        )
    elif not any(use.shared for use in shared.by_kind.values()):
        page.text("No figure: no two of these jobs shared a node.")
    elif shared.by_app:
        page.text("No figure: no app is surely slower beside other jobs.")
    else:
        page.text(f"No figure: no app has {FEWEST_PAIRS} pairs of like jobs, of which one started alone.")


def _speeds(page: Page, history: History, speeds: Sequence[Difference]) -> None:
    page.heading("Apps on several kinds of node")
    compared, sure = ({each.app for each in speeds if each.sure or not only} for only in (False, True))
    page.text(
        f"Apps that ran on several kinds: {apps_on_several_kinds(history):,} of {len(history.apps):,}. "
        f"With enough like jobs to compare: {len(compared):,}. With a sure difference: {len(sure):,}."
    )
    if not (shown := _foremost(page, speeds)):
        return
    rows = [
        [
            _app(history, each.app),
            *(_name(history.kinds[kind]) for kind in (each.slower, each.faster)),
            _ratio(each.ratio),
            "yes" if each.sure else "no",
            f"{each.ratio.pairs:,}",
            "its owner" if each.route is None else f"Slurm, in {_name(history.routes[each.route].partition)}",
        ]
        for each in shown
    ]
    page.table(["app", "slower on", "than on", "by", "sure", "pairs", "kind chosen by"], rows)
    labels = ["{}: {:.24} over {:.24}".format(*row) for row in rows]
    _plot(page, "time on the slower kind over that on the faster", labels, [each.ratio for each in shown])


def _sharing(page: Page, history: History, shared: Sharing) -> None:
    page.heading("Shared nodes")
    uses = sorted(((kind, use) for kind, use in shared.by_kind.items() if use.busy), key=lambda each: -each[1].busy)
    if not uses:
        return
    share = sum(use.shared for _, use in uses) / sum(use.busy for _, use in uses)
    page.text(f"For {share:.0%} of the time that a node was busy, it ran more than one job.")
    rows = [
        [_name(kind), f"{nodes:,}", f"{busy:,.0f}", f"{together / busy:.0%}", f"{job_hours / busy:.1f}"]
        for kind, (nodes, busy, together, job_hours) in ((kind, vars(use).values()) for kind, use in uses[:_ROWS])
    ]
    page.table(["kind of node", "nodes", "busy node-hours", "shared", "jobs at once"], rows)
    if overall := shared.overall:
        page.text(
            f"Over {counted(overall.pairs, 'pair')} of like jobs on one kind of node, the one that started "
            f"beside others took "
            f"{_ratio(overall)} as long as the one that started alone."
        )
    if shown := _foremost(page, shared.by_app):
        rows = [
            [_app(history, each.app), _ratio(each.ratio), "yes" if each.sure else "no", f"{each.ratio.pairs:,}"]
            for each in shown
        ]
        page.table(["app", "time beside others, over time alone", "sure", "pairs"], rows)


def _foremost(page: Page, found: Sequence[Found]) -> list[Found]:
    if len(found) > _ROWS:
        page.text(f"Of {len(found):,} comparisons, these are the sure ones with the most hours, and then the others.")
    return sorted(found, key=lambda each: (not each.sure, -each.hours))[:_ROWS]


def _plot(page: Page, what: str, labels: Sequence[str], ratios: Sequence[Ratio]) -> None:
    value, low, high = np.array([each[:3] for each in ratios[:_PLOTTED]]).T

    def draw(axes: Axes) -> None:
        axes.errorbar(value, range(len(value)), xerr=[value - low, high - value], fmt="o")
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(value)), [label[-70:] for label in labels[:_PLOTTED]], fontsize=8)
        axes.set(xlabel=what, ylim=(len(value) - 0.5, -0.5))

    page.plot(what, draw, 1 + 0.25 * len(value))


def _doubts(page: Page, history: History, users: int, undescribed: int) -> None:
    page.heading("How far to trust this")
    page.text(
        f"Times come from the {counted(history.timed.sum(), 'batch job')} that completed and took "
        f"{SHORTEST_SECONDS} s or more. "
        "Like jobs have the same app, cores, devices, number of nodes and time limit. Each is paired with the next one "
        "that was submitted, if that ran on another kind of node, or if only one of them started alone. A difference "
        "is sure if it is 5% or more, and chance is an unlikely cause even among so many comparisons."
    )
    page.text(
        "Accounting does not say how much work a job did. Where an owner chose the kind, they may have sent larger "
        "jobs to one of them. Neighbours are counted only at a job's start, which understates their effect, and they "
        "come with busy hours, when a file system may be slow too."
    )
    doubts = {
        f"Nodes whose kind is guessed from their names: {undescribed:,}. For an export, give --nodes.": undescribed,
        "The export has no State, so a job that failed early is taken to have completed.": not history.has_states,
        "The export lacks ReqTRES or Constraints, so Slurm is taken to have chosen among a partition's kinds. Where "
        "owners did, the gain is too high.": history.routes[0].demands is None,
        "All of the jobs are one user's. If PrivateData hides the others, nodes are shared more than this page "
        "says. Have an operator make the export.": users == 1,
        "No job shows a GPU, though some nodes have one. Add gres/gpu to AccountingStorageTRES.": (
            history.units == [CPU] and any(kind.models for kind in history.node_kinds.values())
        ),
        **dict.fromkeys(left_out_notes(history.left_out), True),
    }
    for doubt in (doubt for doubt, holds in doubts.items() if holds):
        page.text(doubt)
