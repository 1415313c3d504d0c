"""How much of a node two apps use, from the agents' readings. Learned slowdown is scaled by it.

So a job that mostly waits is taken to be harmless before it has any runs, and a neighbour that is busier now than
its app usually is counts for more.
"""

import math
import statistics
from typing import NamedTuple

from slurm_hetero.model.device import is_cpu
from slurm_hetero.predict.features import Features
from slurm_hetero.predict.pairs import PRIOR

_FLOOR = 0.05  # a job that uses no core still has its memory, its disk and its device
_OVERREACH = 1.3
_OVERLAP = 0.5  # of the time by which two jobs together overfill a GPU, the share that each waits


class Neighbour(NamedTuple):
    app: str | None
    share: float = 1.0  # of the node's cores
    pressure: float | None = None  # measured now
    same_device: bool = True  # or else it shares only the host of a job on an accelerator
    gpu_pressure: float | None = None  # measured now

    @property
    def overreaches(self) -> bool:
        """It is seen to take far more of the node than it holds, so others there cannot have all of theirs."""
        return (self.pressure or 0.0) > _OVERREACH * self.share + _FLOOR


class Load:
    def __init__(self, features: Features, on_host: bool) -> None:
        """Two jobs on one accelerator count in full, unless one is seen to leave it idle."""
        self._on_host = on_host
        self._sensitivity, self._pressure, self._gpu_pressure = (
            {app: own[name] for app, own in features.items() if 0 <= own.get(name, -1) <= 1}
            for name in ("sensitivity", "pressure", "gpu_pressure")
        )
        self._usual_pressure = max(_FLOOR**2, statistics.fmean(self._pressure.values() or [1.0]))
        # Runs are divided by this, so the few idle apps that a new site has measured must not bring it near zero.
        self._unmeasured_pressure = statistics.fmean([1.0, *self._pressure.values()])
        self._usual_gpu_pressure = statistics.fmean(self._gpu_pressure.values() or [1.0])

    def expected(self, app: str | None, neighbour: str | None, device: str) -> float:
        """The log slowdown that two apps' use of a GPU suggests, over that of any two apps."""
        if self._on_host or is_cpu(device) or not self._gpu_pressure:
            return 0.0
        busy = sum(self._gpu_pressure.get(each or "", self._usual_gpu_pressure) for each in (app, neighbour))
        return math.log1p(_OVERLAP * max(0.0, busy - 1) + _FLOOR * busy / 2) - PRIOR.centre

    def usual(self, app: str | None, neighbour: str | None, device: str) -> float:
        if not (self._on_host or is_cpu(device)):
            return 1.0
        return self._of(app, self._pressure.get(neighbour or "", self._unmeasured_pressure))

    def now(self, app: str | None, neighbour: Neighbour, device: str, has_runs: bool) -> float:
        if (self._on_host or is_cpu(device)) and (neighbour.app in self._pressure or not has_runs):
            expected = self._pressure.get(neighbour.app or "", neighbour.share)
            return self._of(app, expected if neighbour.pressure is None else neighbour.pressure)
        if not (self._on_host or is_cpu(device) or neighbour.gpu_pressure is None):
            usual = self._gpu_pressure.get(neighbour.app or "") if has_runs else 1.0
            if usual is not None:
                return min(1.0, max(_FLOOR, neighbour.gpu_pressure) / max(_FLOOR, usual))
        # Its runs came without readings, so there is nothing to compare today's with.
        return self.usual(app, neighbour.app, device)

    def _of(self, app: str | None, pressure: float) -> float:
        return max(_FLOOR, self._sensitivity.get(app or "", 1.0)) * (
            pressure + _FLOOR * self._usual_pressure * (1 - pressure)
        )
