"""The part of the report that compares the jobs that were placed with those that were held out."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from matplotlib.axes import Axes

from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.text import counted
from slurm_hetero.page import Page
from slurm_hetero.predict.comparison import (
    CONFIDENCE,
    FEWEST,
    MEASURES,
    Comparison,
    Entrant,
    Entrants,
    Measure,
    compare,
)
from slurm_hetero.report.names import user_name

_USERS_SHOWN = 10
_ODD_DRAW = 4  # standard deviations
_WORDS: dict[Measure, tuple[str, str, str]] = {
    "run_time": ("run time", "shorter", "longer"),
    "lost_jobs": ("lost jobs", "fewer", "more"),
    "billing": ("billing", "lower", "higher"),
}


def measured_gain(page: Page, jobs: Sequence[JobSummary]) -> None:
    page.heading("The measured gain")
    if not (entrants := Entrants(jobs).all):
        page.text(
            "No job was drawn for a comparison. Set holdout = 0.1 in the [policy] to leave a tenth of the marked jobs "
            "to Slurm, chosen at random. Those jobs are not kept off the devices that would lose them."
        )
        return
    found = compare(entrants)
    page.text(" ".join(f"{_WORDS[each][0].capitalize()}: {_verdict(found, each)}." for each in MEASURES))
    if found.effects:
        page.plot("Placed jobs against those left to Slurm", lambda axes: _draw(axes, found), 1.9)
    page.table(
        ["placed, against left to Slurm", "change", f"{CONFIDENCE:.0%} interval"], [_row(found, m) for m in MEASURES]
    )
    page.text(
        f"{counted(found.placed, 'submission')} drawn to be placed, and {found.held_out:,} to be left to Slurm. Each "
        "stays in its group whatever was then done with it, and an array counts once. The intervals allow for a look "
        "every day. Run time and billing are those of the typical job, without the jobs that failed at once or could "
        "not use their device. A job is lost if it runs out of time or cannot use its device, and is not rescued."
    )
    if _is_odd_draw(entrants):
        page.text(
            "The groups' sizes do not fit the share that was set. Jobs may have been cancelled for the group that they "
            "drew, or one group's may wait much longer. Take these figures with care."
        )
    page.text(
        "Waits are left out: both groups share one queue, so each one's waits come from the other's jobs too. They "
        "also compete for the fast devices. So this is what a job gains by being placed here, among the others. It is "
        "not what the whole site gains over plain Slurm, which can be less or more."
    )
    _users(page, entrants)


def _verdict(found: Comparison, measure: Measure) -> str:
    _, better, worse = _WORDS[measure]
    return {1: f"{better} when placed", -1: f"{worse} when placed", 0: "not yet clear"}[found.verdict(measure)]


def _row(found: Comparison, measure: Measure) -> list[str]:
    if (effect := found.effects.get(measure)) is None:
        return [_WORDS[measure][0], "unknown", f"it takes {FEWEST} submissions in each group"]
    value, low, high = (f"{100 * each:+.1f}" for each in effect)
    unit = " in 100 jobs" if measure == "lost_jobs" else "%"
    return [_WORDS[measure][0], value + unit, f"{low} to {high}{unit}"]


def _draw(axes: Axes, found: Comparison) -> None:
    for measure, effect in found.effects.items():
        name, colour = _WORDS[measure][0], {1: "C0", -1: "C3", 0: "grey"}[found.verdict(measure)]
        axes.plot([100 * effect.low, 100 * effect.high], [name, name], color=colour, linewidth=3)
        axes.plot([100 * effect.value], [name], "o", color=colour, markersize=9)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="change when placed, in % or in 100 jobs. Left is better.", ylim=(len(found.effects) - 0.5, -0.5))


def _is_odd_draw(entrants: Collection[Entrant]) -> bool:
    surplus = sum(each.held_out - each.share for each in entrants)
    return abs(surplus) > 1 + _ODD_DRAW * math.sqrt(sum(each.share * (1 - each.share) for each in entrants))


def _users(page: Page, entrants: Collection[Entrant]) -> None:
    """Those who have paid most for the comparison come first."""
    by_user: dict[int, list[Entrant]] = defaultdict(list)
    for each in entrants:
        by_user[each.user].append(each)
    rows = [(user_name(user), _counts(own)) for user, own in by_user.items()]
    rows.sort(key=lambda row: row[1][::-1], reverse=True)
    page.table(
        ["user", "jobs placed", "lost", "jobs left to Slurm", "lost"],
        [[name, *map("{:,}".format, own)] for name, own in [("all", _counts(entrants)), *rows[:_USERS_SHOWN]]],
    )


def _counts(entrants: Collection[Entrant]) -> tuple[int, ...]:
    groups = ([each for each in entrants if each.held_out == group] for group in (False, True))
    return tuple(count for own in groups for count in (sum(e.jobs for e in own), sum(e.lost for e in own)))
