"""Rates from counters that only rise."""

from collections.abc import Hashable

from slurm_hetero.model.sample import Readings


class Rates:
    def __init__(self) -> None:
        self._before: dict[Hashable, float] = {}
        self._counts: dict[Hashable, float] = {}
        self._now, self._seconds = float("inf"), 0.0

    def begin(self, now: float) -> None:
        """Call it once for each sample. A counter that is not given in one sample is forgotten."""
        self._before, self._counts, self._now, self._seconds = self._counts, {}, now, now - self._now

    def of(self, key: Hashable, count: float | None, wraps_at: float | None = None) -> float | None:
        """None at first sight, and for a counter that was reset."""
        if count is None:
            return None
        self._counts[key], before = count, self._before.get(key)
        if before is None or self._seconds <= 0 or (count < before and not wraps_at):
            return None
        return ((count - before) % wraps_at if wraps_at else count - before) / self._seconds

    def each(self, owner: Hashable, counts: dict[str, float]) -> Readings:
        return {name: rate for name, count in counts.items() if (rate := self.of((owner, name), count)) is not None}
