"""How long an app takes on a device beside its neighbours. docs/prediction.md has the method."""

import copy
import math
from collections.abc import Iterable, Sequence

from slurm_hetero.model.job import Job
from slurm_hetero.model.run import Run
from slurm_hetero.predict.estimate import Estimate, LogEstimate
from slurm_hetero.predict.evidence import Unit, gather
from slurm_hetero.predict.features import Features, Standardiser
from slurm_hetero.predict.load import Load, Neighbour
from slurm_hetero.predict.pairs import PRIOR
from slurm_hetero.predict.slowdown import SlowdownModel
from slurm_hetero.predict.solo import SoloModel


class Predictor:
    """Fitted once, when it is made: a newer one replaces it whole. `user` brings in the runs on that user's word."""

    def __init__(self, runs: Iterable[Run] = (), features: Features | None = None) -> None:
        evidence = gather(runs)
        self._features = Standardiser(features or {})
        self._slowdown: SlowdownModel | None = SlowdownModel(evidence, self._features.by_app, Load(features or {}))
        self._solo = SoloModel(evidence, self._features.by_app, self._slowdown_of_run)

    def spreading(self) -> "Predictor":
        """The same solo times, but each neighbour counts only by its share of the node."""
        plain = copy.copy(self)
        plain._slowdown = None
        return plain

    def has_times(self, app: str | None, user: int | None = None) -> bool:
        return self._solo.has_times(app, user)

    def seconds(
        self,
        app: str,
        device: str,
        neighbours: Sequence[Neighbour] = (),
        user: int | None = None,
        cores: int | None = None,
    ) -> Estimate:
        """For an app with neither times nor features, this is any app's time, with an interval to match."""
        if self.has_times(app, user):
            solo = self._solo.predict(app, device, user, cores)
        else:
            solo = self._solo.devices.without_runs(self._features.by_app.get(app), device)
        return solo.times(self._log_slowdown(app, device, neighbours, user)).plain()

    def job_seconds(
        self, job: Job, app: str | None, device: str, neighbours: Sequence[Neighbour] = ()
    ) -> Estimate | None:
        """From the app's times, or else from the job's request. None until enough apps show what a request means."""
        if app is not None and self.has_times(app, job.user):
            return self.seconds(app, device, neighbours, job.user, job.request.cores)
        if not self._solo.devices.uses_features:
            return None
        solo = self._solo.devices.without_runs(self._features(job.request_features), device)
        return solo.times(self._log_slowdown(app, device, neighbours, job.user)).plain()

    def slowdown(
        self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None = None
    ) -> Estimate:
        return self._log_slowdown(app, device, neighbours, user).plain()

    def _log_slowdown(
        self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None
    ) -> LogEstimate:
        if self._slowdown is None:
            taken = sum(neighbour.share for neighbour in neighbours)
            return LogEstimate(math.log1p(math.expm1(PRIOR.centre) * taken), PRIOR.reach * taken)
        return self._slowdown.predict(app, device, neighbours, user)

    def _slowdown_of_run(self, unit: Unit, neighbours: tuple[str, ...]) -> LogEstimate:
        return self._log_slowdown(unit.app, unit.device, company(neighbours), unit.owner)


def company(apps: Sequence[str]) -> list[Neighbour]:
    """Neighbours of which only the names are known."""
    return [Neighbour(app) for app in apps]
