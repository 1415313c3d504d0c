"""How a job ended."""

import signal
from dataclasses import dataclass

COMPLETED, FAILED, TIMEOUT, OUT_OF_MEMORY = "COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY"
REQUEUED = "REQUEUED"  # an attempt that was ended by its rescue
NOT_LAUNCHED = 53  # the low bits of Slurm's ESLURMD_IO_ERROR, which it shows as a signal


@dataclass(frozen=True, slots=True)
class Ending:
    state: str  # in Slurm's word
    exit_code: int | None = None  # of its script, if that ended it
    signal: int | None = None  # likewise

    @property
    def killed_by(self) -> int | None:
        """The signal that ended its script, or that a shell passed on in its exit code."""
        return self.signal or (self.exit_code - 128 if self.exit_code and self.exit_code > 128 else None)

    def __str__(self) -> str:
        if self.signal == NOT_LAUNCHED:
            return "failed to launch"
        if self.signal:
            names = (each.name for each in signal.Signals if each == self.signal)
            return f"killed by {next(names, f'signal {self.signal}')}"
        if self.exit_code:
            return f"exit code {self.exit_code}"
        return {TIMEOUT: "time limit", "NODE_FAIL": "node failure"}.get(
            self.state, self.state.lower().replace("_", " ")
        )
