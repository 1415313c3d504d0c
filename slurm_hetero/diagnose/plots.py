"""A diagnosis as a page with plots."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from slurm_hetero.diagnose.deep.cache import CacheUse
from slurm_hetero.diagnose.deep.diagnosis import CaseDiagnosis
from slurm_hetero.diagnose.deep.objects import ObjectUse
from slurm_hetero.diagnose.job.devices import DeviceRow
from slurm_hetero.diagnose.job.diagnosis import JobDiagnosis
from slurm_hetero.diagnose.outcome import is_about_speed, outcome_lines, shows_usage
from slurm_hetero.diagnose.roofline import Roofline
from slurm_hetero.diagnose.tables import NO_FINDING, Diagnosis, headline, lists, short_name, tables, title, usage_table
from slurm_hetero.diagnose.units import cache_size
from slurm_hetero.model.run import GPU_WORK, INSTRUCTIONS_RETIRED
from slurm_hetero.model.sample import CORES_USED, PROGRESS_MADE, Timeline
from slurm_hetero.page import Page

_MOST_CURVES = 5
_SPEEDS = {
    PROGRESS_MADE: "steps a second",
    GPU_WORK: "share of time in kernels",
    INSTRUCTIONS_RETIRED: "instructions a second",
    CORES_USED: "cores in use",
}


def page_of(diagnosis: Diagnosis) -> Page:
    page = Page(f"Job {diagnosis.job}" if isinstance(diagnosis, JobDiagnosis) else "A short case")
    page.text(diagnosis.summary)
    if isinstance(diagnosis, JobDiagnosis):
        for line in outcome_lines(diagnosis):
            (page.quote if line.is_quoted else page.text)(line.text)
        if shows_usage(diagnosis):
            usage = usage_table(diagnosis)
            page.table(usage.header, usage.rows)
        if diagnosis.timeline:
            page.plot("Its speed over time", partial(_speed, diagnosis.timeline))
        if not is_about_speed(diagnosis):
            return page
    if not diagnosis.findings:
        page.text(NO_FINDING)
    if costs := {f"{at}. {title(each.kind)}": each.cost for at, each in enumerate(diagnosis.findings, 1) if each.cost}:
        page.plot("What each finding costs", partial(_shares, costs, "of its run time, at most"), 1 + 0.3 * len(costs))
    for finding in diagnosis.findings:
        page.heading(headline(finding))
        page.text(finding.evidence)
        page.text(f"Try: {finding.advice}")
    if roofline := diagnosis.roofline:
        page.heading("Roofline")
        _add_roofline(page, roofline)
    for table in tables(diagnosis):
        page.heading(table.title)
        page.table(table.header, table.rows)
    if isinstance(diagnosis, JobDiagnosis):
        page.plot("Run time on each device", partial(_times, diagnosis.devices), 1.2 + 0.3 * len(diagnosis.devices))
    else:
        if diagnosis.cache:
            page.plot("Miss ratio by cache size", partial(_curve, diagnosis.cache))
        if diagnosis.communication:
            page.heading("Traffic between ranks")
            page.plot("Bytes sent between ranks", partial(_heat_map, diagnosis.communication.matrix, "bytes"), 5)
        _add_data(page, diagnosis)
    for heading, entries in lists(diagnosis):
        page.heading(heading)
        for topic, text in entries:
            page.text(f"{topic}: {text}")
    return page


def _add_data(page: Page, diagnosis: CaseDiagnosis) -> None:
    if reused := [each for each in diagnosis.objects or () if each.misses_by_reuse][:_MOST_CURVES]:
        page.heading("Reuse distance")
        page.plot("Each object's misses by reuse distance", partial(_reuse, reused))
    if threads := diagnosis.threads:
        most = max(1, np.max([threads.true_sharing, threads.false_sharing]))
        for name, matrix in (("true", threads.true_sharing), ("false", threads.false_sharing)):
            page.heading(heading := f"Cache lines passed between threads by {name} sharing")
            page.plot(heading, partial(_heat_map, matrix, "cache lines", most=most), 4)
    if (
        waits := {f"{each.kind} at {each.place}": each.share for each in diagnosis.openmp.waits}
        if diagnosis.openmp
        else {}
    ):
        page.heading("OpenMP's waits")
        page.plot("Idle time by its cause", partial(_shares, waits, "of the threads' time"), 1 + 0.3 * len(waits))


def _reuse(objects: list[ObjectUse], axes: Axes) -> None:
    sizes = [size for each in objects for size in each.misses_by_reuse]
    sizes = [1 << bits for bits in range(min(sizes).bit_length() - 2, max(sizes).bit_length() + 1)]
    for each in objects:
        counts = [each.misses_by_reuse.get(size, 0) for size in sizes]
        axes.semilogx(sizes, counts, "o-", base=2, label=f" {short_name(each)}")  # a leading _ would hide it
    axes.xaxis.set_major_formatter(lambda size, _: cache_size(size))
    axes.yaxis.set_major_formatter(EngFormatter())
    axes.set(xlabel="the cache that would have kept the line", ylabel="first-level misses")
    axes.legend()


def _add_roofline(page: Page, roofline: Roofline) -> None:
    """Without a count of arithmetic there is no point to draw under the roof, only a share of one side."""
    flops, traffic = roofline.flops_per_second, roofline.bytes_per_second
    most_flops, most_traffic = roofline.peak_flops, roofline.peak_bytes_per_second
    if not (flops and traffic and most_flops and most_traffic):
        shares = {"memory": roofline.memory_share, "compute": roofline.compute_share}
        known = {name: share for name, share in shares.items() if share is not None}
        page.plot("Share of each peak", partial(_shares, known, f"of the peak ({roofline.basis})"), 1.4)
        return

    def draw(axes: Axes) -> None:
        ridge, own = most_flops / most_traffic, flops / traffic
        intensities = np.array([min(own, ridge) / 10, ridge, max(own, ridge) * 10])
        axes.loglog(intensities, np.minimum(most_flops, most_traffic * intensities), label="peak of its cores")
        axes.plot(own, flops, "o", label="the job")
        axes.xaxis.set_major_formatter("{x:g}")  # the page shows no formulas, which a log scale's own labels are
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel="flop a byte", ylabel="flop/s")
        axes.legend()

    page.plot("The job under its roofline", draw, 3.6)


def _speed(timeline: Timeline, axes: Axes) -> None:
    end = timeline.times[-1]
    unit, seconds = ("seconds", 1) if end < 600 else ("minutes", 60) if end < 36000 else ("hours", 3600)
    axes.stairs(timeline.speeds, np.array(timeline.times) / seconds, baseline=None, linewidth=2, label="its speed")
    for times, label, color, style in (
        (timeline.arrivals, "a neighbour arrives", "C3", "-"),
        (timeline.departures, "a neighbour leaves", "grey", ":"),
    ):
        for index, time in enumerate(times):
            axes.axvline(time / seconds, color=color, linestyle=style, linewidth=1, label=None if index else label)
    axes.set(xlabel=f"{unit} since its start", ylabel=_SPEEDS.get(timeline.measure, timeline.measure))
    axes.set_ylim(0, 1.1 * max(timeline.speeds) or 1)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)


def _shares(shares: dict[str, float], label: str, axes: Axes) -> None:
    axes.barh(list(shares), list(shares.values()))
    axes.set(xlim=(0, 1), xlabel=label)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()


def _times(rows: tuple[DeviceRow, ...], axes: Axes) -> None:
    for row in rows:
        if cell := row.seconds:
            reach = [[cell.value - cell.low], [cell.high - cell.value]] if cell.low and cell.high else None
            axes.barh(f"{row.device} ({cell.basis})", cell.value, xerr=reach, color="C1" if reach else "C0")
    axes.set(xlabel="seconds")
    axes.invert_yaxis()


def _curve(use: CacheUse, axes: Axes) -> None:
    axes.semilogx(list(use.miss_ratios), list(use.miss_ratios.values()), "o-", base=2)
    axes.axvline(use.last_level_bytes, color="grey", linewidth=0.8, label="this machine's last level")
    axes.xaxis.set_major_formatter(lambda size, _: cache_size(size))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="cache size", ylabel="accesses that miss", ylim=(0, None))
    axes.legend()


def _heat_map(matrix: list[list[int]], unit: str, axes: Axes, most: int | None = None) -> None:
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=most, interpolation="none")
    axes.figure.colorbar(image, label=unit)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="receiver", ylabel="sender")
