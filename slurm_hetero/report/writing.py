"""The report's words, tables and plots."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.text import counted
from slurm_hetero.page import Page
from slurm_hetero.predict.accuracy import accuracy_of
from slurm_hetero.predict.knowledge import learn
from slurm_hetero.report.figures import Loss, fairness_by_node, losses, worst_pairs
from slurm_hetero.report.gain import measured_gain
from slurm_hetero.report.names import app_name

_ROWS, _BINS, _MOST_POINTS = 10, 30, 2000


def report_page(jobs: Sequence[JobSummary], runs: Sequence[Run]) -> Page:
    page, lost = Page("Placement and interference"), losses(jobs)
    first, last = (datetime.fromtimestamp(pick(job.end for job in jobs)).astimezone() for pick in (min, max))
    page.text(f"{counted(len(jobs), 'job')} that ended from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M %Z}.")
    measured_gain(page, jobs)
    _time_lost(page, lost)
    _savings(page, lost)
    _harm(page, jobs)
    _pairs(page, jobs, runs)
    _fairness(page, jobs)
    _error(page, jobs)
    return page


def _hours(hours: float) -> str:
    return f"{hours:,.1f} h" if abs(hours) >= 1 else f"{hours * 60:.1f} min"


def _time_lost(page: Page, lost: Sequence[Loss]) -> None:
    page.heading("Time lost to interference")
    if not lost:
        page.text("No job ran for long enough to tell.")
        return
    total, measured, predicted = (sum(each[column] for each in lost) for column in (1, 2, 3))  # type: ignore[misc]
    known = sum(each.job.slowdown is not None for each in lost)
    page.text(
        f"Of {_hours(total)} of run time, neighbours cost {_hours(measured)} ({measured / total:.1%}) in the "
        f"{counted(known, 'job')} whose slowdown was measured, and a predicted {_hours(predicted)} "
        f"({predicted / total:.1%}) "
        f"in the other {len(lost) - known:,}."
    )

    def draw(axes: Axes) -> None:
        ends = date2num([datetime.fromtimestamp(each.job.end) for each in lost])  # type: ignore[no-untyped-call]
        bins = np.linspace(min(ends), max(max(ends), min(ends) + 60 / 86400), _BINS + 1)
        weights = [[each.measured for each in lost], [each.predicted for each in lost]]
        axes.hist([ends, ends], bins.tolist(), weights=weights, stacked=True, label=["measured", "predicted"])
        axes.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axes.set(xlabel="when the job ended", ylabel="hours lost")
        axes.legend()

    page.plot("Hours lost over time", draw)
    by_app: dict[str, list[Loss]] = defaultdict(list)
    for each in lost:
        by_app[each.job.app or "unknown"].append(each)
    sums = [
        (app, len(own), sum(e.hours for e in own), sum(e.measured for e in own), sum(e.predicted for e in own))
        for app, own in by_app.items()
    ]
    worst = sorted(sums, key=lambda each: -each[3] - each[4])[:_ROWS]
    page.table(
        ["app", "jobs", "run time", "lost, measured", "lost, predicted"],
        [[app_name(app), f"{count:,}", *map(_hours, hours)] for app, count, *hours in worst],
    )


def _savings(page: Page, lost: Sequence[Loss]) -> None:
    page.heading("What placement would have saved (predicted)")
    weighed = [(each.hours, each.job.saving) for each in lost if each.job.saving is not None]
    if not weighed:
        page.text(
            "No job was weighed in shadow mode, or its apps are too little known yet. "
            'For that mode, set mode = "shadow" in the [policy] of the service or of a node.'
        )
        return
    total, saved = sum(hours for hours, _ in weighed), sum(hours * saving for hours, saving in weighed)
    page.text(
        f"A predicted {_hours(saved)}, or {saved / total:.1%} of the run time of the {counted(len(weighed), 'job')} "
        "weighed in shadow mode, without those whose saving would be a guess. "
        f"{sum(saving > 0.02 for _, saving in weighed):,} of them had a better slot free. "
        "This counts each job and its neighbours, with all other jobs where Slurm had put them. Two jobs can be "
        "credited with the same free slot, and no job is made to wait for one, so a real trial will differ."
    )

    def draw(axes: Axes) -> None:
        axes.hist([100 * saving for _, saving in weighed], _BINS)
        axes.set(xlabel="predicted saving, % of the job's run time", ylabel="jobs")

    page.plot("Predicted saving for each job", draw)


def _harm(page: Page, jobs: Sequence[JobSummary]) -> None:
    page.heading("What steering has cost")
    if not (harms := [job.harm for job in jobs if job.harm]):
        page.text("No marked job has ended yet.")
        return
    waits = [each.wait_seconds for each in harms]
    page.text(
        f"Of {counted(len(harms), 'job')} with --hetero-auto. A wait that was chosen for a better slot counts too."
    )
    page.table(
        ["cost", "amount"],
        [
            ["wait added, in all", _hours(sum(waits) / 3600)],
            ["wait added, to the median job", f"{statistics.median(waits):,.0f} s"],
            ["wait added, at the 99th percentile", f"{np.quantile(waits, 0.99, method='inverted_cdf'):,.0f} s"],
            ["wait added, at most", f"{max(waits):,.0f} s"],
            ["jobs put back, since they did not start", f"{sum(each.put_back for each in harms):,}"],
            [
                "room left idle while a job was held",
                f"{sum(each.idle_core_seconds for each in harms) / 3600:,.2f} core-hours",
            ],
        ],
    )


def _pairs(page: Page, jobs: Sequence[JobSummary], runs: Sequence[Run]) -> None:
    page.heading("The worst pairs")
    pairs = worst_pairs(runs, learn(runs, jobs).predictor, _ROWS)
    if not pairs:
        page.text("No pair of apps is surely slower together yet.")
        return
    page.text(
        "The first app's slowdown beside the second, from the predictor as fitted to these jobs, with a 90% interval."
    )
    rows = [
        [
            app_name(p.app),
            app_name(p.neighbour),
            p.device if p.same_device else f"host of {p.device}",
            f"{p.runs:,}",
            f"{p.slowdown.value:.2f}× ({p.slowdown.low:.2f} to {p.slowdown.high:.2f})",
        ]
        for p in pairs
    ]
    page.table(["app", "beside", "on", "runs", "slowdown"], rows)


def _fairness(page: Page, jobs: Sequence[JobSummary]) -> None:
    page.heading("Fairness")
    if not (by_node := fairness_by_node(jobs)):
        page.text("No two jobs shared a node.")
        return
    values, seconds = zip(*by_node.values(), strict=True)
    page.text(
        f"While a node was shared, its least slowdown over its greatest was {statistics.fmean(values, seconds):.2f} on "
        "average, where 1 is even. Each job counts with its slowdown as a whole: measured, or else predicted."
    )
    least_fair = sorted(by_node, key=by_node.__getitem__)[:_ROWS]

    def draw(axes: Axes) -> None:
        axes.barh(least_fair, [by_node[node][0] for node in least_fair])
        axes.set(xlim=(0, 1), xlabel="fairness, on the least fair nodes")
        axes.invert_yaxis()

    page.plot("The least fair nodes", draw, 1 + 0.25 * len(least_fair))


def _error(page: Page, jobs: Sequence[JobSummary]) -> None:
    page.heading("The predictor's own error")
    checks = [job.check for job in jobs if job.check]
    if (found := accuracy_of(checks)) is None:
        page.text("No job with neighbours has been checked yet, so take the predicted figures above as guesses.")
        return
    page.text(
        f"On {counted(found.jobs, 'job')}, each predicted before it was learned from, the mean error was "
        f"{found.error:.1%}. "
        f"Ignoring neighbours would have erred by {found.error_ignoring_neighbours:.1%}. {found.coverage:.0%} of the "
        "jobs were inside their 90% interval."
    )

    def draw(axes: Axes) -> None:
        shown = checks[-_MOST_POINTS:]
        axes.scatter(
            [each.predicted / each.alone for each in shown], [each.actual / each.alone for each in shown], 12, alpha=0.5
        )
        axes.axline((1, 1), slope=1, color="grey", linewidth=0.8)
        axes.set(xlabel="predicted slowdown", ylabel="actual slowdown")

    page.plot("Predicted and actual slowdown", draw, 3.6)
