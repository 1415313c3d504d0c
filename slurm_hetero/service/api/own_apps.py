"""What the model knows of one user's apps."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterable, Sequence

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.forgetting import ran_old_code
from slurm_hetero.model.own import MOST_APPS_LISTED, AppList, AppOnDevice, AppRow, Figure, Sizing
from slurm_hetero.model.run import PROFILING_APP, JobSummary
from slurm_hetero.model.sight import Sight
from slurm_hetero.predict import bars
from slurm_hetero.predict.attempts import Attempt
from slurm_hetero.predict.estimate import Z90, Estimate, LogEstimate
from slurm_hetero.predict.experience import Use
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.predict.sizing import Took, recent, sizing_of
from slurm_hetero.service.overview import Overview

_HALF_A_NODE = 0.5


def apps_of(user: int, knowledge: Knowledge, catalogue: Iterable[str]) -> list[str]:
    """The user's own, the site's that they have run, and any of `catalogue` that is known. The last to run is first."""
    uses, known = knowledge.experience.uses_by(user), knowledge.predictor.apps() | knowledge.experience.features.keys()
    apps = {*uses, *(app for app in known if app.startswith(f"{user}/")), *known.intersection(catalogue)}
    apps.discard(f"{user}/{PROFILING_APP}")
    return sorted(apps, key=lambda app: (-uses.get(app, Use()).last_end, app))


def app_list(
    user: int,
    apps: Sequence[str],
    knowledge: Knowledge,
    sight: Sight,
    site: Overview | None = None,
    jobs: Sequence[JobSummary] = (),
) -> AppList:
    """`jobs` are the user's last ones, of any app."""
    uses = knowledge.experience.uses_by(user)
    rows = (_row(user, app, uses.get(app, Use()), knowledge, sight, site, jobs) for app in apps[:MOST_APPS_LISTED])
    return AppList(apps=tuple(rows), more=len(apps) > MOST_APPS_LISTED)


def app_sizing(user: int, app: str, jobs: Iterable[JobSummary], knowledge: Knowledge) -> Sizing | None:
    """What the recent ones among these jobs of the user's took, if they ran the app, and what to ask for."""
    own = [job for job in jobs if job.app == app and not job.forgotten]
    own = recent([job for job in own if not ran_old_code(knowledge.forgotten, app, job.start)])
    predictor = knowledge.for_showing(app, user)
    timed = predictor.timed_devices(app, user)

    @functools.cache
    def slower(device: str) -> float:
        alike = (each for each in timed if device in timed and kind_of(each) == kind_of(device))
        return max((math.exp(predictor.ratio(app, user, each, device).centre) for each in alike), default=1.0)

    return sizing_of(Took.of(job, slower(job.device)) for job in own)


def _row(
    user: int, app: str, use: Use, knowledge: Knowledge, sight: Sight, site: Overview | None, jobs: Sequence[JobSummary]
) -> AppRow:
    jobs = [job for job in jobs if job.app == app]
    predictor = knowledge.predictor if sight.is_operator else knowledge.for_showing(app, user)
    attempts = [each for each in knowledge.experience.attempts.of(user, app) if use.jobs]
    barred = _bars(attempts, predictor, user, app, site, sight)
    times = {device: predictor.seconds(app, device, (), user) for device in sorted(predictor.timed_devices(app, user))}
    doubts = {device: predictor.doubt(app, device, user) for device in times}
    reference = min(doubts, key=doubts.__getitem__, default=None)

    def speed(device: str) -> Figure | None:
        if reference is None or device not in times:
            return None
        reach = Z90 * doubts[device] * (device != reference)
        return _figure(LogEstimate(math.log(times[reference].value / times[device].value), reach).plain())

    def on(device: str) -> AppOnDevice:
        is_shown = sight.is_operator or knowledge.shown.allows_slowdowns(app, device, user)
        suffered, pressed = knowledge.predictor.sharing_measures(app, device, user) if is_shown else (0, 0)
        sensitivity = knowledge.predictor.slowdown(app, device, [Neighbour(None, _HALF_A_NODE)], user)
        pressure = knowledge.predictor.slowdown(None, device, [Neighbour(app, _HALF_A_NODE)])
        return AppOnDevice(
            device=device,
            jobs=use.jobs[device],
            crashes=len(bars.crashes_on(device, attempts)),
            barred_for=barred[device].failure if device in barred else None,
            barred_why=barred[device].why if device in barred else None,
            seconds=_figure(times[device]) if device in times and predictor.times_whole_jobs(app, user) else None,
            speed=speed(device),
            sensitivity=_figure(sensitivity) if suffered else None,
            sensitivity_measures=suffered,
            pressure=_figure(pressure) if pressed else None,
            pressure_measures=pressed,
            sizing=app_sizing(user, app, (job for job in jobs if job.device == device), knowledge),
        )

    return AppRow(
        app=app.removeprefix(f"{user}/"),
        shared=not app.startswith(f"{user}/"),
        last_job_end=use.last_end or None,
        learned_from=predictor.runs_by_source(app, user),
        reference=reference,
        devices=tuple(map(on, sorted(times.keys() | use.jobs.keys() | barred.keys()))),
        sizing=app_sizing(user, app, jobs, knowledge),
    )


def _bars(
    attempts: Sequence[Attempt], predictor: Predictor, user: int, app: str, site: Overview | None, sight: Sight
) -> dict[str, bars.Bar]:
    """For a job with the time limit of the last one. Only those who may see the nodes learn of other devices."""
    used, limit = {each.device for each in attempts}, attempts[-1].limit if attempts else None
    kinds, (memory, newer) = set(map(kind_of, used)), (site.gpu_memory, site.newer) if site else ({}, {})
    devices = used.union(each for each in (site.devices if site and sight.nodes else ()) if kind_of(each) in kinds)
    limits, ratio = dict.fromkeys(devices, limit or math.inf), functools.partial(predictor.known_ratio, app, user)
    unfit, late = bars.bars_on(limits, attempts, memory, newer, ratio, time.time())
    return unfit | late


def _figure(estimate: Estimate) -> Figure:
    return Figure(**dataclasses.asdict(estimate))
