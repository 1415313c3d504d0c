"""What `slurm-hetero profile` measures, and sends to the service."""

from collections.abc import Container
from typing import Literal, Self, get_args

from pydantic import Field

from slurm_hetero.model.base import AppClaim, Command, Message
from slurm_hetero.model.device import Device, Model, kind_of

Probe = Literal["compute", "cache", "bandwidth"]
PROBES: tuple[Probe, ...] = get_args(Probe)


class Trial(Message):
    """One run of the script, alone or beside one probe."""

    device: Device  # from $HETERO_DEVICE
    model: Model | None = None  # from $HETERO_MODEL
    probe: Probe | None = None
    status: int | None = None  # absent if the cap ended it
    seconds: float = Field(gt=0)
    seconds_per_count: float | None = Field(None, gt=0)  # of $HETERO_PROGRESS
    probe_slowdown: float | None = Field(None, gt=0)
    stand_in: bool = False  # the probe ran on a CPU, for want of the device


class Profile(Message):
    job: int = Field(gt=0)  # the first of its jobs
    claimed: AppClaim | None = None
    command: Command | None = None
    trials: tuple[Trial, ...] = Field(max_length=256)

    def on(self, devices: Container[str]) -> Self:
        """A trial's model is its device only at a site where that tells nodes apart."""
        named = ((trial, f"{kind_of(trial.device)}:{trial.model}") for trial in self.trials)
        trials = (trial.model_copy(update={"device": name}) if name in devices else trial for trial, name in named)
        return self.model_copy(update={"trials": tuple(trials)})

    def timed(self) -> list[tuple[Trial, float]]:
        """The trials that can be compared, in one unit of work: a count of progress or the whole script."""
        sound = [trial for trial in self.trials if trial.status in (0, None)]
        whole = [(trial, trial.seconds) for trial in sound if trial.status == 0]
        counted = [(trial, trial.seconds_per_count) for trial in sound if trial.seconds_per_count]
        return counted if len(counted) > len(whole) else whole
