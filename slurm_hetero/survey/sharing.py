"""How often nodes are shared, and how much longer a job takes when it starts beside others."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slurm_hetero.accounting.export import SHORTEST_SECONDS
from slurm_hetero.survey.history import Flags, History, Integers
from slurm_hetero.survey.pairs import Ratio, groups, log_ratios, ratio_of, which_are_sure
from slurm_hetero.survey.ranges import Range

# A long job is likelier to meet a neighbour, even a harmless one. So they are counted once, before any timed job ends.
_COUNTED_AT_SECONDS = SHORTEST_SECONDS / 2


@dataclass
class Use:
    """Of the nodes of one kind, in node-hours."""

    nodes: int = 0
    busy: float = 0
    shared: float = 0
    job_hours: float = 0


class Slowdown(NamedTuple):
    app: int
    unit: int
    ratio: Ratio
    hours: float  # of its jobs that started beside others
    sure: bool


class Sharing(NamedTuple):
    by_kind: dict[str, Use]
    overall: Ratio | None
    by_app: list[Slowdown]
    crowded: Flags  # for each job, whether it started beside another

    def slowed(self, unit: int) -> list[Slowdown]:
        return [each for each in self.by_app if each.unit == unit and each.sure and each.ratio.value > 1]

    def lost_hours(self, unit: int) -> Range:
        return Range(*(sum(each.hours * (1 - 1 / each.ratio[end]) for each in self.slowed(unit)) for end in range(3)))


def sharing(history: History) -> Sharing:
    by_kind: dict[str, Use] = defaultdict(Use)
    nodes, crowded_nodes = np.zeros((2, len(history.start)), dtype=np.int64)
    for node in history.jobs_by_node:
        jobs = history.jobs_on(node)
        moments = np.concatenate([history.start[jobs], history.end[jobs]])
        order = np.argsort(moments, kind="stable")
        moments, running = moments[order], np.where(order < len(jobs), 1, -1).cumsum()
        hours, use = np.diff(moments, append=moments[-1]) / 3600, by_kind[history.node_kinds[node].label]
        use.nodes += 1
        use.busy += hours[running > 0].sum()
        use.shared += hours[running > 1].sum()
        use.job_hours += hours @ running
        nodes[jobs] += 1
        crowded_nodes[jobs] += running[moments.searchsorted(history.start[jobs] + _COUNTED_AT_SECONDS, "right") - 1] > 1
    return Sharing(
        dict(by_kind),
        *_slowdowns(history, np.flatnonzero(history.timed & (nodes == 1)), crowded_nodes),
        crowded_nodes > 0,
    )


def _slowdowns(history: History, timed: Integers, crowded: Integers) -> tuple[Ratio | None, list[Slowdown]]:
    series = (history.size * len(history.kinds) + history.kind) * len(history.routes) + history.route
    hours, every_log, found = history.hours, [np.empty(0)], []
    for jobs in groups(history, timed, history.app, history.unit, series=series):
        every_log.append(log_ratios(history, jobs, series, crowded[jobs] > 0))
        if ratio := ratio_of(every_log[-1]):
            found.append(
                (int(history.app[jobs[0]]), int(history.unit[jobs[0]]), ratio, float(hours[jobs] @ crowded[jobs]))
            )
    sure = which_are_sure([ratio for _, _, ratio, _ in found])
    by_app = [Slowdown(*each, is_sure) for each, is_sure in zip(found, sure, strict=True)]
    return ratio_of(np.concatenate(every_log)), by_app
