"""What the owners of jobs do about devices: after a loss, and out of habit."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from slurm_hetero.simulate.scenario import Arrival, Scenario


def after_loss(scenario: Scenario, job: Arrival, lost: Arrival, device: str) -> Arrival:
    """`lost` is the job as it was last submitted. It now asks for its fastest device, or there for twice the time."""
    fastest = scenario.fastest(job)
    return replace(lost, device=fastest, limit=2 * lost.limit if lost.limit and device == fastest else lost.limit)


def pinned(scenario: Scenario) -> dict[Arrival, Arrival]:
    """Each app keeps to one model, except for the jobs that would be lost there.

    This is kind to pinning: owners know which those are, and between them they load the models evenly.
    """
    slots, load = Counter[str](), defaultdict[str, float](float)
    for node in scenario.nodes:
        slots[node.device] += node.slots
    apps: dict[tuple[int, str], dict[Arrival, dict[str, float]]] = defaultdict(dict)
    for job in scenario.work:
        apps[job.user, job.app][job] = {
            device: seconds * job.slots / slots[device] for device, seconds in _safe_seconds(scenario, job).items()
        }
    jobs = {}
    for left in sorted(apps.values(), key=lambda own: -sum(min(loads.values()) for loads in own.values())):
        while left:  # of the models that suit most of its jobs, the one that is then least loaded
            counts = Counter(device for loads in left.values() for device in loads)
            added = {device: sum(loads.get(device, 0) for loads in left.values()) for device in counts}
            common = (device for device, count in counts.items() if 2 * count >= max(counts.values()))
            _, habit = min((load[device] + added[device], device) for device in common)
            load[habit] += added[habit]
            for job in [job for job, loads in left.items() if habit in loads]:
                jobs[job] = replace(job, device=habit)
                del left[job]
    return jobs


def _safe_seconds(scenario: Scenario, job: Arrival) -> dict[str, float]:
    seconds = scenario.seconds_alone(job)
    most = max(job.limit or math.inf, min(seconds.values()))
    return {device: own for device, own in seconds.items() if own <= most}
