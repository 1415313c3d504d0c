"""The length of the whole run. That of one epoch or one phase is no total."""

import math
import re
from collections.abc import Collection

from slurm_hetero.printed.count import Count
from slurm_hetero.printed.labels import Kind

_UNIT = "(step|iter|epoch)[a-z]*"
_STATEMENT = re.compile(
    rf"(?:^|\brun(?:ning)? (?:for )?|\btraining for |\btotal of )(\d+) {_UNIT}"
    rf"|(?:\b(?:n|num|number of|max|total(?:[_ ]\w+)?|(?:num|max)_train)[_ ]?|(?:^|[^\w ]) ?(?=epochs)){_UNIT}"
    r"['\"]? ?[=:] ?(\d+(?:,\d{3})*)(?=$|[,)}]| [a-z])"
)
_LIMIT = re.compile(
    r"max(?:imum|\.| num\w*| no\.?) |max[_ ]?iter"
)  # where a solver would give up, and it seldom gets there


class Stated:
    """Totals that a line states, such as `max_steps = 900`. One that changes is a phase's, or a running sum."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}

    def note(self, line: str) -> None:
        for found in _STATEMENT.finditer(line):
            unit, total = found[2] or found[3], float((found[1] or found[4]).replace(",", "")[:15])
            # In a line of many settings, one for steps is often a default that goes unused.
            if total and (unit == "epoch" or not (_LIMIT.search(line) or line.count("=") > 2)):
                self._totals[unit] = total if self._totals.get(unit, total) == total else 0

    def of(self, unit: str) -> float | None:
        return self._totals.get(unit) or None


def whole_run(count: Count, counts: Collection[Count], stated: Stated) -> tuple[float, float] | None:
    """The work in it, and what is left of that, in the units of `count`."""
    length = count.total or stated.of(count.label.unit or ("step" if count.label.kind is Kind.BARE else ""))
    if not length or length < count.last:
        return None
    around = [each for each in counts if _counts_the_rounds(each, count)]
    if not count.rounds and any(
        _is_epoch(each) and each.rises and count.set_off < each.rose_in <= count.rose_in for each in counts
    ):
        around = [each for each in around if not _is_epoch(each)]  # it runs on through the epochs
    if not around:
        return None if count.rounds else (length, length - count.last)
    outer, is_epoch = max(around, key=lambda each: each.last), all(map(_is_epoch, around))
    rounds = next((each.total for each in around if each.total), stated.of(outer.label.unit))
    is_alone = is_epoch or len(around) == 1
    is_in_step = abs(count.rounds - outer.advance) <= 1 and not outer.rounds
    are_alike = is_epoch or (count.rounds and not (outer.label.is_phase or outer.has_phases))
    if not (count.total and rounds and rounds >= outer.last and is_alone and is_in_step and are_alike):
        return None
    later_rounds = max(0, rounds - outer.last - (outer.first == 0 or outer.label.is_bar))
    return rounds * length, (later_rounds + 1) * length - count.last


def _is_epoch(count: Count) -> bool:
    return count.label.unit == "epoch"


def _counts_the_rounds(outer: Count, inner: Count) -> bool:
    """It stands still while the inner count runs, and moves on when that has ended or starts again."""
    label, set_off = outer.label, inner.set_off or inner.rose_in
    if outer is inner or label.is_aside or label.is_fractional or outer.stride > 1:
        return False
    is_named = label.is_phase or (label.unit == "epoch" and inner.label.unit != "epoch")
    has_more = outer.last < (outer.total or 0)
    if not outer.rises:  # a number that has been printed once may be anything
        is_prefix = label.leads and not label.is_bar and outer.prints > 2
        is_heading = label.leads or label.has_total or outer.prints > 1
        return (is_named or (has_more and (label.is_named or is_prefix))) and is_heading and outer.began <= set_off
    if not (is_named or has_more or (label.has_total and inner.rounds)):
        return False
    has_ended = inner.rounds > 0 or inner.last + inner.stride > (inner.total or math.inf)
    return outer.rose_in <= set_off or (outer.rose_in > inner.rose_in and has_ended)
