"""How much of a node two apps use, from the agents' readings. Learned slowdown is scaled by it.

So a job that mostly waits is taken to be harmless before it has any runs, and a neighbour that is busier now than
its app usually is counts for more.
"""

import statistics
from dataclasses import dataclass

from slurm_hetero.predict.features import Features

_FLOOR = 0.05  # a job that uses no core still has its memory, its disk and its device


@dataclass(frozen=True, slots=True)
class Neighbour:
    app: str | None
    share: float = 1.0  # of the node's cores
    pressure: float | None = None  # measured now


class Load:
    def __init__(self, features: Features) -> None:
        self._sensitivity, self._pressure = (
            {app: own[name] for app, own in features.items() if 0 <= own.get(name, -1) <= 1}
            for name in ("sensitivity", "pressure")
        )
        self._usual_pressure = max(_FLOOR**2, statistics.fmean(self._pressure.values() or [1.0]))

    def usual(self, app: str | None, neighbour: str | None) -> float:
        return self._of(app, self._pressure.get(neighbour or "", self._usual_pressure))

    def now(self, app: str | None, neighbour: Neighbour, has_runs: bool) -> float:
        if neighbour.app in self._pressure or not has_runs:
            expected = self._pressure.get(neighbour.app or "", neighbour.share)
            return self._of(app, expected if neighbour.pressure is None else neighbour.pressure)
        # Its runs came without readings, so there is nothing to compare today's with.
        return self.usual(app, neighbour.app)

    def _of(self, app: str | None, pressure: float) -> float:
        return max(_FLOOR, self._sensitivity.get(app or "", 1.0)) * (
            pressure + _FLOOR * self._usual_pressure * (1 - pressure)
        )
