"""What a pool has to offer just now. It is the same for all jobs that ask alike, until a job comes or goes."""

import numpy as np

from slurm_hetero.model.device import SHARE_NAMES, is_cpu
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.columns import Positions
from slurm_hetero.place.filter import Pool
from slurm_hetero.place.weights import WEIGHTS
from slurm_hetero.predict.load import Neighbour


class Supply:
    def __init__(self, cluster: Cluster, pool: Pool, taken: tuple[int, ...]) -> None:
        """`taken` are the positions that are kept for other jobs."""
        columns, positions = cluster.columns, pool.positions
        jobs = open_jobs = columns.jobs[positions]
        if taken:
            is_open = np.ones(len(positions), bool)
            is_open[positions.searchsorted(taken)] = False
            positions, open_jobs = positions[is_open], jobs[is_open]
        fits = columns.fits_now(pool.wanted, positions)
        has_room, is_in_use = fits >= 1, open_jobs > 0
        self.with_room, self.full = positions[has_room], positions[~has_room]
        if cluster.backlog.needed:
            self.full = self.full[~np.isin(self.full, list(cluster.backlog.needed))]
        self.room = float(fits.sum())  # for so many such jobs
        self.empty, self.shared = positions[has_room > is_in_use], positions[has_room & is_in_use]

        accelerator, node = pool.wanted.accelerator, cluster.hosts[pool.positions[0]].node
        same = is_cpu(pool.device) or (accelerator is not None and accelerator.name in SHARE_NAMES)
        self.stranger = Neighbour(None, pool.wanted.cores / max(1, node.total.cores), None, same)
        # A device costs more the fuller it is, and the more it is worth to the jobs that are on it.
        worth = float(columns.speeds[pool.positions].sum()) / count if (count := float(jobs.sum())) else 0.0
        self.price = 1 + _displaced(cluster, pool, self.room, count, worth)
        if cluster.hosts[pool.positions[0]].policy.objective == "billing":  # the site's weights say what is scarce
            self.price = 1.0
        # The fewer nodes are empty, the more it is worth to leave one to a job that minds company.
        in_use = int(np.count_nonzero(jobs > 0)) / len(jobs)
        usual_excess = cluster.forecast.excess(None, None, pool.device, self.stranger).likely
        self.empty_node = WEIGHTS.empty_node * in_use**2 * usual_excess
        self._ends = columns.first_end
        self._soonest: dict[tuple[bool, int], list[tuple[float, int]]] = {}
        self._last: tuple[float, int] | None = None

    def soonest(self, full: bool, count: int) -> list[tuple[float, int]]:
        """The first nodes that a job will leave, with when: among the full ones, or those with room."""
        if (full, count) not in self._soonest:
            positions: Positions = self.full if full else self.with_room
            if len(positions) > count:
                positions = positions[np.argpartition(self._ends[positions], count)[:count]]
            self._soonest[full, count] = sorted(zip(self._ends[positions].tolist(), positions.tolist(), strict=True))
        return self._soonest[full, count]

    def last_to_free(self) -> tuple[float, int]:
        """When, and which of the full nodes. One that is full of no known job comes first."""
        if self._last is None:
            ends = np.where(np.isinf(ends := self._ends[self.full]), -np.inf, ends)
            self._last = float(ends[index := ends.argmax()]), int(self.full[index])
        return self._last


def _displaced(cluster: Cluster, pool: Pool, room: float, jobs: float, worth: float) -> float:
    """What other jobs lose in a second: those that it keeps off the device, and those that wait for nothing else."""
    full, taken = 1 - room / pool.capacity, cluster.columns.taken(pool.wanted, pool.positions)
    waiting = 0.0 if cluster.backlog.confined is None else cluster.backlog.confined[pool.positions].sum()
    is_shared = pool.wanted.accelerator is not None and pool.wanted.accelerator.name in SHARE_NAMES
    scarcity = WEIGHTS.shared_scarcity if is_shared else WEIGHTS.scarcity
    held_up = WEIGHTS.confined * waiting / pool.capacity
    return float(held_up + (scarcity * worth * full**2 * jobs / taken if taken else 0.0))


def supply_of(cluster: Cluster, pool: Pool, taken: tuple[int, ...]) -> Supply:
    key, known = (pool, taken), cluster.columns.until_update
    supply: Supply = known.get(key) or known.setdefault(key, Supply(cluster, pool, taken))
    return supply
