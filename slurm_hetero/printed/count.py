"""One number that a job prints again and again, and whether it behaves as progress does."""

from dataclasses import dataclass

from slurm_hetero.printed.labels import Kind, Label

_RISES_A_FALL = 2.5  # noise falls as often as it rises
_MOST_REPEATS_BEFORE_A_RISE = 8


@dataclass(slots=True, eq=False)
class Count:
    label: Label
    number: int  # never used again for this job, so that counts in different units are kept apart
    first: float
    last: float
    total: float | None  # where it starts again, or ends
    rose: float  # when it last did
    advance: float = 0.0
    stride: float = 0.0
    prints: int = 1
    rises: int = 0
    even_rises: int = 0
    restarts: int = 0
    stumbles: int = 0  # falls that are no restart: a rank that lags, or noise
    skipped: float = 0  # lines that have gone unread since its last value

    def add(self, value: float, now: float) -> bool:
        """False if the work since its last value cannot be told."""
        rise, skipped, self.skipped = value - self.last, self.skipped, 0
        self.prints += 1
        if skipped and (self.restarts or rise < 0) and not skipped * self.stride < (self.total or 0) / 2:
            return False
        if rise > 0:
            steps = max(1.0, rise / self.stride) if skipped and self.stride else 1.0
            self.advance += steps if self.label.kind is Kind.TIME else rise
            if not (skipped and self.stride):
                self.even_rises += rise == self.stride or not self.stride
                self.stride, self.rises = rise, self.rises + 1
        elif rise == 0:
            return True
        elif self.label.kind is not Kind.TIME and value <= self.last / 2:
            self.advance += value + (self.total - self.last if self.total else 0)
            self.restarts += 1
        else:
            self.stumbles += 1
            return True
        self.last, self.rose = value, now
        return True

    @property
    def is_progress(self) -> bool:
        label, falls = self.label, self.restarts + self.stumbles
        if label.has_total or label.kind is Kind.STEP:  # such a count stumbles once for each rank that lags
            steady = self.rises >= _RISES_A_FALL * self.restarts and (self.rises > 3 or not self.stumbles)
            is_stuck = self.rises == 1 and self.prints > _MOST_REPEATS_BEFORE_A_RISE and not label.leads
            return self.rises > 0 and steady and not is_stuck and self.stumbles <= 8 * self.rises
        if self.rises < max(2, _RISES_A_FALL * falls) or self.prints > 4 * (self.rises + 1):
            return False
        is_even = self.even_rises >= 0.8 * self.rises and (self.stride > 1 or not label.needs_stride)
        return is_even or label.kind is not Kind.BARE
