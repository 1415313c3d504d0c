"""How long an app takes on a device beside its neighbours. docs/architecture.md has the method."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.job import Job
from slurm_hetero.model.run import RATES, JobSummary, Run
from slurm_hetero.predict.estimate import Z90, Estimate, LogEstimate
from slurm_hetero.predict.evidence import Company, Unit, gather, heard_by
from slurm_hetero.predict.features import Features, standardised
from slurm_hetero.predict.interference import Interference
from slurm_hetero.predict.lengths import Length, LengthModel, Request, at_least
from slurm_hetero.predict.load import Load, Neighbour
from slurm_hetero.predict.pairs import PRIOR
from slurm_hetero.predict.slowdown import SlowdownModel, describe
from slurm_hetero.predict.solo import SoloModel
from slurm_hetero.predict.speeds import Measures


class Predictor:
    """Fitted once, when it is made: a newer one replaces it whole. `user` brings in the runs on that user's word."""

    def __init__(
        self,
        runs: Iterable[Run] = (),
        features: Features | None = None,
        finished: Iterable[JobSummary] = (),
        pairs_from: "Predictor | None" = None,
        past_speeds: Measures = (),
    ) -> None:
        """Sampling the pair model is most of a fit, so that part can be taken over from an earlier predictor."""
        runs = list(runs)
        evidence, features, self._interference = gather(runs), features or {}, Interference(runs)
        scaled, self._forgotten = standardised(features), frozenset[str]()
        described = describe(evidence, scaled)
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
        self._solo = SoloModel(runs, evidence, scaled, self._slowdown_of_run, past_speeds)
        self._runs = _counted(runs)
        heard = [(heard_by(each.owner, each.app), each) for each in evidence.ratios]
        self._suffered = Counter((user, each.app, each.device) for user, each in heard)
        self._pressed = Counter((user, app, each.device) for user, each in heard for app in set(each.neighbours))
        self._lengths = LengthModel(finished, self._offset, self._solo.site.slowest())
        self._next_jobs: dict[tuple[int, str | None, Request], LogEstimate] = {}  # the same for all devices

    def updated(self, runs: Mapping[str, Sequence[Run]], finished: Sequence[JobSummary]) -> "Predictor":
        """Far quicker than a fit. It takes all the runs of some apps, and the new jobs, and learns no slowdown."""
        new = copy.copy(self)
        new._solo, new._lengths = self._solo.updated(runs, self._slowdown_of_run), self._lengths.updated(finished)
        others = {key: counts for key, counts in self._runs.items() if key[1] not in runs}
        new._runs, new._next_jobs = others | _counted(run for own in runs.values() for run in own), {}
        if new._solo.site is self._solo.site:
            users = {job.user for job in finished}
            new._next_jobs = {
                key: each for key, each in self._next_jobs.items() if key[0] not in users and key[1] not in runs
            }
        return new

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

    def has_compared(self, one: str, other: str) -> bool:
        """Whether the site's runs say anything of the ratio of these very devices, if only by way of a third."""
        return self._solo.site.has_compared(one, other)

    def relative(self, app: str | None, user: int | None, device: str) -> LogEstimate:
        """The log of its time there, up to a level of the app's own. With nothing known, all devices tie.

        The difference of two devices' centres is their ratio, and the hypotenuse of their reaches is about its reach.
        """
        app = self._remembered(app)
        if app and self.has_times(app, user):
            return LogEstimate(self._solo.relative(app, device, user), Z90 * self._solo.doubt(app, device, user))
        site = self._solo.site.of_any_app
        alike = [each for each in site.places if each != device and kind_of(each) == kind_of(device)]
        others = alike or [each for each in site.places if each != device] or [f"{kind_of(device)}:"]
        variance = max(site.variance(device, each) for each in others)
        return LogEstimate(self._solo.relative(app, device, user), Z90 * math.sqrt(variance / 2))

    def ratio(self, app: str | None, user: int | None, one: str, other: str) -> LogEstimate:
        """The log of its time on one device over that on the other, with the reach of this very pair."""
        app = self._remembered(app)
        centre = self._solo.relative(app, one, user) - self._solo.relative(app, other, user)
        return LogEstimate(centre, Z90 * math.sqrt(self._solo.speeds(app, user).variance(one, other)))

    def known_ratio(
        self, app: str | None, user: int | None, one: str, other: str, caution: float = 0.0
    ) -> float | None:
        """That ratio itself, taken so far toward the top of its interval. None if no runs compare the two."""
        if not self.has_compared(one, other):
            return None
        centre, reach = self.ratio(app, user, one, other)
        return math.exp(centre + caution * reach)

    def seconds(
        self,
        app: str,
        device: str,
        neighbours: Sequence[Neighbour] = (),
        user: int | None = None,
        cores: int | None = None,
    ) -> Estimate:
        """For an app with neither times nor features, this is any app's time, with an interval to match."""
        solo = self._solo.predict(self._remembered(app), device, user, cores)
        return solo.slowed(self._slowed(app, device, neighbours, user, guess=True))

    def knows_length(self, app: str, user: int) -> bool:
        """Whether `job_seconds` rests on whole runs of this very app."""
        latest = self._lengths.latest(user, self._remembered(app))
        return any(each.is_whole for each in latest) or self.times_whole_jobs(app, user)

    def job_seconds(self, job: Job, app: str | None, device: str) -> Estimate | None:
        """Alone, and not cut to its time limit. None for an unknown app, until enough apps show what a limit means."""
        app, user, request = self._remembered(app), job.user, Request.of(job)
        latest = self._lengths.latest(user, app)
        if app and self.times_whole_jobs(app, user):
            is_sized = job.size is not None and self._solo.knows_sizes(app, user)
            if is_sized or not any(each.is_whole for each in latest):
                usual = self._solo.predict(app, device, user, request.cores, request.gpus)
                return usual.times(LogEstimate(self._solo.excess(app, user, job.size, job.time_limit), 0.0)).plain()
        if not (latest or self.has_times(app, user) or self._lengths.is_informed):
            return None
        return self._from_jobs(job, app, device).plain()

    def guess(self, job: Job, device: str) -> float:
        """Seconds for a job that `job_seconds` can say nothing about."""
        return self._from_jobs(job, None, device).plain().value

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

    def _from_jobs(self, job: Job, app: str | None, device: str) -> LogEstimate:
        """From the user's latest jobs, each scaled to this device."""
        user, request, latest = job.user, Request.of(job), self._lengths.latest(job.user, app)
        # A variant changes a job's request with its device, and the work stays the same.
        like = latest[-1].request if latest and job.mark and job.mark.variants else request

        def normal(each: Length) -> float:
            return each.seconds - self._solo.relative(app, each.device, user, each.request.cores, each.request.gpus)

        if (length := self._next_jobs.get((user, app, like))) is None:
            lengths = self._lengths
            length = lengths.like(latest, like, normal) if latest else lengths.of_new_app(user, like, self._offset)
            self._next_jobs[user, app, like] = length
        speeds = self._solo.speeds(app, user)
        doubt = min((speeds.variance(device, each) for each in {each.device for each in latest}), default=0.0)
        here = self._solo.relative(app, device, user, request.cores, request.gpus)
        centre, reach = length.times(LogEstimate(here, Z90 * math.sqrt(doubt)))
        return LogEstimate(max(centre, at_least(latest, device, request)), reach)

    def _offset(self, device: str) -> float:
        return self._solo.site.of_any_app.log_seconds(device)

    def _slowdown_of_run(self, unit: Unit, beside: Company) -> LogEstimate:
        if not self._interference.is_shown(unit.device, beside.same_device, unit.owner):
            return LogEstimate(0.0, 0.0)
        return self.log_slowdown(unit.app, unit.device, company(*beside), unit.owner)


def _by_share(taken: float) -> LogEstimate:
    """Beside unknown neighbours that hold so much of the node."""
    return LogEstimate(math.log1p(math.expm1(PRIOR.centre) * taken), PRIOR.reach * math.sqrt(taken))


def _counted(runs: Iterable[Run]) -> dict[tuple[int | None, str], Counter[str]]:
    """By owner and app, and by source. Of rates, each job counts once."""
    counts: dict[tuple[int | None, str], Counter[str]] = defaultdict(Counter)
    jobs = set[tuple[int | None, str, str, str, int]]()
    for run in runs:
        if run.source in RATES and run.job is not None:
            jobs.add((run.owner, run.app, run.source, run.device, run.job))
        else:
            counts[run.owner, run.app][run.source] += 1
    for owner, app, source, _, _ in sorted(jobs, key=lambda each: each[2]):
        counts[owner, app][source] += 1
    return dict(counts)


def company(apps: Sequence[str], same_device: bool = True) -> list[Neighbour]:
    """Neighbours of which only the names are known. They are taken to fill the node."""
    return [Neighbour(app, 1 / len(apps), same_device=same_device) for app in apps]
