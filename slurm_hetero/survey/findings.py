"""All that the survey finds of each part, and its verdict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from slurm_hetero.model.job import GATE_SECONDS
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.survey.history import History
from slurm_hetero.survey.losses import losses_of
from slurm_hetero.survey.models import model_speeds
from slurm_hetero.survey.parts import parts_of
from slurm_hetero.survey.pinning import Pinning, pinning_of
from slurm_hetero.survey.ranges import Range
from slurm_hetero.survey.replay import WAIT_FOR_LOAD, Figures, as_recorded, replay
from slurm_hetero.survey.samples import Source
from slurm_hetero.survey.sharing import Sharing

FEWEST_JOBS = 100
# The least that is worth an install: shares of the hours, of the mean wait, and of the jobs.
WORTH_HOURS, WORTH_WAIT, WORTH_JOBS, WORTH_SECONDS = 0.05, 0.1, 0.005, 300
_WORTH_A_REPLAY = 0.01  # of the hours
_SWAPPED = 0.25  # of the hours, which may change models even where none has room
_SAVED_IF_UNKNOWN = 0.5  # at the most, by a move between two models that were never compared


class Verdict(IntEnum):
    TOO_FEW_JOBS = auto()
    TOO_LITTLE = auto()
    NONE_FOUND = auto()  # the models were compared, though not closely enough to rule a gain out
    NOT_CLEAR = auto()
    WORTH_IT = auto()


@dataclass(frozen=True)
class Case:
    """The figures with slurm-hetero, and which of them are better or worse beyond doubt."""

    figures: Figures
    verdict: Verdict
    gains: tuple[str, ...] = ()  # names of figures
    costs: tuple[str, ...] = ()
    replayed: int = 0  # jobs


@dataclass(frozen=True)
class Findings:
    source: Source
    pinning: Pinning
    lost_to_neighbours: Range
    now: Figures
    as_asked: Case
    unpinned: Case | None  # if enough jobs are pinned, and to some cost


def findings(
    history: History,
    shared: Sharing,
    samples: int,
    settings: Settings,
    on_replay: Callable[[str], object] = len,
    unpins: bool = True,
) -> Iterator[Findings]:
    for part in parts_of(history):
        speeds, slowdowns = model_speeds(part), {each.app: each.ratio.value for each in shared.slowed(part.unit)}
        source = Source(part, speeds, losses_of(part, speeds), slowdowns, shared.crowded)
        pinning, crowding, now = pinning_of(part), shared.lost_hours(part.unit), as_recorded(source)
        hours, least = history.hours[part.jobs], _WORTH_A_REPLAY * part.hours
        asked, freed = (source.choices(part.jobs, unpinned).sum(axis=1) for unpinned in (False, True))
        models_matter = speeds.differ or now.lost.value >= 1
        has_jobs = len(part.jobs) >= FEWEST_JOBS and bool(part.nodes)
        may_gain = (models_matter and hours[asked > 1].sum() > least) or crowding.value > least
        may_unpin = (
            unpins
            and hours[freed > asked].sum() > WORTH_HOURS * part.hours
            and (speeds.differ or pinning.wanted > least)
        )
        cases = {
            unpinned: _judged(source, now, *replay(source, unpinned, samples, settings, on_replay))
            for unpinned, is_due in ((False, may_gain), (True, may_unpin))
            if is_due and has_jobs
        }
        as_asked = cases.get(False) or _without_a_replay(source, now, has_jobs)
        yield Findings(source, pinning, crowding, now, as_asked, cases.get(True))


def known_figures(history: History) -> list[str]:
    """The names of those that the export's columns can give."""
    return ["hours_saved"] + ["wait"] * history.says_waits + ["lost"] * history.says_losses


def _judged(source: Source, now: Figures, ours: Figures, replayed: int) -> Case:
    part = source.part
    gains = {
        "hours_saved": (ours.hours_saved, WORTH_HOURS * part.hours),
        "wait": (ours.wait.onto(now.wait.value, -1), max(WORTH_SECONDS, WORTH_WAIT * now.wait.value)),
        "lost": (ours.lost.onto(now.lost.value, -1), WORTH_JOBS * len(part.all_jobs)),
    }
    gains = {name: each for name, each in gains.items() if name in known_figures(part.history)}
    better = tuple(name for name, (gain, worth) in gains.items() if gain.low > 0 and gain.value >= worth)
    worse = tuple(name for name, (gain, worth) in gains.items() if gain.high < 0 and gain.value <= -worth)
    is_open = (
        any(gain.high >= worth for gain, worth in gains.values())
        or most_saved(source, only_unknown=True) >= WORTH_HOURS * part.hours
    )
    verdict = Verdict.WORTH_IT if better else Verdict.NOT_CLEAR if is_open else Verdict.TOO_LITTLE
    return Case(ours, verdict, better, worse, replayed)


def _without_a_replay(source: Source, now: Figures, has_jobs: bool) -> Case:
    """The history shows nothing to act on. What is left is what it cannot rule out."""
    most = most_saved(source)
    worth = WORTH_HOURS * source.part.hours
    was_compared = source.part.history.says_requests and most_saved(source, only_unknown=True) < worth
    verdict = Verdict.TOO_LITTLE if most < worth else Verdict.NONE_FOUND if was_compared else Verdict.NOT_CLEAR
    wait, reach = now.wait.value, now.wait.value * WAIT_FOR_LOAD * most / max(1e-9, source.part.hours)
    figures = Figures(Range(0, -most, most), Range(wait, max(0, wait - reach), wait + reach + GATE_SECONDS), now.lost)
    return Case(figures, verdict if has_jobs else Verdict.TOO_FEW_JOBS)


def most_saved(source: Source, only_unknown: bool = False) -> float:
    """If one model is as fast as its range allows, and is filled with jobs from the others."""
    part, speeds, history = source.part, source.speeds, source.part.history
    jobs, most = part.jobs[history.nodes[part.jobs] == 1], 0.0
    may_use = part.allowed if history.says_requests else part.fits
    for target, spare in enumerate(part.spare_hours):
        own = jobs[may_use[jobs, target] & (part.model[jobs] != target)]
        hours = np.bincount(part.model[own], history.hours[own], len(part.kinds))
        known = [max(0, 1 - 1 / speeds.ratio(model, target).high) * (not only_unknown) for model in range(len(hours))]
        saved = hours @ np.where(speeds.compared[target], known, _SAVED_IF_UNKNOWN)
        most = max(most, float(saved * min(1, max(spare, _SWAPPED * part.hours) / max(1e-9, hours.sum()))))
    return most
