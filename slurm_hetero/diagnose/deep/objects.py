"""Which data objects miss the cache, and which lie where a thread that hardly uses them put them."""

from collections import Counter
from collections.abc import Iterator

from slurm_hetero.diagnose.deep.trace import FAR_MISS, DataObject, Kind, Miss, Pattern, Trace, costliest
from slurm_hetero.diagnose.units import cache_size, listed, sentence
from slurm_hetero.diagnose.verdict import LEAST_COST, Finding, Note, Place, lines_of
from slurm_hetero.model.base import Message
from slurm_hetero.model.text import counted

_MOST_ROWS, _LEAST_SHOWN = 10, 0.001
_REMOTE_PENALTY, _LEAST_REMOTE, _ONE_TOUCHER = 0.4, 0.25, 0.9
_ADVICE = {
    Pattern.STRIDED: "Swap the loops there, or transpose the data, so that the inner loop walks along memory. "
    "If both orders are needed, work in tiles.",
    Pattern.SCATTERED: "Visit it in the order of memory, as by sorting the indices, or work on one part at a time.",
}


class ObjectUse(Message):
    name: str
    kind: Kind
    place: Place | None
    size_bytes: int | None
    share: float  # of the case's computing, that its misses and transfers are taken to cost
    first_level_misses: int
    last_level_misses: int
    reuse_bytes: int | None  # the median
    misses_by_reuse: dict[int, int]  # by the size of cache that would have kept the line. First uses are left out.
    places: tuple[Place, ...]
    first_touched_pages: dict[int, int]  # by thread
    far_misses: dict[int, int]  # by thread


def rows(trace: Trace) -> Iterator[ObjectUse]:
    for each in trace.objects[:_MOST_ROWS]:
        if (share := trace.share(each.nanoseconds)) >= _LEAST_SHOWN:
            yield ObjectUse(
                name=each.name,
                kind=each.kind,
                place=each.place,
                size_bytes=each.size or None,
                share=share,
                first_level_misses=sum(miss.times for miss in each.misses)
                + sum(moved.true + moved.false for moved in each.transfers),
                last_level_misses=sum(miss.times for miss in each.misses if miss.level == 2),
                reuse_bytes=_median_reuse(each.misses),
                misses_by_reuse=_by_reuse(each.misses),
                places=costliest((miss.place, miss.nanoseconds) for miss in each.misses),
                first_touched_pages=_touchers(each),
                far_misses=_users(each),
            )


def cache_findings(trace: Trace) -> Iterator[Finding]:
    """Only of misses that a processor cannot foresee. The roofline speaks for streams."""
    for each in trace.objects:
        misses = [miss for miss in each.misses if miss.pattern != Pattern.STREAMED]
        if (share := trace.share(sum(miss.nanoseconds for miss in misses))) < LEAST_COST:
            continue
        pattern = max(_ADVICE, key=lambda pattern: sum(miss.times for miss in misses if miss.pattern == pattern))
        places, reuse = costliest((miss.place, miss.nanoseconds) for miss in misses), _median_reuse(misses)
        how = "in long strides" if pattern == Pattern.STRIDED else "in no order"
        again = f" A line is next used after some {cache_size(reuse)} of others." if reuse else ""
        yield Finding(
            topic="data",
            kind=f"{pattern.name.lower()}-access",
            basis="predicted",
            cost=share * trace.busy,
            evidence=f"{sentence(f'{each.name} is used {how}, at {lines_of(places)}')} "
            f"That misses the first-level cache {sum(miss.times for miss in misses):,} times.{again}",
            advice=_ADVICE[pattern],
            objects=(each.name,),
            places=places,
        )


def first_touch_remarks(trace: Trace, numa_nodes: int) -> Iterator[Note]:
    """A short case may fit in the last level where the real job does not, so all misses past a core's own count."""
    is_clean = True
    for each in trace.objects:
        touchers, users = Counter(_touchers(each)), _users(each)
        remote = sum(count for (toucher, thread), count in each.far_misses.items() if toucher != thread)
        if not remote or not touchers or remote < _LEAST_REMOTE * each.far_misses.total():
            continue
        [(first, pages)], share = touchers.most_common(1), min(1.0, trace.share(remote * FAR_MISS))
        if share < LEAST_COST:
            continue
        is_clean, places = False, costliest((place, count) for (_, place), count in each.first_touches.items())
        who = (
            f"Thread {first} was" if pages >= _ONE_TOUCHER * touchers.total() else f"Threads {listed([*touchers])} were"
        )
        here = " That costs nothing on a node with one NUMA node, like this. Give --topology for another."
        yield Finding(
            topic="numa",
            kind="first-touch",
            basis="predicted",
            cost=_REMOTE_PENALTY * share * trace.busy if numa_nodes > 1 else None,
            evidence=f"{who} first to write {each.name}, at {lines_of(places)}, which decides where its pages lie. "
            f"It is used by {counted(len(users), 'thread')}, and {remote / each.far_misses.total():.0%} of its misses "
            f"are in pages that another thread placed.{here * (numa_nodes == 1)}",
            advice="Fill it in parallel, each thread the part that it will use, and bind the threads, as with "
            "OMP_PROC_BIND=true. If all threads use all of it, run under numactl --interleave=all.",
            objects=(each.name,),
            places=places,
        )
    if is_clean:
        yield Note(topic="numa", evidence="Its threads seldom miss in pages that another thread touched first.")


def _touchers(data: DataObject) -> dict[int, int]:
    pages = Counter[int]()
    for (thread, _), count in data.first_touches.items():
        pages[thread] += count
    return dict(sorted(pages.items()))


def _users(data: DataObject) -> dict[int, int]:
    misses = Counter[int]()
    for (_, thread), count in data.far_misses.items():
        misses[thread] += count
    return dict(sorted(misses.items()))


def _by_reuse(misses: list[Miss]) -> dict[int, int]:
    counts = Counter[int]()
    for each in misses:
        if each.reuse_bytes:
            counts[each.reuse_bytes] += each.times
    return dict(sorted(counts.items()))


def _median_reuse(misses: list[Miss]) -> int | None:
    counts = _by_reuse(misses)
    left = sum(counts.values()) / 2
    return next((size for size, count in counts.items() if (left := left - count) <= 0), None)
