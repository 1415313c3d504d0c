"""The run time that its placement saved a finished job, as far as the model can tell."""

import statistics

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.device import CPU, is_cpu, is_listed
from slurm_hetero.model.run import JobSummary
from slurm_hetero.predict.predictor import Predictor


def saved_seconds(job: JobSummary, decision: Decision | None, predictor: Predictor) -> float | None:
    """Against the mean of the slots in its decision that Slurm could have given it then. Below 0, it is a cost."""
    if decision is None or decision.outcome == "shadow":
        return None
    if decision.outcome in ("left", "failed_open"):
        return 0.0
    chosen = decision.chosen
    if not (job.seconds and chosen) or (chosen.node, chosen.device) != (job.node, job.device):
        return None
    asked_for_cpu = decision.outcome == "moved" or is_cpu(chosen.device)
    own = [each for each in (chosen, *decision.runners_up) if is_cpu(each.device) or not asked_for_cpu]
    soonest = min((each.wait_seconds or 0 for each in own), default=0.0)
    slots = [(each.device, each.slowdown) for each in own if each.wait_seconds == soonest] or [(CPU, 1.0)]
    app, devices = job.app or "", {job.device, *(device for device, _ in slots)}
    if len(devices) > 1 and not all(is_listed(each, predictor.timed_devices(app, job.user)) for each in devices):
        return None
    alone = {device: predictor.seconds(app, device, (), job.user).value for device in devices}
    otherwise = statistics.fmean(alone[device] * slowdown for device, slowdown in slots)
    return job.seconds * (otherwise / (alone[job.device] * chosen.slowdown) - 1)
