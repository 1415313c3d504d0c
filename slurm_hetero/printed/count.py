"""One number that a job prints again and again, and whether it behaves as progress does."""

from dataclasses import dataclass

from slurm_hetero.printed.labels import Kind, Label

_RISES_A_FALL = 2.5  # noise falls as often as it rises
_MOST_REPEATS_BEFORE_A_RISE = 8
_RISES_OF_A_NEW_START = 4  # in a row, with no rank ahead: the last round was broken off, as by early stopping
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
    losses: int = 0  # times that a gap made it begin anew
    stumbles: int = 0  # falls that are no restart: a rank that lags, or noise
    retraced: int = 0  # values in a row that have risen from its start, and are still behind
    behind: float = 0.0  # the last of those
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
        lags = self._lags(value)
        if lags and not self._retraces(value):
            self.stumbles += 1
            return True
        if rise > 0:
            steps = max(1.0, rise / self.stride) if skipped and self.stride else 1.0
            self.advance += steps if self.label.kind is Kind.TIME else rise
            if not (skipped and self.stride):
                self.even_rises += abs(rise - self.stride) <= self.stride / 4 or not self.stride
                self.stride, self.rises = rise, self.rises + 1
            self.set_off = self.set_off or line
            self.retitled += title != self.title
        else:
            self.advance += value + (self.total - self.last if self.total and not lags else 0)
            self.restarts, self.rounds, self.set_off = self.restarts + 1, self.rounds + 1, 0
        self.last, self.title, self.rose, self.rose_in, self.retraced = value, title, now, line, 0
        return True

    def _lags(self, value: float) -> bool:
        """A count with a total goes round, and a value is behind if the way back to it is the shorter one."""
        if not self.total:
            return value < self.last and (self.label.kind is Kind.TIME or value > self.last / 2)
        if value > self.last:
            return self.restarts > 0 and self.stumbles > 0 and value - self.last > max(self.total / 2, 4 * self.stride)
        return self.total - self.last + value > max(self.total / 2, 2 * self.stride)

    def _retraces(self, value: float) -> bool:
        if value <= max(1, self.stride):
            self.retraced = 1
        elif self.retraced and value != self.behind:
            self.retraced = self.retraced + 1 if 0 < value - self.behind <= 2 * self.stride else 0
        self.behind = value
        return self.retraced > _RISES_OF_A_NEW_START

    def _add_batch(self, value: float, now: float, line: int) -> bool:
        self.even_rises += abs(value - self.last) <= value / 20
        self.stumbles += value <= self.last
        self.advance, self.rises = self.advance + value, self.rises + 1
        self.last, self.rose, self.rose_in = value, now, line
        return True

    def goes_on_as(self, label: Label, value: float, line: int) -> bool:
        """Whether this is its next value under another name, as when a solver changes its method."""
        own = self.label
        is_alike = (own.kind, own.unit, own.is_aside, own.is_named) == (label.kind, label.unit, label.is_aside, True)
        is_next = self.rises > 0 and value == self.last + self.stride and line - self.rose_in <= _CLOSING_LINES
        is_alike &= own.kind is Kind.BARE or own.key[-1:] == label.key[-1:]
        return is_alike and is_next and label.is_named and not (own.has_total or label.has_total)

    @property
    def has_phases(self) -> bool:
        """As `[2/4] Fitting the model` has. They are not of one length, so they tell neither a rate nor an end."""
        return 0 < self.retitled == self.rises and (self.total or 0) <= _MOST_PHASES and len(self.title.split()) > 1

    @property
    def _is_on_a_beat(self) -> bool:
        """Two values are enough if they look like reports at every so many steps."""
        label = self.label
        if not self.rises or not (label.is_named or label.is_bar or (self.total or 0) > _MOST_PHASES):
            return False
        return label.has_total or label.is_fractional or (self.first + 1) % self.stride <= 2

    def is_progress(self, lines: int) -> bool:
        """`lines` have been printed in all."""
        label, falls, is_even = self.label, self.restarts + self.stumbles, self.even_rises >= 0.8 * self.rises
        if label.kind is Kind.BATCH:  # a sum would never stand still or fall
            return self.rises > 1 and is_even and self.stumbles >= self.rises / 4
        if label.has_total or label.kind is Kind.STEP:  # such a count stumbles once for each rank that lags
            steady = self.rises >= _RISES_A_FALL * self.restarts and (self.rises > 3 or not self.stumbles)
            is_stuck = self.rises == 1 and self.prints > _MOST_REPEATS_BEFORE_A_RISE and not label.leads
            is_few = self.has_phases or not (self.rises > 1 or self._is_on_a_beat)
            is_noise = self.stumbles > self.rises * (8 if label.is_named or is_even else 1 / _RISES_A_FALL)
            return steady and not (is_few or is_stuck or (is_noise and not label.is_bar))
        if self.rises < max(2, _RISES_A_FALL * falls) or self.prints > 4 * (self.rises + 1):
            return False
        return label.kind is not Kind.BARE or (is_even and self._is_no_list(lines))

    def _is_no_list(self, lines: int) -> bool:
        """A list's rows are numbered one by one, hold other numbers, stand together, and are soon left behind."""
        span = self.rose_in - self.began + 1
        if lines - self.rose_in > span + _CLOSING_LINES:
            return False
        if self.label.is_named:
            return True
        is_spread = span >= lines / 2 and (self.label.is_alone or span >= 1.5 * self.prints)
        return self.rises > 3 and not (self.restarts or self.stumbles) and (self.stride > 1 or is_spread)
