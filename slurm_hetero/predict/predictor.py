"""How long an app takes on a device beside its neighbours. docs/prediction.md has the method."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from slurm_hetero.model.job import Job
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.predict.estimate import Z90, Estimate, LogEstimate
from slurm_hetero.predict.evidence import Company, Unit, gather, heard_by
from slurm_hetero.predict.features import Features, Standardiser
from slurm_hetero.predict.interference import Interference
from slurm_hetero.predict.lengths import Length, LengthModel
from slurm_hetero.predict.load import Load, Neighbour
from slurm_hetero.predict.pairs import PRIOR
from slurm_hetero.predict.slowdown import SlowdownModel, describe
from slurm_hetero.predict.solo import SoloModel

_GUESS_WITHOUT_LIMIT_SECONDS = 3600.0


class Predictor:
    """Fitted once, when it is made: a newer one replaces it whole. `user` brings in the runs on that user's word."""

    def __init__(
        self,
        runs: Iterable[Run] = (),
        features: Features | None = None,
        finished: Iterable[JobSummary] = (),
        pairs_from: "Predictor | None" = None,
    ) -> None:
        """Sampling the pair model is most of a fit, so that part can be taken over from an earlier predictor."""
        runs = list(runs)
        evidence, features, self._interference = gather(runs), features or {}, Interference(runs)
        self._features, self._forgotten = Standardiser(features), frozenset[str]()
        described = describe(evidence, self._features.by_app)
        alike = pairs_from and pairs_from._interference.shown == self._interference.shown
        earlier = (alike and pairs_from and pairs_from._slowdowns) or {}
        on_device, on_host = (
            [each for each in ratios if self._interference.is_shown(each.device, same, each.owner)]
            for same, ratios in ((True, evidence.ratios), (False, evidence.host_ratios))
        )
        self._slowdowns: dict[bool, SlowdownModel] | None = {  # by whether the neighbours are on the same device
            True: SlowdownModel(on_device, described, Load(features, on_host=False), earlier.get(True)),
            False: SlowdownModel(on_host, described, Load(features, on_host=True), earlier.get(False)),
        }
        self._solo = SoloModel(evidence, self._features.by_app, self._slowdown_of_run)
        self._sizes, self._runs = evidence.sizes, dict(evidence.runs)
        heard = [(heard_by(each.owner, each.app), each) for each in evidence.ratios]
        self._suffered = Counter((user, each.app, each.device) for user, each in heard)
        self._pressed = Counter((user, app, each.device) for user, each in heard for app in set(each.neighbours))
        self._slowest: dict[tuple[str, int], float] = {}
        self._lengths = LengthModel(self._lengths_of(finished))

    def spreading(self) -> "Predictor":
        """The same solo times, but each neighbour counts only by its share of the node."""
        plain = copy.copy(self)
        plain._slowdowns = None
        return plain

    def assuming_interference(self) -> "Predictor":
        """As if the site had shown that jobs on one host slow each other."""
        wary = copy.copy(self)
        wary._interference = Interference.assumed()
        return wary

    def without(self, apps: Iterable[str]) -> "Predictor":
        """It answers for these as for unknown apps. What they have taught of others stays."""
        rest = copy.copy(self)
        rest._forgotten = self._forgotten.union(apps)
        return rest

    def apps(self) -> set[str]:
        return {app for _, app in self._runs} - self._forgotten

    def sharing_measures(self, app: str, device: str, user: int | None = None) -> tuple[int, int]:
        """How many slowdowns have been measured: of the app, and of others beside it."""
        keys = [(each, app, device) for each in {None, user} if app not in self._forgotten]
        return sum(self._suffered[key] for key in keys), sum(self._pressed[key] for key in keys)

    def has_times(self, app: str | None, user: int | None = None) -> bool:
        return app not in self._forgotten and self._solo.has_times(app, user)

    def times_whole_jobs(self, app: str, user: int | None) -> bool:
        return self.has_times(app, user) and self._solo.times_whole_jobs(app, user)

    def timed_devices(self, app: str, user: int | None = None) -> frozenset[str]:
        return frozenset() if app in self._forgotten else self._solo.timed_devices(app, user)

    def doubt(self, app: str | None, device: str, user: int | None) -> float:
        """Of the log of its time there, against its time on the device that it is best known on."""
        return self._solo.doubt(app, device, user) if app and self.has_times(app, user) else 0.0

    def runs_by_source(self, app: str | None, user: int | None) -> dict[str, int]:
        """How many runs of the app each source has given. Of rates, each job counts once."""
        app = self._remembered(app) or ""
        shared, own = self._runs.get((None, app)), user is not None and self._runs.get((user, app))
        return dict(shared + own if shared and own else shared or own or {})

    def compares(self, one: str, other: str) -> bool:
        return self._solo.devices.compares(one, other)

    def has_compared(self, one: str, other: str) -> bool:
        """Whether the site's runs say anything of the ratio of these very devices, if only by way of a third."""
        return self._solo.devices.has_compared(one, other)

    def relative(self, app: str | None, user: int | None, device: str) -> LogEstimate:
        """The log of its time there, up to a level of the app's own. With nothing known, all devices tie.

        The difference of two devices' centres is their ratio, and the hypotenuse of their reaches is its reach.
        """
        if app and self.has_times(app, user):
            centre = self._solo.predict(app, device, user, None).centre
            return LogEstimate(centre, Z90 * self._solo.doubt(app, device, user))
        return self._solo.devices.of_any_app(device)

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
            solo = self._solo.devices.without_runs(self._features.by_app.get(self._remembered(app) or ""), device)
        return solo.slowed(self._slowed(app, device, neighbours, user, guess=True))

    def job_seconds(self, job: Job, app: str | None, device: str) -> Estimate | None:
        """Alone. From the app's times, or else from the job's request, once enough apps show what a request means."""
        if app is None or not self.has_times(app, job.user):
            if not self._solo.devices.uses_features:
                return None
            return self._solo.devices.without_runs(self._features(job.request_features), device).plain()
        whole_jobs = self._solo.times_whole_jobs(app, job.user)
        larger = self._sizes.excess(self._solo.level_owner(app, job.user), app, job.size, job.time_limit)
        if whole_jobs and (
            larger is not None or not (job.time_limit and self._lengths.limit_tells_more(job.user, app))
        ):
            usual = self._solo.predict(app, device, job.user, job.request.cores * job.node_count)
            return usual.times(LogEstimate(larger or 0.0, 0.0)).plain()
        limit = math.log(job.time_limit or 2 * _GUESS_WITHOUT_LIMIT_SECONDS)
        return self._beside_slowest(app, job.user, device, limit).times(self._lengths.share(job.user, app)).plain()

    def guess(self, job: Job, device: str) -> float:
        """Seconds for a job that `job_seconds` can say nothing about."""
        share = self._lengths.share(job.user, None).centre
        on_slowest = job.time_limit * math.exp(share) if job.time_limit else _GUESS_WITHOUT_LIMIT_SECONDS
        return on_slowest * math.exp(self._solo.devices.beside_slowest(device))

    def slowdown(
        self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None = None
    ) -> Estimate:
        return LogEstimate(0.0, 0.0).slowed(self.log_slowdown(app, device, neighbours, user))

    def counts(self, neighbour: Neighbour, device: str, user: int | None) -> bool:
        """Whether there is evidence that such a neighbour can slow a job at this site."""
        return self._interference.is_shown(device, neighbour.same_device, user) or neighbour.overreaches

    def log_slowdown(
        self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None
    ) -> LogEstimate:
        """Neighbours that are not shown to interfere only widen the interval."""
        return self._slowed(app, device, neighbours, user, guess=False)

    def _slowed(
        self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None, guess: bool
    ) -> LogEstimate:
        shown = [each for each in neighbours if self.counts(each, device, user)]
        estimate = self._modelled(app, device, shown, user) if shown else LogEstimate(0.0, 0.0)
        if len(shown) == len(neighbours):
            return estimate
        others = sum(each.share for each in neighbours if not self.counts(each, device, user))
        prior, left = _by_share(others), self._interference.doubt_left(device)
        return estimate.times(LogEstimate(guess * left * prior.centre, math.sqrt(left) * prior.reach))

    def _modelled(self, app: str | None, device: str, neighbours: Sequence[Neighbour], user: int | None) -> LogEstimate:
        if self._slowdowns is None:
            return _by_share(sum(neighbour.share for neighbour in neighbours))
        if self._forgotten:
            app = self._remembered(app)
            neighbours = [each._replace(app=self._remembered(each.app)) for each in neighbours]
        if len(neighbours) == 1:
            return self._slowdowns[neighbours[0].same_device].predict(app, device, neighbours, user)
        on_device, on_host = (
            model.predict(app, device, [each for each in neighbours if each.same_device == same], user)
            for same, model in self._slowdowns.items()
        )
        return on_device.times(on_host)

    def combined(
        self, device: str, excesses: Sequence[float], same_device: bool, app: str | None, names: Sequence[str | None]
    ) -> float:
        """The slowdown beside several neighbours, from what each adds on its own. Quicker than asking for them all."""
        if not any(excesses):
            return 1.0
        if self._forgotten:
            app, names = self._remembered(app), list(map(self._remembered, names))
        return (
            self._slowdowns[same_device].combined(device, excesses, app, names)
            if self._slowdowns
            else 1 + sum(excesses)
        )

    def _remembered(self, app: str | None) -> str | None:
        return None if app in self._forgotten else app

    def _beside_slowest(self, app: str, user: int, device: str, log_seconds: float = 0.0) -> LogEstimate:
        """The time here of a job that takes so long on the slowest device that its app has used."""
        timed = self.timed_devices(app, user)
        if (app, user) not in self._slowest:
            self._slowest[app, user] = max(self._solo.predict(app, each, user, None).centre for each in timed)
        here = self._solo.predict(app, device, user, None)
        return LogEstimate(log_seconds + here.centre - self._slowest[app, user], 0.0 if device in timed else here.reach)

    def _lengths_of(self, finished: Iterable[JobSummary]) -> Iterator[Length]:
        for job in finished:
            limit = job.features.get("asked_seconds")
            if job.app and job.seconds and limit and self.has_times(job.app, job.user):
                alone = math.log(job.seconds / (job.slowdown or 1))
                on_slowest = alone - self._beside_slowest(job.app, job.user, job.device).centre
                yield Length(job.user, job.app, math.log(limit), on_slowest)

    def _slowdown_of_run(self, unit: Unit, beside: Company) -> LogEstimate:
        if not self._interference.is_shown(unit.device, beside.same_device, unit.owner):
            return LogEstimate(0.0, 0.0)
        return self.log_slowdown(unit.app, unit.device, company(*beside), unit.owner)


def _by_share(taken: float) -> LogEstimate:
    """Beside unknown neighbours that hold so much of the node."""
    return LogEstimate(math.log1p(math.expm1(PRIOR.centre) * taken), PRIOR.reach * math.sqrt(taken))


def company(apps: Sequence[str], same_device: bool = True) -> list[Neighbour]:
    """Neighbours of which only the names are known. They are taken to fill the node."""
    return [Neighbour(app, 1 / len(apps), same_device=same_device) for app in apps]
