"""What the owners of jobs do about devices: after a loss, and out of habit."""

import math
import random
from collections import Counter
from dataclasses import replace

from slurm_hetero.simulate.scenario import Arrival, Scenario

NOTICE_SECONDS = 3600  # from a job's loss until its owner submits it again


def after_loss(scenario: Scenario, job: Arrival, lost: Arrival, device: str) -> Arrival:
    """`lost` is the job as it was last submitted. It now asks for its fastest device, or there for twice the time."""
    fastest = scenario.fastest(job)
    return replace(lost, device=fastest, limit=2 * lost.limit if lost.limit and device == fastest else lost.limit)


def pinned(scenario: Scenario) -> dict[Arrival, Arrival]:
    """Each app keeps to one model, drawn by the work that each can carry. A job that would be lost there does not."""
    slots = Counter[str]()
    for node in scenario.nodes:
        slots[node.device] += node.slots
    jobs = {}
    for job, devices in scenario.devices.items():
        shares = [slots[device] / scenario.usual_seconds.get(device, math.inf) for device in devices]
        (habit,) = random.Random(f"{job.user}/{job.app}").choices(devices, shares)
        seconds = scenario.seconds_alone(job).get(habit)
        is_safe = seconds is not None and seconds <= (job.limit or math.inf)
        jobs[job] = replace(job, device=habit if is_safe else scenario.fastest(job))
    return jobs
