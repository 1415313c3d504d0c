"""What would lose a job on each device, from its app's jobs: those that are stored, just ended, or still running."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from cachetools import FIFOCache

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.failure import CANNOT_RUN
from slurm_hetero.place.weights import WEIGHTS
from slurm_hetero.predict import bars, overrun
from slurm_hetero.predict.attempts import LATEST, Attempt, Attempts, joined
from slurm_hetero.predict.bars import Bar
from slurm_hetero.predict.features import Array
from slurm_hetero.predict.knowledge import Knowledge

if TYPE_CHECKING:
    from slurm_hetero.place.cluster import Cluster

FRESH_SECONDS = 300  # for which an answer holds, unless its app has news
_APPS_A_USER, _USERS = 20, 500  # that say what a new app is like
_PRIOR_SECONDS, _DAY = 3600, 86400
_SITES_PRIOR_APPS, _USERS_PRIOR_APPS = 10, 3
_AppKey = tuple[int, str | None]
K = TypeVar("K")
V = TypeVar("V")


class _Once(dict[K, V]):
    """Like functools.cache, which takes longer to set up than these few calls do."""

    def __init__(self, work_out: Callable[[K], V]) -> None:
        self._work_out = work_out

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self._work_out(key))


class Loss(NamedTuple):
    bar: Bar | None = None
    seconds: float = 0.0  # that losing the job would waste, times the chance of that beyond its safest device's
    overrun: float = 0.0  # that chance, of a timeout alone, once it rests on this site's jobs
    slowness: float = 1.0  # its time there over that on its safest device
    is_due_a_try: bool = False  # by an app that has never worked


class Losses:
    def __init__(self) -> None:
        self._ended, self._ended_before = Attempts(), Attempts()  # a fit would come too late for the next job
        self._today, self.is_loaded = 0, True  # a service that has just started has yet to read its history
        self._news = Counter[_AppKey]()
        self._known = FIFOCache[tuple[object, ...], tuple[float, Mapping[str, Loss]]](20_000)
        self._habits: dict[int | None, tuple[float, overrun.Habits]] = {}
        self._state: object = None
        self._resets = 0

    def note_ended(self, user: int, app: str | None, attempt: Attempt) -> None:
        if (day := int((attempt.start + attempt.seconds) // _DAY)) > self._today and not attempt.failure:
            self._today, self._ended, self._ended_before = day, Attempts(), self._ended  # the fits have the rest
            self._resets, self._news = self._resets + max(self._news.values(), default=0) + 1, Counter()
        if app:
            self._ended.add(user, app, attempt)
            self.note_news(user, app)

    def note_news(self, user: int, app: str | None) -> None:
        self._news[user, app] += 1

    def news(self, user: int, app: str | None) -> int:
        """It rises whenever an answer for that app may have changed."""
        return self._news[user, app] + self._resets

    def use(self, knowledge: Knowledge) -> None:
        """Its speeds come in as the answers age. A first fit, or a forgotten app, cannot wait for that."""
        state = bool(knowledge.runs or knowledge.experience.attempts.users()), dict(knowledge.forgotten)
        if state != self._state:
            self._state, self._resets, self._habits = state, self._resets + 1, {}

    def ended(self, cluster: "Cluster", user: int, app: str | None) -> list[Attempt]:
        knowledge = cluster.forecast.knowledge
        since = knowledge.forgotten.get(app or "", -math.inf) - 1
        both = joined(
            *(each.of(user, app) for each in (self._ended_before, knowledge.experience.attempts, self._ended))
        )
        return [each for each in both if each.start > since]

    def on(
        self, cluster: "Cluster", user: int, app: str | None, limits: tuple[tuple[str, float], ...], is_watched: bool
    ) -> Mapping[str, Loss]:
        """`limits` has the job's time limit on each of its devices. A job that `is_watched` may be rescued."""
        key = user, app, limits, is_watched, self.news(user, app)
        if (known := self._known.get(key)) is None or cluster.now >= known[0]:
            found = self._worked_out(cluster, user, app, dict(limits), is_watched)
            known = self._known[key] = cluster.now + FRESH_SECONDS, found
        return known[1]

    def _worked_out(
        self, cluster: "Cluster", user: int, app: str | None, limits: Mapping[str, float], is_watched: bool
    ) -> dict[str, Loss]:
        ended, predictor, memory = self.ended(cluster, user, app), cluster.forecast.predictor, cluster.gpu_memory
        attempts = joined(_running(cluster, user, app), ended)
        to_try = () if predictor.has_times(app, user) else bars.to_try(limits, ended)

        relative = _Once[str, float](lambda device: predictor.relative(app, user, device).centre).__getitem__
        ratios = _Once[tuple[str, str], float | None](lambda pair: predictor.known_ratio(app, user, *pair))

        def ratio(one: str, other: str) -> float | None:
            return ratios[one, other]

        unfit, late = bars.bars_on(limits, attempts, memory, cluster.newer, ratio, cluster.now)
        found, able = unfit | late, {device: limit for device, limit in limits.items() if device not in unfit} or limits
        chances = dict.fromkeys(able, 0.0)  # only their differences count
        for (kind, limit), devices in itertools.groupby(able, lambda each: (kind_of(each), able[each])):
            if math.isfinite(limit) and len(able) > 1:
                own, slowness = list(devices), _slowness(cluster, relative, kind)
                timed = [each for each in attempts if kind_of(each.device) == kind or ratio(each.device, own[0])]
                timed = [each for each in timed if each.failure not in CANNOT_RUN and not each.crashed]
                shares = overrun.of_next_job(timed, slowness, limit, self._prior(cluster, user, limit))
                chances |= {each: overrun.chance_of_overrun(shares, slowness(each)) for each in own}
        best = min(able, key=lambda each: (each in found, chances[each], relative(each)))
        is_shown = bool(attempts) or self._habits_of(cluster, None).apps >= _SITES_PRIOR_APPS
        losses = {device: Loss(found.get(device)) for device in limits}
        for device, limit in able.items():
            chance, slower = max(0.0, chances[device] - chances[best]), (device != best and ratio(device, best)) or 1.0
            too_large = 0.0 if is_watched else bars.chance_too_large(device, attempts, memory)
            wasted = chance * (limit / slower + WEIGHTS.lost_job) if chance else 0.0
            wasted += too_large * WEIGHTS.lost_job
            losses[device] = Loss(found.get(device), wasted, chance * is_shown, slower, device in to_try)
        return losses

    def _prior(self, cluster: "Cluster", user: int, limit: float) -> Array:
        """What a new app of this user is like."""
        anyones = self._habits_of(cluster, None).under(limit, overrun.ANY_SITE, _SITES_PRIOR_APPS)
        return self._habits_of(cluster, user).under(limit, anyones, _USERS_PRIOR_APPS)

    def _habits_of(self, cluster: "Cluster", user: int | None) -> overrun.Habits:
        if (known := self._habits.get(user)) is None or cluster.now >= known[0]:
            stored = cluster.forecast.knowledge.experience.attempts
            users = itertools.islice(stored.users(), _USERS) if user is None else [user]
            apps = [app for each in users for app in itertools.islice(stored.apps_of(each), _APPS_A_USER)]
            slowness = _slowness(cluster, lambda device: cluster.forecast.predictor.relative(None, None, device).centre)
            known = self._habits[user] = cluster.now + _PRIOR_SECONDS, overrun.Habits(apps, slowness)
        return known[1]


def _slowness(cluster: "Cluster", relative: overrun.Slowness, kind: str | None = None) -> overrun.Slowness:
    """Against the mean of the site's devices of a kind, by default its own. So one app's lengths fit another's."""

    def slowness(device: str) -> float:
        usual = [each for each in cluster.devices if kind_of(each) == (kind or kind_of(device))] or [device]
        return relative(device) - math.fsum(map(relative, usual)) / len(usual)

    return _Once(slowness).__getitem__


def _running(cluster: "Cluster", user: int, app: str | None) -> Iterator[Attempt]:
    """The oldest tell most of time, and the newest of memory."""
    jobs = [each for each in cluster.jobs_of(app) if each.user == user and each.job] if app else []
    del jobs[LATEST // 2 : -LATEST // 2]
    for each in jobs:
        seconds, is_foretold = max(cluster.now, each.end or 0) - each.start, bool(each.end)
        failure = each.failure if each.failure in CANNOT_RUN else None
        yield Attempt(
            each.start, each.job or 0, each.device, seconds, each.time_limit, is_foretold, False, failure,
            gpu_bytes=each.gpu_bytes,
        )  # fmt: skip
