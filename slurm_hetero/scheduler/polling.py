"""When Slurm is read. Both worlds keep to this, so that a simulated job is noticed as late as a real one."""

import math

LONGEST_REST_SECONDS = 60  # between polls, while they would show nothing new
_QUICK_SECONDS = 0.25
_INSIDE_THE_GATE_SECONDS = 3
REST_PER_SECOND_OF_POLL = 3  # so that slurmctld spends at most a quarter of its time on polls


class PollSchedule:
    def __init__(self, poll_seconds: float) -> None:
        self._poll_seconds, self._last_took, self._last_start = poll_seconds, 0.0, -math.inf
        self._is_resting = False
        self.due = -math.inf

    @property
    def period(self) -> float:
        return max(self._poll_seconds, (1 + REST_PER_SECOND_OF_POLL) * self._last_took)

    def answers_a_nudge(self, now: float) -> bool:
        """A quick poll can come early in its period, which leaves the rate as it is. Otherwise one user is read."""
        if self._is_resting:
            return self._last_took < _INSIDE_THE_GATE_SECONDS
        return self._last_took < _QUICK_SECONDS and now >= self.due - self._poll_seconds

    def may_skip(self, now: float) -> bool:
        return now < self._last_start + LONGEST_REST_SECONDS

    def note_skipped(self, now: float) -> None:
        self._is_resting, self.due = True, min(now + self.period, self._last_start + LONGEST_REST_SECONDS)

    def end_rest(self, now: float) -> None:
        """A poll that was skipped is made up for at once."""
        if self._is_resting:
            self._is_resting, self.due = False, now

    def note_start(self, now: float) -> None:
        self._is_resting, self._last_start = False, now
        self.due = min(max(self.due, now), now + self._poll_seconds) + self._poll_seconds

    def note_end(self, now: float, took: float) -> None:
        self._last_took, self.due = took, max(self.due, now + REST_PER_SECOND_OF_POLL * took)
