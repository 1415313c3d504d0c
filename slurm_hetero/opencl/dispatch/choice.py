"""Which device a launch goes to: the cheapest, or now and then one whose time is in doubt."""

import math
import statistics
from collections.abc import Collection, Sequence

from slurm_hetero.model.device import CPU
from slurm_hetero.opencl.dispatch.memory import Data, Memory
from slurm_hetero.opencl.dispatch.notebook import MOST_SAMPLES, Shape, Timing
from slurm_hetero.opencl.dispatch.prices import PRESSURE_STEPS, Prices
from slurm_hetero.opencl.dispatch.roofline import occupancy
from slurm_hetero.opencl.dispatch.targets import Target
from slurm_hetero.opencl.dispatch.work import Work

_LOOK_SECONDS, _MOST_UNLOOKED = 0.002, 64  # short kernels are timed and weighed only every so many launches
_FIRST_TRIAL_SHARE, _TRIAL_SHARE = 0.1, 0.015  # of a kernel's cost, that trials may add
_LEAST_TRIAL_LOSS = 0.15  # of one launch: a change of device drains the queue, and starts with cold caches
_DOUBT = 2.0  # a device without timings may be this much faster than predicted
_TRUST_A_DOUBLING = 0.7  # of the work, between a shape that was timed and one that is predicted
_FIRST_USE_SECONDS = 0.01  # a driver may finish compiling at the first launch
_TRIAL_MOVES = 3  # there, the wait until a return has paid off, and back
_REFUSAL_SECONDS = 30.0  # of launches elsewhere, before a device that had no room is asked again


class Option:
    """One kernel, in one shape, on one device."""

    __slots__ = ("correction", "cost", "host_bytes", "index", "refused", "roofline", "slowdown", "target", "timing")

    def __init__(self, index: int, target: Target, timing: Timing, shape: Shape, work: Work) -> None:
        self.index, self.target, self.timing = index, target, timing
        filled = occupancy(target.kind, target.units, shape.items, shape.group)
        self.roofline = target.roofline.kernel_seconds(work, shape.array_bytes, filled)
        missed = target.kind == CPU and shape.array_bytes > target.roofline.cache_bytes / 2
        self.host_bytes = target.roofline.traffic(work, shape.array_bytes) if missed else 0.0
        self.correction = 1.0  # of the roofline, from other shapes
        self.cost, self.slowdown, self.refused = math.inf, 1.0, 0.0


class Case:
    """One kernel, in one shape."""

    __slots__ = ("best", "in_flight", "options", "prices", "scale", "seconds", "unlooked")

    def __init__(self, options: list[Option]) -> None:
        self.options, self.best = options, options[0]
        self.scale = round(math.log2(options[0].roofline))
        self.prices: Prices | None = None  # those that it was last weighed with
        self.seconds = 0.0  # on the best device
        self.unlooked = 0  # launches left before the next look
        self.in_flight = 0  # launches whose timing is awaited

    def learn_from(self, near: "Case") -> None:
        """The roofline is likely to be as wrong here as in another shape, and if that is near, on the same devices."""
        errors = [near.kernel_seconds(other) / other.roofline for other in near.options]
        common, trust = statistics.geometric_mean(errors), _TRUST_A_DOUBLING ** abs(self.scale - near.scale)
        for option, error in zip(self.options, errors, strict=True):
            option.correction = common * (error / common) ** trust

    def kernel_seconds(self, option: Option) -> float:
        """As timed, or else as predicted, in proportion to a device that has timings."""
        predicted = option.roofline * option.correction
        for each in (option, *self.options):
            if each.timing.seconds:
                return predicted * each.timing.seconds / (each.roofline * each.correction)
        return predicted

    def weigh(self, prices: Prices, host_bytes_per_second: float) -> None:
        self.prices, least = prices, math.inf
        for option in self.options:
            seconds = option.timing.seconds or self.kernel_seconds(option)
            step = PRESSURE_STEPS * option.host_bytes / (seconds * host_bytes_per_second)
            price = prices[round(step) if step < PRESSURE_STEPS else PRESSURE_STEPS][option.index]
            seconds += option.target.roofline.launch_seconds
            option.slowdown = price.slowdown
            option.cost = math.inf if option.refused > 0 else seconds * price.cost
            if option.cost < least:
                least, self.best, self.seconds = option.cost, option, seconds

    def look(self, usual: Option, arrays: Collection[Data]) -> Option:
        """Returns a device that is due for a trial, or else `usual`, and sets the launches until the next look.

        A trial is due once what it may lose is a small share of the time for which its device was passed over.
        """
        for option in self.options:
            timing = option.timing
            if timing is not usual.timing and option.refused <= 0 and self._is_due(option, usual, arrays):
                timing.passed_over, timing.samples, self.unlooked = 0.0, timing.samples[-1:], 0
                return option
        settled = len(usual.timing.samples) + self.in_flight >= MOST_SAMPLES
        self.unlooked = min(_MOST_UNLOOKED, int(_LOOK_SECONDS / self.seconds)) if settled else 0
        coming = (self.unlooked + 1) * self.seconds
        for option in self.options:
            option.refused -= coming
            option.timing.passed_over += coming / max(1, len(self.options) - 1)
            option.timing.changed = True
        usual.timing.passed_over = 0.0
        return usual

    def refuse(self, refusing: Sequence[Option], accepting: Option) -> None:
        for option in refusing:
            option.refused = _REFUSAL_SECONDS
        accepting.refused, self.prices = 0.0, None

    def _is_due(self, option: Option, usual: Option, arrays: Collection[Data]) -> bool:
        if option.timing.seconds:
            share, loss = _TRIAL_SHARE, max(option.cost / usual.cost - 1, _LEAST_TRIAL_LOSS) * self.seconds
        else:
            share = _FIRST_TRIAL_SHARE
            loss = max(0.0, option.cost / _DOUBT / usual.cost - 1) * self.seconds + _FIRST_USE_SECONDS
        spare = share * option.timing.passed_over - loss
        return spare >= 0 and spare >= _TRIAL_MOVES * sum(data.seconds_to(option.target.memory) for data in arrays)


def with_transfers(case: Case, arrays: Collection[Data], written: Sequence[Data]) -> Option:
    """The cheapest device, counting the copies to it, and those back of results that the host is used to reading.

    A move can pay off over many launches without paying for itself in any one. So arrays add up what they would have
    saved elsewhere, less what other kernels would have lost, and move once that covers the move.
    """
    best, least, running = case.best, math.inf, []
    for option in case.options:
        memory, cost = option.target.memory, option.cost
        for data in written:
            if data.fetched:
                cost += memory.copy_seconds(data.size)
        running.append(cost)
        for data in arrays:
            if memory not in data.copies:
                cost += max(0.0, data.seconds_to(memory) - data.pull.get(memory, 0.0))
        if cost < least:
            best, least = option, cost
    here = running[case.options.index(best)]
    gains: dict[Memory, float] = {}
    for option, cost in zip(case.options, running, strict=True):
        if (memory := option.target.memory) is not best.target.memory:
            gains[memory] = max(here - cost, gains.get(memory, -math.inf))
    for memory, gain in gains.items():
        away = [data for data in arrays if memory not in data.copies and (gain > 0 or memory in data.pull)]
        size = sum(data.size for data in away) if away else 0
        for data in away:
            data.pull[memory] = max(0.0, data.pull.get(memory, 0.0) + gain * data.size / size)
    return best
