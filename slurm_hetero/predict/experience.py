"""What finished jobs say about each app: its usual load, power and GPU memory, and the devices it has run on."""

import copy
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.forgetting import Forgotten
from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.sample import GPU_MEMORY_PEAK, GPU_POWER, POWER
from slurm_hetero.predict.attempts import Attempts, attempt_of

T = TypeVar("T")
_NEWEST_WEIGHT = 0.3
_FEW_JOBS = 2
_PEAKS_KEPT = 20  # so that one large input is forgotten in time
_CLEARLY_MORE = 1.05


@dataclass(slots=True)
class Use:
    """One user's jobs of one app."""

    jobs: Counter[str] = field(default_factory=Counter)  # by device
    last_end: int = 0


class Experience:
    def __init__(self, summaries: Iterable[JobSummary] = ()) -> None:
        """`summaries` are oldest first."""
        self.features: dict[str, dict[str, float]] = defaultdict(dict)
        self.attempts = Attempts()  # whoever reads them leaves out those of a forgotten app
        self.corrections: dict[tuple[int, str], str] = {}  # the command that did the work, by user and kind of script
        self._uses: dict[tuple[int, str], Use] = defaultdict(Use)
        self._tried: dict[str, Counter[str]] = defaultdict(Counter)  # jobs, by device
        self._proven: dict[tuple[int, str], set[str]] = defaultdict(set)
        self._successes: Counter[str] = Counter()
        self._peaks: dict[str, list[float]] = defaultdict(list)
        self._watts: dict[str, dict[str, float]] = defaultdict(dict)  # by device and app
        self.add(summaries)

    def add(self, summaries: Iterable[JobSummary]) -> None:
        for summary in summaries:
            if summary.app is not None:
                self._add(summary.app, summary)
        self._usual_watts = {device: statistics.fmean(apps.values()) for device, apps in self._watts.items()}

    def without(self, forgotten: Forgotten) -> "Experience":
        def by_app(known: Mapping[str, T]) -> dict[str, T]:
            return {app: each for app, each in known.items() if app not in forgotten}

        def by_user_and_app(known: Mapping[tuple[int, str], T]) -> dict[tuple[int, str], T]:
            return {key: each for key, each in known.items() if key[1] not in forgotten}

        rest = copy.copy(self)
        rest.features, rest._tried, rest._peaks = by_app(self.features), by_app(self._tried), by_app(self._peaks)
        rest._uses, rest._proven = by_user_and_app(self._uses), by_user_and_app(self._proven)
        rest._successes = Counter(by_app(self._successes))
        rest._watts = {device: by_app(apps) for device, apps in self._watts.items()}
        rest.corrections = {key: name for key, name in self.corrections.items() if f"{key[0]}/{name}" not in forgotten}
        return rest

    def uses_by(self, user: int) -> dict[str, Use]:
        return {app: use for (owner, app), use in self._uses.items() if owner == user}

    def _add(self, app: str, summary: JobSummary) -> None:
        use = self._uses[summary.user, app]
        use.jobs[summary.device] += 1
        use.last_end = max(use.last_end, summary.end)
        self._tried[app][summary.device] += 1
        if summary.script and summary.command:
            self.corrections[summary.user, summary.script] = summary.command
        self.attempts.add(summary.user, app, attempt_of(summary))
        if peak := summary.usage.get(GPU_MEMORY_PEAK):
            self._peaks[app] = [*self._peaks[app][1 - _PEAKS_KEPT :], peak]
        if not summary.succeeded:
            self._proven[summary.user, app] -= {summary.device, kind_of(summary.device)}
            return
        self._successes[app] += 1
        if summary.listed:
            self._proven[summary.user, app].add(summary.device)
        for name, value in summary.features.items():
            _blend_in(self.features[app], name, value)
        # The power of the host alone would make an accelerator look frugal.
        if (watts := summary.usage.get(POWER, 0)) > 0 and (is_cpu(summary.device) or GPU_POWER in summary.usage):
            _blend_in(self._watts[summary.device], app, watts)

    def would_change_choices(self, summary: JobSummary) -> bool:
        """Whether this job tells of a little known app or device, of what loses it, or for or against a move."""
        if (app := summary.app) is None:
            return False
        proven = summary.device in self.proven_devices(summary.user, app)
        return (
            self._tried.get(app, Counter())[summary.device] < _FEW_JOBS
            or summary.failure not in (None, Failure.OWN)
            or self.corrections.get((summary.user, summary.script or ""), summary.command) != summary.command
            or summary.usage.get(GPU_MEMORY_PEAK, 0) > _CLEARLY_MORE * self.gpu_memory_peak(app)
            or (summary.listed and not proven if summary.succeeded else proven)
        )

    def watts(self, app: str | None, device: str) -> float | None:
        """What this app draws there, or else what others do. None if no node with the device reports power."""
        names = device, kind_of(device)
        own = (self._watts.get(each, {}).get(app or "") for each in names)
        return next(filter(None, (*own, *map(self._usual_watts.get, names))), None)

    def gpu_memory_peak(self, app: str | None) -> float:
        return max(self._peaks.get(app or "", ()), default=0.0)

    def proven_devices(self, user: int, app: str) -> frozenset[str]:
        """Where this user's jobs with a device list have succeeded, unless the last one there failed."""
        return frozenset(self._proven.get((user, app), ()))

    def tried_devices(self, app: str) -> frozenset[str]:
        return frozenset(self._tried.get(app, ()))

    def successes(self, app: str) -> int:
        return self._successes[app]

    def trial_is_due(self, app: str, budget: float) -> bool:
        """One trial is due after an app's first success, and one more for each 1/budget successes."""
        successes = self._successes[app]
        return budget > 0 and successes > 0 and len(self.tried_devices(app)) - 1 <= budget * successes


def _blend_in(usual: dict[str, float], key: str, value: float) -> None:
    before = usual.get(key, value)
    usual[key] = before + _NEWEST_WEIGHT * (value - before)
