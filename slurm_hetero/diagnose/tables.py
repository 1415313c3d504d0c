"""A diagnosis as lines and tables of text, which the terminal and the page share."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from slurm_hetero.diagnose.deep.cache import CacheUse
from slurm_hetero.diagnose.deep.diagnosis import CaseDiagnosis
from slurm_hetero.diagnose.deep.objects import ObjectUse
from slurm_hetero.diagnose.deep.openmp import Waits
from slurm_hetero.diagnose.deep.threads import Threads
from slurm_hetero.diagnose.job.devices import Cell, DeviceRow
from slurm_hetero.diagnose.job.diagnosis import JobDiagnosis
from slurm_hetero.diagnose.units import cache_size, duration, listed, memory_size, scaled
from slurm_hetero.diagnose.verdict import Finding, Verdict
from slurm_hetero.model.case import CACHE_SIZES

Diagnosis = JobDiagnosis | CaseDiagnosis
NO_FINDING = "No finding: nothing that was measured holds it back."
_TITLES = {"numa": "NUMA", "gpu-traffic": "GPU traffic", "idle-gpu": "Idle GPU", "openmp": "OpenMP"}
_LONGEST_NAME, _MOST_PAIRS = 70, 8
_RESOURCES: dict[str, tuple[str, Callable[[float], str]]] = {
    "cores": ("cores", "{:.3g}".format),
    "memory": ("memory", memory_size),
    "gpus": ("GPUs", "{:.3g}".format),
    "gpu-memory": ("GPU memory", memory_size),
    "time": ("time", duration),
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def title(name: str) -> str:
    return _TITLES.get(name, name.replace("-", " ").capitalize())


def headline(finding: Finding) -> str:
    is_modelled = finding.basis == "predicted" and finding.topic in ("data", "communication", "numa")
    bound = "about" if is_modelled else "up to"
    cost = "" if finding.cost is None else f": {bound} {finding.cost:.0%} of its time"
    return f"{title(finding.kind)}{cost} ({finding.basis})"


def lists(verdict: Verdict) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """What is no finding, under headings. Topics that have the same thing to say share a line."""
    for heading, entries in (
        ("Also seen", [(each.topic, each.evidence) for each in verdict.notes]),
        ("Not measured", [(each.topic, each.reason) for each in verdict.not_measured]),
    ):
        topics: dict[str, list[str]] = {}
        for topic, text in entries:
            topics.setdefault(text, []).append(title(topic))
        if topics:
            yield heading, [(", ".join(names), text) for text, names in topics.items()]


def usage_table(diagnosis: JobDiagnosis) -> Table:
    rows = []
    for each in diagnosis.usage:
        name, form = _RESOURCES[each.resource]
        amounts = ("-" if amount is None else form(round(amount, 2)) for amount in (each.asked, each.used))
        share = f"{each.used / each.asked:.0%}" if each.asked and each.used is not None else "-"
        rows.append([name, *amounts, share, each.next_request or ""])
    title, used = ("Use of each task's request", "most used") if diagnosis.array else ("Use of its request", "used")
    return Table(title, ("", "asked", used, "share", "ask next time"), rows)


def tables(diagnosis: Diagnosis) -> Iterator[Table]:
    if isinstance(diagnosis, JobDiagnosis):
        header = "device", "job", "run time", "energy", "share of peak", "vectorised", "instructions a cycle"
        legend = "Devices (m: measured; p: predicted, with a 90% interval; -: not known)"
        yield Table(legend, header, [_device_row(row) for row in diagnosis.devices])
        return
    if diagnosis.objects:
        yield _objects_table(diagnosis.objects)
        if diagnosis.threads and (shared := [each for each in diagnosis.objects if each.far_misses]):
            yield _first_touch_table(shared)
    if diagnosis.threads:
        yield from _transfers_table(diagnosis.threads)
    if diagnosis.openmp and diagnosis.openmp.waits:
        yield _waits_table(diagnosis.openmp)
    if diagnosis.cache:
        yield from _cache_tables(diagnosis.cache)


def short_name(data: ObjectUse) -> str:
    return data.name.removeprefix("the memory ").replace("`", "")[:_LONGEST_NAME]


def _objects_table(objects: Sequence[ObjectUse]) -> Table:
    rows = [
        (
            short_name(each),
            scaled(each.size_bytes, "B") if each.size_bytes else "-",
            f"{each.first_level_misses:,}",
            f"{each.last_level_misses:,}",
            cache_size(each.reuse_bytes) if each.reuse_bytes else "-",
            f"{each.share:.0%}",
        )
        for each in objects
    ]
    header = "object", "size", "misses", "in the last level", "reuse distance", "cost"
    return Table("The data that miss most", header, rows)


def _first_touch_table(objects: Sequence[ObjectUse]) -> Table:
    def shares(by_thread: dict[int, int]) -> str:
        most = sorted(by_thread.items(), key=lambda each: -each[1])
        return listed([f"{thread} ({count / sum(by_thread.values()):.0%})" for thread, count in most], 3)

    rows = [(short_name(each), shares(each.first_touched_pages), shares(each.far_misses)) for each in objects]
    return Table("The threads that place and use each object", ("object", "first touched by", "used by"), rows)


def _transfers_table(threads: Threads) -> Iterator[Table]:
    true, false, numbers = threads.true_sharing, threads.false_sharing, range(len(threads.true_sharing))
    pairs = [(a, b, true[a][b], false[a][b]) for a in numbers for b in numbers if true[a][b] + false[a][b]]
    if rows := [
        [f"{cell:,}" for cell in pair] for pair in sorted(pairs, key=lambda each: -sum(each[2:]))[:_MOST_PAIRS]
    ]:
        yield Table("The threads that pass most cache lines", ("from", "to", "true sharing", "false sharing"), rows)


def _waits_table(openmp: Waits) -> Table:
    rows = [(each.kind, str(each.place), duration(each.seconds), f"{each.share:.0%}") for each in openmp.waits]
    return Table("What OpenMP's threads wait for", ("kind", "caused at", "idle", "of their time"), rows)


def _device_row(row: DeviceRow) -> list[str]:
    def shown(cell: Cell | None, form: Callable[[float], str]) -> str:
        if cell is None:
            return "-"
        interval = f" ({form(cell.low)} to {form(cell.high)})" if cell.low and cell.high else ""
        return f"{form(cell.value)} {cell.basis[0]}{interval}"

    return [
        row.device,
        str(row.job or "-"),
        shown(row.seconds, duration),
        shown(row.joules, lambda joules: scaled(joules, "J")),
        shown(row.share_of_peak, "{:.0%}".format),
        shown(row.vector_share, "{:.0%}".format),
        shown(row.instructions_per_cycle, "{:.2f}".format),
    ]


def _cache_tables(use: CacheUse) -> Iterator[Table]:
    how = (
        "from sampled reuse distances" if use.method == "sampled" else "by Cachegrind, as the case is too long to trace"
    )
    ratios = [f"{use.miss_ratios[size]:.1%}" for size in CACHE_SIZES]
    yield Table(f"Miss ratio by cache size, {how}", [cache_size(size) for size in CACHE_SIZES], [ratios])
    yield Table(
        f"The functions that miss most, of {use.accesses:,} accesses",
        ("function", f"misses in {cache_size(CACHE_SIZES[0])}", f"in {cache_size(use.last_level_bytes)}"),
        [
            (each.name[:_LONGEST_NAME], f"{each.first_level_misses:,}", f"{each.last_level_misses:,}")
            for each in use.functions
        ],
    )
