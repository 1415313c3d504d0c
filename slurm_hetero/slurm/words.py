"""Slurm's small notations: host lists, GRES, sizes, times, array indexes and feature expressions."""

import functools
import re
import sys
from collections.abc import Iterable

from slurm_hetero.model.ending import Ending
from slurm_hetero.model.resources import Gres
from slurm_hetero.slurm import host_lists

_MOST_FEATURE_SETS = 64


def present(text: str) -> str | None:
    return None if text in ("", "(null)", "N/A", "n/a", "None", "NONE", "Unknown") else text


@functools.lru_cache(maxsize=256)  # so that jobs that were submitted together share their times
def number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def ending(state: str, status: str) -> Ending:
    """Slurm 22.05 prints the status as wait(2) gives it, and later versions as `CODE:SIGNAL`."""
    if state != "FAILED":  # then it tells only how Slurm stopped the job
        return Ending(state)
    first, colon, second = status.partition(":")
    raw = number(first) or 0
    code, signal = (raw, number(second)) if colon else (raw >> 8 & 0xFF, raw & 0x7F)
    return Ending(state, code or None, signal or None)


def names(text: str) -> list[str]:
    return text.split(",") if present(text) else []


def fields(line: str) -> dict[str, str]:
    """From `KEY=VALUE KEY=VALUE`."""
    return dict(word.split("=", 1) for word in line.split() if "=" in word)


def hosts(text: str) -> tuple[str, ...]:
    if not present(text):
        return ()
    return _expanded(text) if "[" in text or "," in text else (sys.intern(text),)


@functools.lru_cache(maxsize=256)
def host_set(text: str) -> frozenset[str]:
    return frozenset(hosts(text))


def hosts_from_a_user(text: str) -> tuple[str, ...]:
    """Not remembered, since a few characters can name 100,000 nodes."""
    return _expanded.__wrapped__(text) if text else ()


@functools.lru_cache(maxsize=256)
def _expanded(text: str) -> tuple[str, ...]:
    try:
        return tuple(map(sys.intern, host_lists.expand(text)))
    except ValueError as error:
        raise ValueError(f"bad host list {text[:80]!r}: {error}") from error


def host_list(names: Iterable[str]) -> str:
    names = list(names)
    return "".join(names) if len(names) < 2 else host_lists.fold(names)


@functools.lru_cache(maxsize=256)
def seconds(text: str) -> float | None:
    """From `[DAYS-][HOURS:]MINUTES:SECONDS`. None for no limit."""
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not match:
        return None
    days, hours, minutes, rest = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


def megabytes(text: str) -> int:
    power = "KMGTP".find(text[-1].upper())
    return round(float(text) if power < 0 else float(text[:-1]) * 1024.0 ** (power - 1))


@functools.lru_cache(maxsize=4096)
def gres_list(text: str) -> tuple[Gres, ...]:
    """From a node's or a job's GRES, such as `gpu:a100:4(S:0,1),phi:1`, `gres:gpu:2` or `gres/gpu=2`."""
    found = []
    for entry in re.sub(r"\([^()]*\)", "", present(text) or "").split(","):
        if "=" in entry and not entry.startswith("gres"):
            continue  # another trackable resource, such as cpu=2
        name, *rest = re.split("[:=]", re.sub("^gres[:/]", "", entry))
        count = 1
        if rest and (match := re.fullmatch(r"(\d+)([KMGTP]?)", rest[-1])):
            count = int(match[1]) * 1024 ** " KMGTP".index(match[2] or " ")
            rest.pop()
        if name and name != "cpu":
            found.append(Gres(name, next((part for part in rest if part not in ("", "no_consume")), None), count))
    # One GPU can be listed twice: with its model, and in the untyped total.
    return tuple(
        gres
        for gres in found
        if gres.model or not 0 < gres.count == sum(other.count for other in found if other.model and other.serves(gres))
    )


def gpus_in_use(text: str, names: tuple[str, ...]) -> tuple[int, ...]:
    """The GPUs that these GRES are on, from `gpu:a100:2(IDX:0,2)` or `shard:3(0/4,3/4)`."""
    gpus: set[int] = set()
    for name, detail in re.findall(r"(?:^|,)(\w+)(?::\(null\))?[^(,]*\(([^()]*)\)", text):
        if name in names and detail.startswith("IDX:"):
            gpus.update(*array_indexes(detail)[0])
        elif name in names:
            gpus.update(index for index, used in enumerate(detail.split(",")) if re.match(r"[1-9]\d*/", used))
    return tuple(sorted(gpus))


def gres_text(gres: Gres) -> str:
    return ":".join(part for part in (gres.name, gres.model, str(gres.count)) if part)


@functools.lru_cache(maxsize=1024)
def array_indexes(text: str) -> tuple[tuple[range, ...], int | None]:
    """From `1,4-20:2%3`: the indexes, and how many tasks may run at once."""
    indexes, _, throttle = text.partition("%")
    spans = re.findall(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", indexes)
    ranges = tuple(range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans)
    return ranges, number(throttle)


def constraint(sets: tuple[frozenset[str], ...]) -> str:
    """The reverse of `feature_sets`."""
    terms = ["&".join(sorted(each)) for each in sets]
    return "|".join(f"({term})" if "&" in term and len(terms) > 1 else term for term in terms)


@functools.lru_cache(maxsize=1024)
def feature_sets(expression: str) -> tuple[frozenset[str], ...] | None:
    """The sets of features that each satisfy a constraint. None for counts, brackets and unclear mixes."""
    if not present(expression):
        return (frozenset(),)
    if re.fullmatch(r"[^&|,()\[\]*]+", expression):
        return (frozenset([expression]),)
    # Slurm nests parentheses only one deep.
    if (inner := re.fullmatch(r"\(([^()]+)\)", expression)) is not None:
        return feature_sets(inner[1])
    pieces = re.split(r"([&|,])(?![^()]*\))", expression)
    operators = {"&" if operator == "," else operator for operator in pieces[1::2]}
    if len(operators) != 1 or not all(pieces):
        return None
    sets: list[frozenset[str]] = [] if operators == {"|"} else [frozenset()]
    for piece in pieces[::2]:
        options = feature_sets(piece)
        if options is None:
            return None
        sets = [*sets, *options] if operators == {"|"} else [have | more for have in sets for more in options]
        if len(sets) > _MOST_FEATURE_SETS:
            return None
    return tuple(sets)
