"""How much an app slows beside its neighbours: the shared model, then what its own runs and its owner's add."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.run import WALL
from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.evidence import Evidence, Ratio, is_own
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.group_correction import MOST_RUNS, GroupCorrection, GroupRun
from slurm_hetero.predict.load import Load, Neighbour
from slurm_hetero.predict.pair_sum import PairSum
from slurm_hetero.predict.pairs import PairModel, PairRow
from slurm_hetero.predict.seen import Seen
from slurm_hetero.predict.user_influence import bounded

_QUICKLY_FITTED, _GROWTH = 200, 1.25  # while there are so few ratios, such growth is worth a fit
_MODEL_RUNS = 0.15  # against a run in this very company, the model counts as this many
_OWNER_RUNS = 1.0  # against an owner's runs in other companies
_REPEAT_REACH = 0.04
_LIMIT = math.log(1000)  # no slowdown is taken to be beyond this
_LIMIT_ON_WORD = math.log(10)  # nor beyond this on a user's word: it keeps others off their node
_LEVEL_WEIGHT = 0.3  # how long an app runs says less about it than which device suits it


class SlowdownModel:
    def __init__(
        self, ratios: Sequence[Ratio], described: Mapping[str, Array], load: Load, earlier: "SlowdownModel | None"
    ) -> None:
        """With an `earlier` model, a new ratio counts for its own company, and not yet for others."""
        self._load = load
        if earlier and earlier._fitted_to < _QUICKLY_FITTED and len(ratios) > _GROWTH * earlier._fitted_to:
            earlier = None
        self._fitted_to: int = earlier._fitted_to if earlier else len(ratios)
        ratios = list(map(_within_limits, ratios))
        self._pairs: PairModel
        self._pair_sum: PairSum
        self._pairs, self._pair_sum = (earlier._pairs, earlier._pair_sum) if earlier else self._fit(ratios, described)
        self._seen = Seen(ratios)
        self._owner_shifts = self._shifts(ratio for ratio in ratios if ratio.owner is not None and ratio.unanchored < 0)
        self._correction: GroupCorrection = (
            earlier._correction if earlier else GroupCorrection(self._group_runs(ratios))
        )

    def _group_runs(self, ratios: Sequence[Ratio]) -> list[GroupRun]:
        runs = []
        for each in bounded([each for each in ratios if len(each.neighbours) > 1 and each.unanchored < 0])[-MOST_RUNS:]:
            pairs = [self._beside(each.app, each.device, Neighbour(name), each.owner)[0] for name in each.neighbours]
            summed = self._pair_sum.combine(each.device, pairs).centre
            runs.append(GroupRun(each.app, each.device, each.neighbours, summed, each.log_slowdown, each.weight))
        return runs

    def _fit(self, ratios: Sequence[Ratio], described: Mapping[str, Array]) -> tuple[PairModel, PairSum]:
        shared = bounded(ratios)
        pairs = [ratio for ratio in shared if len(ratio.neighbours) == 1]
        groups = [ratio for ratio in shared if len(ratio.neighbours) > 1 and ratio.unanchored < 0]
        model = PairModel(self._rows(pairs), described, self._load.expected)
        pair_sum = PairSum(groups, model, self._load.usual)
        if groups:
            every = itertools.chain(pairs, pair_sum.as_pairs(groups, model, self._load.usual))
            model = PairModel(self._rows(every), described, self._load.expected)
        return model, pair_sum

    def predict(self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None) -> LogEstimate:
        if not neighbours:
            return LogEstimate(0.0, 0.0)
        if len(neighbours) == 1:
            estimate = self._beside(app, device, neighbours[0], user)[1]
        else:
            usual, now = zip(*(self._beside(app, device, each, user) for each in neighbours), strict=True)
            estimate, names = self._pair_sum.combine(device, now), tuple(sorted(each.app or "" for each in neighbours))
            modelled = self._pair_sum.combine(device, usual)
            corrected = modelled.times(self._correction.extra(app, device, names, modelled.centre))
            seen = self._with_own_runs(corrected, app, device, names, user)
            estimate = LogEstimate(
                estimate.centre + seen.centre - modelled.centre, estimate.reach * seen.reach / modelled.reach
            )
        return LogEstimate(max(-_LIMIT, min(_LIMIT, estimate.centre)), min(_LIMIT, estimate.reach))

    def combined(self, device: str, excesses: Sequence[float], app: str | None, names: Sequence[str | None]) -> float:
        summed = self._pair_sum.slowdown(device, excesses)
        if len(names) < 2 or summed <= 0:
            return summed
        return summed * math.exp(self._correction.centre(app, device, names, math.log(summed)))

    def _beside(
        self, app: str | None, device: str, neighbour: Neighbour, user: int | None
    ) -> tuple[LogEstimate, LogEstimate]:
        """Beside this one neighbour: as its app usually is, and as it is now."""
        shifts = self._owner_shifts
        shift = (shifts.get((user, app, device)) or shifts.get((user, app, kind_of(device)), 0.0)) if shifts else 0.0
        usual_load = self._load.usual(app, neighbour.app, device)
        usual = self._pair(app, device, neighbour.app, usual_load, shift, user)
        load = self._load.now(app, neighbour, device, self._pairs.knows(neighbour.app))
        if load == usual_load:
            return usual, usual
        if (factor := load / usual_load) < 1:
            return usual, LogEstimate(usual.centre * factor, usual.reach * max(factor, 0.5))
        # A neighbour that is busier than usual adds what the model says of that much more load.
        more, anyone = load - usual_load, self._pairs.predict(app, None, device)
        return usual, usual.times(LogEstimate(more * max(0.0, anyone.centre), more * anyone.reach))

    def _pair(
        self, app: str | None, device: str, neighbour: str | None, load: float, shift: float, user: int | None
    ) -> LogEstimate:
        full = self._pairs.predict(app, neighbour, device)
        modelled = LogEstimate(max(-_LIMIT, min(_LIMIT, load * (full.centre + shift))), math.sqrt(load) * full.reach)
        return self._with_own_runs(modelled, app, device, (neighbour or "",), user)

    def _with_own_runs(
        self, estimate: LogEstimate, app: str | None, device: str, company: tuple[str, ...], user: int | None
    ) -> LogEstimate:
        kind = kind_of(device)  # its runs from before the models had names count for each of them
        beside = self._seen.beside
        for owner in (None,) if user is None else (None, user):
            if seen := beside((owner, app, device), company) or (
                kind != device and beside((owner, app, kind), company)
            ):
                trust = seen[1] / (seen[1] + _MODEL_RUNS)
                # A single run far outside the interval is more likely an accident than news.
                gap = seen[0] - estimate.centre
                if seen[1] <= 1 and abs(gap) > 3 * estimate.reach:
                    trust *= (3 * estimate.reach / gap) ** 2
                reach = math.hypot(estimate.reach * math.sqrt(1 - trust), _REPEAT_REACH)
                estimate = LogEstimate(estimate.centre + trust * gap, reach)
        return estimate

    def _rows(self, ratios: Iterable[Ratio]) -> Iterator[PairRow]:
        for _, app, device, (neighbour,), value, weight, group, wall in ratios:
            # An unknown offset can't be divided by the load.
            load = self._load.usual(app, neighbour, device) if group < 0 else 1.0
            row = PairRow(app, neighbour, device, value / load, min(1.0, weight) * load, group)
            if wall and group < 0:
                weight = min(1.0, weight * (1 + wall.alone / wall.own)) * load
                row = row._replace(weight=weight, group=wall.unit, offset=wall.alone / load**2)
            yield row._replace(noise=wall.own / load**2) if wall else row

    def _shifts(self, ratios: Iterable[Ratio]) -> dict[tuple[int | None, str | None, str], float]:
        """How much more than the shared model says each owner's app suffers, for each unit of load."""
        sums: dict[tuple[int | None, str | None, str], Array] = defaultdict(lambda: np.zeros(2))
        for owner, app, device, neighbours, value, weight, *_ in ratios:
            loads = [self._load.usual(app, neighbour, device) for neighbour in neighbours]
            pairs = [
                self._pair(app, device, name, load, 0.0, None) for name, load in zip(neighbours, loads, strict=True)
            ]
            missing = value - self._pair_sum.combine(device, pairs).centre
            sums[owner, app, device] += min(1.0, weight) * np.array([missing, sum(loads)])
        return {key: float(missing / (load + _OWNER_RUNS)) for key, (missing, load) in sums.items()}


def _within_limits(ratio: Ratio) -> Ratio:
    limit = _LIMIT if ratio.owner is None else _LIMIT_ON_WORD
    if ratio.unanchored >= 0 or abs(ratio.log_slowdown) < limit:
        return ratio
    return ratio._replace(log_slowdown=math.copysign(limit, ratio.log_slowdown))


def describe(evidence: Evidence, features: Mapping[str, Array]) -> dict[str, Array]:
    """Features for the pair model: those given, and how the app's solo times compare with other apps'."""
    times: dict[str, dict[str, float]] = defaultdict(dict)
    units: dict[str, tuple[int | None, str]] = {}  # one for each app, so that its times compare
    for unit, cell in sorted(
        evidence.alone.items(), key=lambda each: (each[0].source == WALL, each[0].owner is not None)
    ):
        is_heard = unit.job is None and (unit.owner is None or is_own(unit.owner, unit.app))
        if is_heard and units.setdefault(unit.app, (unit.owner, unit.source)) == (unit.owner, unit.source):
            times[unit.app].setdefault(unit.device, cell.centre)
    apps = sorted(times.keys() | features.keys())
    devices = sorted({device for own in times.values() for device in own})
    blocks = []
    if devices:
        matrix = np.ma.masked_invalid([[times.get(app, {}).get(device, np.nan) for device in devices] for app in apps])
        matrix -= matrix.mean(axis=0)
        levels = matrix.mean(axis=1, keepdims=True)
        shared = np.array([[units.get(app, (None,))[0] is None] for app in apps])  # a user's own step may be any size
        blocks.append(np.hstack([(matrix - levels).filled(0).clip(-3, 3), _LEVEL_WEIGHT * levels.filled(0) * shared]))
    if features:
        nothing = np.zeros_like(next(iter(features.values())))
        blocks.append(np.array([features.get(app, nothing) for app in apps]))
    even = [block / max(1e-9, math.sqrt((block**2).sum(axis=1).mean())) for block in blocks]
    return dict(zip(apps, np.hstack(even), strict=True)) if even else {}
