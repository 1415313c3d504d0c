"""One number that a job prints again and again, and whether it behaves as progress does."""

from dataclasses import dataclass

from slurm_hetero.printed.labels import Kind, Label

_RISES_A_FALL = 2.5  # noise falls as often as it rises
_MOST_REPEATS_BEFORE_A_RISE = 8
_MOST_LAGS_IN_A_ROW = 16  # after which no rank is ahead any more: the count has started again
_MOST_PHASES = 9
_CLOSING_LINES = 30


@dataclass(slots=True, eq=False)
class Count:
    """Its places in the output are numbers of lines."""

    label: Label
    number: int  # never used again for this job, so that counts in different units are kept apart
    first: float
    last: float
    total: float | None  # where it starts again, or ends
    rose: float  # when it last did
    began: int
    rose_in: int
    set_off: int = 0  # where it first rose, since it last started
    title: str = ""
    advance: float = 0.0
    stride: float = 0.0
    prints: int = 1
    rises: int = 0
    even_rises: int = 0
    restarts: int = 0
    rounds: int = 0  # restarts, with those from before a gap
    stumbles: int = 0  # falls that are no restart: a rank that lags, or noise
    lags: int = 0  # stumbles in a row
    retitled: int = 0
    skipped: float = 0  # lines that have gone unread since its last value

    def add(self, value: float, title: str, now: float, line: int) -> bool:
        """False if the work since its last value cannot be told."""
        rise, skipped, self.skipped = value - self.last, self.skipped, 0
        self.prints += 1
        if self.label.kind is Kind.BATCH:
            return not skipped and self._add_batch(value, now, line)
        if skipped and (self.restarts or rise < 0) and not skipped * self.stride < (self.total or 0) / 2:
            return False
        if rise == 0:
            return True
        if self._lags(value):
            self.stumbles, self.lags = self.stumbles + 1, self.lags + 1
            return self.lags <= _MOST_LAGS_IN_A_ROW or not self.total
        if rise > 0:
            steps = max(1.0, rise / self.stride) if skipped and self.stride else 1.0
            self.advance += steps if self.label.kind is Kind.TIME else rise
            if not (skipped and self.stride):
                self.even_rises += abs(rise - self.stride) <= self.stride / 4 or not self.stride
                self.stride, self.rises = rise, self.rises + 1
            self.set_off = self.set_off or line
            self.retitled += title != self.title
        else:
            self.advance += value + (self.total - self.last if self.total else 0)
            self.restarts, self.rounds, self.set_off = self.restarts + 1, self.rounds + 1, 0
        self.last, self.title, self.rose, self.rose_in, self.lags = value, title, now, line, 0
        return True

    def _lags(self, value: float) -> bool:
        """A count with a total goes round, and a value is behind if the way back to it is the shorter one."""
        if not self.total:
            return value < self.last and (self.label.kind is Kind.TIME or value > self.last / 2)
        if value > self.last:
            return self.restarts > 0 and self.stumbles > 0 and value - self.last > max(self.total / 2, 4 * self.stride)
        return self.total - self.last + value > max(self.total / 2, 2 * self.stride)

    def _add_batch(self, value: float, now: float, line: int) -> bool:
        self.even_rises += abs(value - self.last) <= value / 20
        self.stumbles += value <= self.last
        self.advance, self.rises = self.advance + value, self.rises + 1
        self.last, self.rose, self.rose_in = value, now, line
        return True

    @property
    def has_phases(self) -> bool:
        """As `[2/4] Fitting the model` has. They are not of one length, so they tell neither a rate nor an end."""
        return 0 < self.retitled == self.rises and (self.total or 0) <= _MOST_PHASES and len(self.title.split()) > 1

    def is_progress(self, lines: int) -> bool:
        """`lines` have been printed in all."""
        label, falls, is_even = self.label, self.restarts + self.stumbles, self.even_rises >= 0.8 * self.rises
        if label.kind is Kind.BATCH:  # a sum would never stand still or fall
            return self.rises > 1 and is_even and self.stumbles >= self.rises / 4
        if label.has_total or label.kind is Kind.STEP:  # such a count stumbles once for each rank that lags
            steady = self.rises >= _RISES_A_FALL * self.restarts and (self.rises > 3 or not self.stumbles)
            is_stuck = self.rises == 1 and self.prints > _MOST_REPEATS_BEFORE_A_RISE and not label.leads
            is_few = self.rises < 2 - (label.is_named or label.is_bar) or self.has_phases
            return steady and not (is_few or is_stuck) and self.stumbles <= 8 * self.rises
        if self.rises < max(2, _RISES_A_FALL * falls) or self.prints > 4 * (self.rises + 1):
            return False
        return label.kind is not Kind.BARE or (is_even and self._is_no_list(lines))

    def _is_no_list(self, lines: int) -> bool:
        """A list's rows are numbered one by one, stand together, and are soon left behind."""
        span = self.rose_in - self.began + 1
        if lines - self.rose_in > span + _CLOSING_LINES:
            return False
        if self.label.is_named:
            return True
        is_spread = span >= max(1.5 * self.prints, lines / 2)
        return self.rises > 3 and not (self.restarts or self.stumbles) and (self.stride > 1 or is_spread)
