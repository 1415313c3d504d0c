"""Slurm's host lists, such as `rack[1-2]n[08-11],head`, read and written.

Each steered job excludes all but a few nodes. To write such a list of 10,000, ClusterShell and python-hostlist take
10 to 140 ms, which is about 1,000 times as long as this does.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

MOST_NAMES = 100_000
_LONGEST_NAME = 255
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_ENTRY = re.compile(r"(?:[^,\[\]]++|\[[^\[\]]*+\])++")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
# Not every version of Slurm reads text after the brackets, so only a number that ends a name is folded.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})", flags=re.DOTALL)
_Family = tuple[str, bool]  # what comes before the number that ends a name, and whether there is one
_Span = tuple[str, str]  # its first number and its last, as they are written


def expand(text: str) -> list[str]:
    """In the order given, and each name once. Raises ValueError, before it has made too many."""
    if re.search(r"[\[\]]", _BRACKETS.sub("", text)):
        raise ValueError("its brackets are nested, or not closed")
    names: list[str] = []
    for entry in _ENTRY.findall(text):
        parts = _BRACKETS.split(entry)
        texts, groups = parts[::2], [list(_spans(each)) for each in parts[1::2]]
        if sum(map(len, texts)) + sum(max(width for _, width in group) for group in groups) > _LONGEST_NAME:
            raise ValueError(f"a name is longer than {_LONGEST_NAME} characters")
        if len(names) + math.prod(sum(len(span) for span, _ in group) for group in groups) > MOST_NAMES:
            raise ValueError(f"it has more than {MOST_NAMES:,} names")
        made = texts[:1]
        for group, after in zip(groups, texts[1:], strict=True):
            ends = [str(number).zfill(width) + after for span, width in group for number in span]
            made = [start + end for start in made for end in ends]
        names += made
    return list(dict.fromkeys(names))


def _spans(text: str) -> Iterator[tuple[range, int]]:
    """Each with the width of its first number, to which Slurm pads the rest."""
    for part in text.split(","):
        if not (ends := _SPAN.fullmatch(part)) or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise ValueError(f"{part[:40]!r} is neither a number nor a rising range")
        yield span, len(ends[1])


def fold(names: Iterable[str]) -> str:
    """The same text for any order of the names."""
    return ",".join(text for _, text in _folded.__wrapped__(frozenset(names)).values())


def fold_without(names: frozenset[str], left_out: Iterable[str]) -> str:
    """For a set that is asked about again and again. It goes through only the names that are left out."""
    gaps = _numbers(names.intersection(left_out))
    entries = (
        _entry(family[0], list(_cut(spans, gaps[family]))) if family in gaps else text
        for family, (spans, text) in _folded(names).items()
    )
    return ",".join(filter(None, entries))


def split_number(name: str) -> tuple[str, str]:
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


@functools.lru_cache(maxsize=64)
def _folded(names: frozenset[str]) -> dict[_Family, tuple[list[_Span], str]]:
    folded = {}
    for family, numbers in sorted(_numbers(names).items()):
        spans: list[_Span] = []
        for number in numbers:
            follows = spans and number == _add(spans[-1][1], 1, len(spans[-1][0]))
            spans.append((spans.pop()[0] if follows else number, number))
        folded[family] = spans, _entry(family[0], spans)
    return folded


def _numbers(names: frozenset[str]) -> dict[_Family, list[str]]:
    """The shortest first, and then the lowest."""
    numbers: dict[_Family, list[str]] = defaultdict(list)
    for prefix, number in map(split_number, sorted(sorted(names), key=len)):
        numbers[prefix, bool(number)].append(number)
    return numbers


def _cut(spans: list[_Span], gaps: list[str]) -> Iterator[_Span]:
    gaps = gaps[::-1]
    for first, last in spans:
        gap = None
        while gaps and (len(gaps[-1]), gaps[-1]) <= (len(last), last):
            if (gap := gaps.pop()) != first:
                yield first, _add(gap, -1, len(first))
            first = gap and _add(gap, 1, len(first))
        if gap != last:
            yield first, last


def _add(number: str, step: int, width: int) -> str:
    return str(int(number) + step).zfill(width)


def _entry(prefix: str, spans: list[_Span]) -> str:
    numbers = ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
    return f"{prefix}[{numbers}]" if "," in numbers or "-" in numbers else prefix + numbers if spans else ""
