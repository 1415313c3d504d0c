"""What each app's own runs have shown beside each company. There can be one company for every run, so it is packed."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from slurm_hetero.model.run import UNKNOWN_APP
from slurm_hetero.predict.evidence import Ratio

_SURE_WALLS = 0.01  # a variance
_Whose = tuple[int | None, str | None, str]  # on whose word, the app and the device
_Company = tuple[str, ...]


class Seen:
    def __init__(self, ratios: Iterable[Ratio]) -> None:
        by_app: dict[_Whose, list[Ratio]] = defaultdict(list)
        for ratio in ratios:
            if ratio.unanchored < 0 and UNKNOWN_APP not in ratio.neighbours:
                by_app[ratio.owner, ratio.app, ratio.device].append(ratio)
        self._companies, self._slowdowns, self._runs = list[_Company](), array("d"), array("d")
        self._spans: dict[_Whose, tuple[int, int]] = {}  # of its companies, which are sorted
        shared: dict[_Company, _Company] = {}
        for whose, own in by_app.items():
            first = len(self._companies)
            for company, (slowdown, runs) in sorted(_means(own).items()):
                self._companies.append(shared.setdefault(company, company))
                self._slowdowns.append(slowdown)
                self._runs.append(runs)
            self._spans[whose] = first, len(self._companies)

    def beside(self, whose: _Whose, company: _Company) -> tuple[float, float] | None:
        """The log slowdown, and the runs behind it."""
        first, end = self._spans.get(whose, (0, 0))
        index = bisect_left(self._companies, company, first, end)
        is_seen = index < end and self._companies[index] == company
        return (self._slowdowns[index], self._runs[index]) if is_seen else None


def _means(ratios: Iterable[Ratio]) -> dict[_Company, tuple[float, float]]:
    means: dict[_Company, tuple[float, float]] = {}
    for ratio in ratios:
        value, weight = means.get(ratio.neighbours, (0.0, 0.0))
        # Noisy wall times are in the model already, and there they are set against many others.
        more = ratio.weight * (min(1.0, _SURE_WALLS / (ratio.wall.own + ratio.wall.alone)) if ratio.wall else 1)
        means[ratio.neighbours] = value + (ratio.log_slowdown - value) * more / (weight + more), weight + more
    return means
