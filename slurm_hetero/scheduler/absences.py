"""Which nodes are out of use only for now. A job's bars do not give way while it can wait for one of those."""

from collections.abc import Mapping, Sequence

from slurm_hetero.model.node import Node, Reservation
from slurm_hetero.place.limits import LONGEST_WAIT_FOR_NODES


class Absences:
    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds, self._since = patience_seconds, dict[str, float]()
        self.due_back = frozenset[str]()

    def note(self, nodes: Mapping[str, Node], reservations: Sequence[Reservation], now: float) -> frozenset[str]:
        """Returns the nodes for which the answer has changed. Only a reservation says when its nodes will be back."""
        self._since = {name: self._since.get(name, now) for name, node in nodes.items() if not node.available}
        lately = frozenset(name for name, since in self._since.items() if now < since + self._patience_seconds)
        reserved = [each for each in reservations if now < each.end <= now + LONGEST_WAIT_FOR_NODES]
        due_back = lately.union(*(each.nodes for each in reserved))
        if changed := due_back ^ self.due_back:  # or else the same object stays, which is quick to compare
            self.due_back = due_back
        return changed
