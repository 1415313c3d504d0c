"""Whether this replica may place jobs now, must wait, or must fail open."""

import math

from slurm_hetero.scheduler.events import Role
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.polling import LONGEST_REST_SECONDS
from slurm_hetero.scheduler.view import View

FRESH_POLLS = 5  # after so many periods without one, what the last poll showed is not to be used
_LONG_OUTAGE_SECONDS = 15
_TAKEOVER_SECONDS = 6  # a replica that has taken the lease waits up to this long for the last leader to stop


class Readiness:
    def __init__(self, outbox: Outbox, view: View, role: Role) -> None:
        self._outbox, self._view = outbox, view
        self.switched_off = False
        self._store_lost = self._lease_lost = math.inf
        self.note_role(role)

    def note_role(self, role: Role) -> None:
        """A store that can be read but not written shows only as a lease that does not come."""
        self.role = role
        self._lease_lost = min(self._lease_lost, self._outbox.now) if role is Role.NO_LEASE else math.inf

    def note_store(self, reached: bool) -> None:
        self._store_lost = math.inf if reached else min(self._store_lost, self._outbox.now)

    @property
    def has_store(self) -> bool:
        return self._store_lost == math.inf

    @property
    def is_long_outage(self) -> bool:
        return self._outbox.now >= min(self._store_lost, self._lease_lost) + _LONG_OUTAGE_SECONDS

    @property
    def must_fail_open(self) -> bool:
        """Through a short outage, a leader goes on with the last samples for as long as it has its lease."""
        view, now = self._view, self._outbox.now
        current_at = min(view.jobs.heard, view.polled + LONGEST_REST_SECONDS)
        poll_is_stale = -math.inf < current_at < now - max(_LONG_OUTAGE_SECONDS, FRESH_POLLS * view.period)
        if poll_is_stale or self.is_long_outage or now >= self._lease_lost + _TAKEOVER_SECONDS:
            return True
        return not self.has_store and (self.role is not Role.LEADER or not view.has_policies)

    @property
    def can_place(self) -> bool:
        return self.role is Role.LEADER and self._view.cluster is not None and not self.must_fail_open
