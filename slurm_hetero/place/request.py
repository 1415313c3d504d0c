"""A waiting job, with what is known of its app."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_hetero.model.job import Job
from slurm_hetero.place.cluster import Cluster


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    job: Job
    app: str | None = None
    listed: tuple[str, ...] = ()  # the owner's device list
    known_devices: tuple[str, ...] = ()  # for the bare flag: where the app is known to run
    tried: frozenset[str] | None = None  # if a trial is due: the devices that need none
    until: float | None = None  # when its patience ends, once that has begun
    doubted: frozenset[str] = frozenset()  # the devices that are due another trial
    movable: bool = True
    later: bool = False  # the nodes that are due back count as usable
    behind: bool = False  # a job that is not steered is ahead of it, so only Slurm's backfill can start it
    minds_doubt: bool = True  # a kernel does not, since it cannot choose other neighbours
    in_shadow: bool = False  # nothing will be done, so nodes in shadow mode count as on
    # Why Slurm refuses a partition and device, as far as it has been asked.
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)


def request_for(job: Job, app: str | None, cluster: Cluster, catalogue_devices: tuple[str, ...] = ()) -> Request:
    listed, until = (job.mark.devices, job.mark.until) if job.mark else ((), None)
    if app is None:
        return Request(job, None, listed, until=until)
    experience = cluster.forecast.knowledge.experience
    known = (*catalogue_devices, *sorted(experience.proven_devices(job.user, app)))
    tried = None
    if listed and experience.trial_is_due(app, cluster.policy.explore):
        tried = experience.tried_devices(app) | cluster.forecast.predictor.timed_devices(app, job.user)
        if not cluster.devices_in_use(app) <= tried:  # one trial at a time: the one that runs will say something first
            tried = None
    doubted = cluster.forecast.doubted_devices(app, job.user) if cluster.policy.explore else frozenset()
    return Request(job, app, listed, known, tried, until, doubted and doubted - cluster.devices_in_use(app))
