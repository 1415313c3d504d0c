"""What finished jobs say about each app: its usual load, and the devices that it has run on."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from slurm_hetero.model.run import JobSummary

_NEWEST_WEIGHT = 0.3


class Experience:
    def __init__(self, summaries: Iterable[JobSummary] = ()) -> None:
        """`summaries` are oldest first."""
        self.features: dict[str, dict[str, float]] = defaultdict(dict)
        self._tried: dict[str, set[str]] = defaultdict(set)
        self._proven: dict[tuple[int, str], set[str]] = defaultdict(set)
        self._successes: Counter[str] = Counter()
        for summary in summaries:
            if summary.app is not None:
                self._add(summary.app, summary)

    def _add(self, app: str, summary: JobSummary) -> None:
        self._tried[app].add(summary.device)
        if not summary.succeeded:
            self._proven[summary.user, app].discard(summary.device)
            return
        self._successes[app] += 1
        if summary.listed:
            self._proven[summary.user, app].add(summary.device)
        for name, value in summary.features.items():
            usual = self.features[app].get(name, value)
            self.features[app][name] = usual + _NEWEST_WEIGHT * (value - usual)

    def proven_devices(self, user: int, app: str) -> frozenset[str]:
        """Where this user's jobs with a device list have succeeded, unless the last one there failed."""
        return frozenset(self._proven.get((user, app), ()))

    def tried_devices(self, app: str) -> frozenset[str]:
        return frozenset(self._tried.get(app, ()))

    def trial_is_due(self, app: str, budget: float) -> bool:
        """One trial is due after an app's first success, and one more for each 1/budget successes."""
        successes = self._successes[app]
        return budget > 0 and successes > 0 and len(self.tried_devices(app)) - 1 <= budget * successes
