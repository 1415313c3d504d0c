"""A miss-ratio curve from reuse distances: how many other lines were used since the last use of this one.

A cache that evicts the least recently used line misses once as many of those fall in the line's own set as it has
ways. They are found exactly, for a random sample of the accesses, so one pass gives the miss ratio at every size.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Lines = NDArray[np.int64]
LINE_BITS, WAYS = 6, 8


def miss_ratios(traces: Iterable[Iterable[Lines]], rate: float, sizes: Sequence[int]) -> dict[int, float]:
    """Each trace has a cache to itself, and comes in pieces. `sizes` are rising powers of two."""
    misses, samples = dict.fromkeys(sizes, 0), 0
    for line, between in (reuse for trace in traces for reuse in _sampled_reuses(trace, rate)):
        samples += 1
        for size in sizes:
            if between is not None:
                sets = size // WAYS >> LINE_BITS
                if len(between) < WAYS or len(between := between[(between ^ line) & (sets - 1) == 0]) < WAYS:
                    break
            misses[size] += 1
    return {size: count / samples for size, count in misses.items()} if samples else {}


def _sampled_reuses(pieces: Iterable[Lines], rate: float) -> Iterator[tuple[int, Lines | None]]:
    """A line, and the others since its last use, if it had one. Memory grows with the lines, not with the trace."""
    random, start = np.random.default_rng(0), 0
    known, last_use = np.empty(0, np.int64), np.empty(0, np.int64)  # by line, in order
    for lines in (piece for piece in pieces if len(piece)):
        order = np.argsort(lines, kind="stable")
        ordered, times = lines[order], order + start
        first = np.append(True, ordered[1:] != ordered[:-1])
        distinct, newest = ordered[first], times[np.roll(first, -1)]
        places = np.searchsorted(known, distinct)
        old = places < len(known)
        old[old] = known[places[old]] == distinct[old]

        previous = np.full(len(lines), -1)  # the time of the use before each
        previous[order[~first]] = times[np.roll(~first, -1)]
        previous[order[first][old]] = last_use[places[old]]
        by_age = np.argsort(last_use)
        earlier, earlier_times = known[by_age], last_use[by_age]
        for index in np.flatnonzero(random.random(len(lines)) < rate).tolist():
            if (then := int(previous[index])) < 0:
                yield int(lines[index]), None
                continue
            # Each line counts once: at its last use in earlier pieces, or else at its first use since then.
            since = slice(max(0, then + 1 - start), index)
            parts = earlier[earlier_times.searchsorted(then, "right") :], lines[since][previous[since] < then]
            yield int(lines[index]), np.concatenate(parts)

        last_use[places[old]] = newest[old]
        known = np.insert(known, places[~old], distinct[~old])
        last_use = np.insert(last_use, places[~old], newest[~old])
        start += len(lines)
