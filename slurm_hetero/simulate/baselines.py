"""Slurm's own settings, first come first served, with node weights that put generally faster devices first."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator

from slurm_hetero.simulate.scenario import Arrival, Scenario
from slurm_hetero.simulate.world import Place, Scheduler


class Setting(Scheduler):
    def __init__(self, rank: Callable[[Place], tuple[float, ...]], shares: bool = True) -> None:
        self._rank, self._shares = rank, shares

    def start_jobs(self, now: float, waiting: list[Arrival], places: list[Place]) -> Iterator[tuple[Arrival, Place]]:
        blocked, free = set(), [place for place in places if place.free and (self._shares or not place.jobs)]
        for job in waiting if free else ():
            if job.queue in blocked:
                continue
            if fitting := [place for place in free if place.takes(job) and (self._shares or not place.jobs)]:
                yield job, min(fitting, key=self._rank)
            elif job.queue:
                blocked.add(job.queue)
            else:
                return


def settings(scenario: Scenario) -> dict[str, Scheduler]:
    apps: dict[str, set[str]] = defaultdict(set)
    for job, devices in scenario.devices.items():
        for device in devices:
            apps[device].add(job.app)
    weights = defaultdict[str, float](float)
    for device, own in apps.items():
        weights[device] = statistics.geometric_mean(scenario.truth(app, device, ()) for app in sorted(own))
    return {
        "pack": Setting(lambda place: (weights[place.node.device], place.free)),
        "least-loaded": Setting(lambda place: (1 - place.free / place.node.slots, weights[place.node.device])),
        "exclusive": Setting(lambda place: (weights[place.node.device],), shares=False),
    }
