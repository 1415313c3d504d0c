"""The devices that an app's own jobs have shown it cannot use, and when that no longer holds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.failure import Failure
from slurm_hetero.predict.attempts import LATEST, Attempt

MOST_CRASHES, _CRASHES_BEFORE_A_CHANGE = 3, 2
CRASH_REST_SECONDS = 86400  # after which one job tries the device again
_HEALING_JOBS = 2  # so many later ones that would have got by show that the app has changed
_MOST_TOO_LARGE, _FADING = 1 / 3, 0.8  # as a share of its jobs, in which each later one makes a job count for less
_GROWN_SECONDS = 300  # until then, a running job may yet take more GPU memory
_SAME_SIZE = 1.02
_GREEDY, _SAME_SHARE = 0.7, 0.05  # of a GPU. TensorFlow and JAX take most of whichever they get.

Memory = Mapping[str, float]  # the bytes of one GPU, by device
Newer = Mapping[str, Sequence[str]]  # by CPU: those that have all of its instruction sets, and others too
Ratio = Callable[[str, str], float | None]  # an app's time on one device over that on another, if known


class Bar(NamedTuple):
    failure: Failure
    why: str


def bars_on(
    limits: Mapping[str, float], attempts: Sequence[Attempt], memory: Memory, newer: Newer, ratio: Ratio, now: float
) -> tuple[dict[str, Bar], dict[str, Bar]]:
    """For a job with these time limits, by device: where it cannot run at all, and where it would time out."""
    unfit = _unfit(limits, attempts, memory, newer, now)
    if not any(each.failure is Failure.TIME_LIMIT for each in attempts):
        return unfit, {}
    able = sorted(limits.keys() - unfit.keys())
    late = {each: bar for each in able if (bar := _timeout_bar(each, attempts, limits[each], ratio))}
    return unfit, late if len(late) < len(able) else {}  # or else its limit is to blame


def _unfit(
    devices: Iterable[str], attempts: Sequence[Attempt], memory: Memory, newer: Newer, now: float
) -> dict[str, Bar]:
    if not any(each.failure or each.crashed or each.gpu_bytes for each in attempts):
        return {}
    of_this_build, of_this_size = (_since_change(attempts, each) for each in (Failure.ARCHITECTURE, Failure.GPU_MEMORY))
    return {
        device: bar
        for device in devices
        if (
            bar := _architecture_bar(device, of_this_build, newer)
            or _memory_bar(device, of_this_size, memory)
            or _crash_bar(device, attempts, now)
        )
    }


def fails_likewise(failure: Failure, failed_on: str, device: str, memory: Memory, newer: Newer) -> bool:
    """Whether a job that one device has failed cannot run on the other. A bare kind may be any of its models."""
    if device in (failed_on, kind_of(failed_on)) or failed_on == kind_of(device):
        return True
    if failure is Failure.GPU_MEMORY:
        return _is_no_larger(device, failed_on, memory)
    return failure is Failure.ARCHITECTURE and failed_on in _at_least_as_new(device, newer)


def _architecture_bar(device: str, attempts: Sequence[Attempt], newer: Newer) -> Bar | None:
    for tried in _at_least_as_new(device, newer):
        if failed := _standing([each for each in attempts if each.device in (device, tried)]):
            nor = "" if failed.device == device else f", which has all the instructions of {device}"
            why = f"job {failed.job} showed that this app is not built for {failed.device}{nor}"
            return Bar(Failure.ARCHITECTURE, why)
    return None


def _at_least_as_new(device: str, newer: Newer) -> tuple[str, ...]:
    """The devices that run whatever this one does. A program that is not built for one of them is not for this."""
    return device, *newer.get(device, ())


def _timeout_bar(device: str, attempts: Sequence[Attempt], limit: float, ratio: Ratio) -> Bar | None:
    """If a job that has timed out would do so here too, under this limit."""
    in_time = 0
    for each in reversed(attempts):
        if (slower := 1.0 if each.device == device else ratio(device, each.device)) is None:
            continue
        if each.failure is Failure.TIME_LIMIT and each.seconds * slower >= limit:
            return Bar(Failure.TIME_LIMIT, f"job {each.job} of this app ran out of time on {_where(each, device)}")
        in_time += each.worked and each.seconds * slower < limit
        if in_time >= _HEALING_JOBS:
            break
    return None


def crashes_on(device: str, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Those since a job last worked there."""
    worked = max((each.start for each in attempts if each.worked and each.device == device), default=-math.inf)
    return [each for each in attempts if each.crashed and each.device == device and each.start > worked]


def to_try(devices: Iterable[str], attempts: Sequence[Attempt]) -> set[str]:
    """For an app that has only ever crashed: those on which it has done so clearly less often than on another."""
    if not all(each.crashed for each in attempts):
        return set()
    rounds = {each: len(crashes_on(each, attempts)) // _CRASHES_BEFORE_A_CHANGE for each in devices}
    return {each for each, count in rounds.items() if count < max(rounds.values())}


def chance_too_large(device: str, attempts: Sequence[Attempt], memory: Memory) -> float:
    verdicts = [fits for _, fits in _fits(device, attempts[-LATEST:], memory)]
    weights = [_FADING**age for age in reversed(range(len(verdicts)))]
    return sum(weight for weight, fits in zip(weights, verdicts, strict=True) if not fits) / (sum(weights) + 0.5)


def _standing(attempts: Sequence[Attempt]) -> Attempt | None:
    last = next((each for each in reversed(attempts) if each.worked or each.failure is Failure.ARCHITECTURE), None)
    return None if last is None or last.worked else last


def _since_change(attempts: Sequence[Attempt], failure: Failure) -> Sequence[Attempt]:
    """An app has changed once its program is another, or it works on a device on which it had failed in this way."""
    first, build, failed_on = 0, None, set[str]()
    for index, each in enumerate(attempts):
        if (each.worked and each.device in failed_on) or (each.build and build and each.build != build):
            first, failed_on = index, set()
        if each.failure is failure:
            failed_on.add(each.device)
        build = each.build or (None if each.failure is failure else build)
    return attempts[first:]


def _memory_bar(device: str, attempts: Sequence[Attempt], memory: Memory) -> Bar | None:
    verdicts = _fits(device, attempts, memory)
    fitted = 0
    for each, fits in reversed(verdicts):
        if each.failure is Failure.GPU_MEMORY:
            return Bar(
                Failure.GPU_MEMORY, f"job {each.job} of this app ran out of GPU memory on {_where(each, device)}"
            )
        if (fitted := fitted + fits) >= _HEALING_JOBS:
            break
    if verdicts and chance_too_large(device, attempts, memory) > _MOST_TOO_LARGE:
        return Bar(Failure.GPU_MEMORY, f"this app's jobs have needed more memory than {device} has")
    return None


def _fits(device: str, attempts: Sequence[Attempt], memory: Memory) -> list[tuple[Attempt, bool]]:
    """For each job that tells, whether it would have had enough GPU memory there."""
    size, verdicts = memory.get(device), []
    shares = [each.gpu_bytes / size for each in attempts if size and each.device == device and each.worked]
    for each in attempts:
        own_size, has_grown = memory.get(each.device), each.worked or each.seconds > _GROWN_SECONDS
        if each.failure is Failure.GPU_MEMORY:
            if each.device == device or _is_no_larger(device, each.device, memory):
                verdicts.append((each, False))
        elif each.device == device:
            verdicts += [(each, True)] * has_grown
        elif size and each.gpu_bytes > size:
            share = each.gpu_bytes / (own_size or math.inf)
            if share < _GREEDY or all(abs(share - there) > _SAME_SHARE for there in shares):
                verdicts.append((each, False))
        elif size and each.gpu_bytes and has_grown:
            verdicts.append((each, True))
    return verdicts


def _is_no_larger(device: str, other: str, memory: Memory) -> bool:
    return device in memory and other in memory and memory[device] <= _SAME_SIZE * memory[other]


def _crash_bar(device: str, attempts: Sequence[Attempt], now: float) -> Bar | None:
    """A script with a bug fails everywhere, so it must have worked on another device meanwhile."""
    if len(crashes := crashes_on(device, attempts)) < MOST_CRASHES or now > crashes[-1].start + CRASH_REST_SECONDS:
        return None
    later = [each for each in attempts if each.start >= crashes[0].start]
    if {each.device for each in later if each.worked} - {each.device for each in later if each.crashed}:
        return Bar(Failure.OWN, crashed_words(len(crashes), device))
    return None


def crashed_words(count: int, device: str) -> str:
    return f"this app's last {count} jobs on {device} failed at once. It is tried there again after a day"


def _where(attempt: Attempt, device: str) -> str:
    return device if attempt.device == device else f"{attempt.device}, and would on {device}"
