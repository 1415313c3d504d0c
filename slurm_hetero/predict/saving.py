"""The run time that its placement saved a finished job, or cost it, where the evidence bears a figure."""

import math
import statistics

from slurm_hetero.model.decision import Decision, Option
from slurm_hetero.model.device import CPU, is_cpu, is_listed
from slurm_hetero.model.run import JobSummary
from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.predictor import Predictor

_SMALL_DOUBT = 0.1  # of a job's time: so much may hide the sign of a saving, since that is then about nothing
_MOST_UNMEASURED = 0.1  # of a job's time, for its slowdown to count as measured
_NOISE = 1.1
_SAME = LogEstimate(0.0, 0.0)


def is_borne_out(saving: float, doubt: float) -> bool:
    """Both are shares of the job's time. `doubt` is how far the saving's 90% interval reaches from it."""
    return doubt <= max(abs(saving), _SMALL_DOUBT)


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
    slots = [each for each in own if each.wait_seconds == soonest] or [_quiet_cpu(chosen)]
    for compare in (_by_ratios, _by_usual_time):
        found = [_SAME if each is chosen else compare(job, chosen, each, predictor) for each in slots]
        if len(ratios := [each.plain() for each in found if each is not None]) == len(slots):
            ratio, high = statistics.fmean(each.value for each in ratios), statistics.fmean(e.high for e in ratios)
            if is_borne_out(ratio - 1, high - ratio):
                return job.seconds * (ratio - 1)
    return None


def measured_slowdown_of(job: JobSummary) -> float | None:
    """Only its owner sees this, so their own count of progress may speak, as it does in `diagnose`."""
    sharing = job.sharing
    is_measured = sharing and sharing.beside - sharing.known < _MOST_UNMEASURED and sharing.lost < 1
    return 1 / (1 - sharing.lost) if sharing and is_measured else None


def _quiet_cpu(chosen: Option) -> Option:
    """For a job that was moved while every CPU was taken."""
    return chosen.model_copy(update={"device": CPU, "slowdown": 1.0, "slowdown_doubt": 0.0, "seconds": None})


def _by_ratios(job: JobSummary, chosen: Option, slot: Option, predictor: Predictor) -> LogEstimate | None:
    """Its time in that slot over the time that it took, from the app's speeds and slowdowns."""
    speed, timed = _SAME, predictor.timed_devices(job.app or "", job.user)
    if slot.device != job.device:
        if not (is_listed(slot.device, timed) and is_listed(job.device, timed)):
            return None
        speed = predictor.ratio(job.app, job.user, slot.device, job.device)
    # What its first neighbours did to it is measured. Those that came later might have come anywhere.
    measured = measured_slowdown_of(job) if chosen.neighbour_slowdown is not None else None
    here, there = LogEstimate(math.log(measured), 0.0) if measured else _slowdown(chosen), _slowdown(slot)
    if here is None or there is None:
        return None
    ratio = speed.times(there).times(LogEstimate(-here.centre, here.reach))
    # Its input was larger or its slot was worse. Or else the worse the slot, the more it would seem to have saved.
    ran_long = chosen.high and (job.seconds or 0) / math.exp(here.centre) > _NOISE * chosen.high / chosen.slowdown
    return None if ran_long and ratio.centre > 0 else ratio


def _by_usual_time(job: JobSummary, _: Option, slot: Option, predictor: Predictor) -> LogEstimate | None:
    """Likewise for a trial, whose own time is most of what is known of its device."""
    timed = predictor.timed_devices(job.app or "", job.user)
    if slot.device == job.device or not (is_listed(slot.device, timed) and slot.seconds and slot.high and job.seconds):
        return None
    return LogEstimate(math.log(slot.seconds / job.seconds), math.log(slot.high / slot.seconds))


def _slowdown(slot: Option) -> LogEstimate | None:
    return None if slot.slowdown_doubt is None else LogEstimate(math.log(slot.slowdown), slot.slowdown_doubt)
