"""Whether jobs that share only a host slow each other at this site. At many they do not, so it has to be shown.

A measurement that was made for the purpose shows it at once. Ordinary jobs vary for reasons of their own, so each only
casts a vote: its log time in its largest company, less that in its smallest.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from slurm_hetero.model.device import is_cpu
from slurm_hetero.model.run import CORE_WAIT, PROFILE, RATES, WALL, Run
from slurm_hetero.predict.evidence import heard_by

_MEASURED, _NOTICED = 0.05, 0.02  # the least log slowdown that counts: in one measurement, and as the mean of votes
_STANDARD_ERRORS, _STANDARD_ERRORS_FOR_APP = 3.0, 4.0  # the test is made at every fit, and for every app
_PRIOR_SPREAD, _PRIOR_VOTES = 0.2, 2
_LARGEST_VOTE = 0.5
_FEIGNED, _FEWEST_IN_TURN = 2.0, 8
_Hearer = tuple[bool, int | None]  # whether it is for jobs on a CPU, and the one user for whom it counts, or None


class Interference:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.shown: set[_Hearer] = set()
        self._votes = [0, 0]  # on accelerators, and on CPUs
        units: dict[tuple[object, ...], list[Run]] = defaultdict(list)
        for run in runs:
            if is_cpu(run.device) or not run.neighbours:
                units[run.owner, run.app, run.device, run.source, run.cores, run.gpus].append(run)
        votes: dict[tuple[_Hearer, str | None], list[float]] = defaultdict(list)
        for own in units.values():
            first = own[0]
            hearer = is_cpu(first.device), heard_by(first.owner, first.app)
            measured = list(_measured([run for run in own if _is_measurement(run)]))
            if any(abs(each) > _MEASURED for each in measured):
                self.shown.add(hearer)
            within, between = _votes([run for run in own if not _is_measurement(run)])
            votes[hearer, None] += within
            votes[hearer, first.app] += within
            self._votes[hearer[0]] += (len(within) + len(measured)) * (hearer[1] is None)
            if len(between) >= _FEWEST_IN_TURN and _is_clear(between, _STANDARD_ERRORS_FOR_APP, _feigned(between)):
                self.shown.add(hearer)
        for (hearer, app), values in votes.items():
            if values and _is_clear(values, _STANDARD_ERRORS_FOR_APP if app else _STANDARD_ERRORS, _NOTICED):
                self.shown.add(hearer)

    @classmethod
    def assumed(cls) -> "Interference":
        assumed = cls()
        assumed.shown = {(False, None), (True, None)}
        return assumed

    def is_shown(self, device: str, same_device: bool, user: int | None) -> bool:
        """Jobs on one accelerator need no proof."""
        on_cpu = is_cpu(device)
        return (same_device and not on_cpu) or (on_cpu, None) in self.shown or (on_cpu, user) in self.shown

    def doubt_left(self, device: str) -> float:
        """From 1 toward 0, as jobs go on showing none."""
        return _PRIOR_VOTES / (_PRIOR_VOTES + self._votes[is_cpu(device)])


def _is_measurement(run: Run) -> bool:
    """A run that has no date is from somebody's table."""
    return run.source in ("", PROFILE, CORE_WAIT) or run.time is None


def _measured(runs: Sequence[Run]) -> Iterator[float]:
    """The log time in each company, less that in the smallest."""
    jobs: dict[int | None, dict[tuple[str, ...], list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        job = None if run.source in RATES else run.job
        jobs[job][run.neighbours + run.host_neighbours].append(math.log(run.seconds))
        if run.source == CORE_WAIT:
            jobs[job][()] = [0.0]
    for companies in jobs.values():
        first, *others = (statistics.median(companies[each]) for each in sorted(companies, key=len))
        yield from (each - first for each in others)


def _votes(runs: Sequence[Run]) -> tuple[list[float], list[float]]:
    """Those of jobs whose company changed, and those of two jobs that ended in turn, each in one company."""
    jobs: dict[object, list[Run]] = defaultdict(list)
    for index, run in enumerate(runs):
        jobs[run.job or (index,)].append(run)
    within, steady = [], []
    for own in jobs.values():
        if (vote := _vote(own)) is not None:
            within.append(max(-_LARGEST_VOTE, min(_LARGEST_VOTE, vote)))
        elif own[0].source in (WALL, *RATES):
            steady.append(own[0])
    return within, list(_in_turn(sorted(steady, key=lambda run: run.time or 0)))


def _in_turn(runs: Sequence[Run]) -> Iterator[float]:
    """An app's jobs come in sweeps, so only those that follow each other compare. None votes twice."""
    before = None
    for run in runs:
        if before and (vote := _vote([before, run])) is not None:
            yield vote
            before = None
        else:
            before = run


def _vote(runs: Sequence[Run]) -> float | None:
    by_count: dict[int, list[float]] = defaultdict(list)
    for run in runs:
        by_count[len(run.neighbours) + len(run.host_neighbours)].append(math.log(run.seconds))
    if len(by_count) < 2:
        return None
    return statistics.fmean(by_count[max(by_count)]) - statistics.fmean(by_count[min(by_count)])


def _feigned(votes: Sequence[float]) -> float:
    """Long jobs meet more company than short ones. That alone can make the votes' mean 1.3 times their spread."""
    return _FEIGNED * statistics.stdev(votes)


def _is_clear(votes: Sequence[float], standard_errors: float, margin: float) -> bool:
    """Whether their mean is beyond the margin, on either side."""
    mean = statistics.fmean(votes)
    squares = sum((each - mean) ** 2 for each in votes) + _PRIOR_VOTES * _PRIOR_SPREAD**2
    error = math.sqrt(squares / (len(votes) - 1 + _PRIOR_VOTES) / len(votes))
    return abs(mean) - max(margin, _NOTICED) > standard_errors * error
