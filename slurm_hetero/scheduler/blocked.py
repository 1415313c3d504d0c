"""Decides for the jobs that Slurm will start the moment that a dependency is met, a hold released or a task has ended.

No poll comes in time for that, so such a job is steered ahead of time. A device cannot be added ahead of time. So a job
whose list asks for a move is kept back instead, but only while there is so much room that it cannot lose its turn.
"""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from slurm_hetero.model.decision import Outcome
from slurm_hetero.model.job import GATE_SECONDS, Blocker, Job, Update
from slurm_hetero.model.node import Ageing
from slurm_hetero.place import steering
from slurm_hetero.place.ahead import NO_CLEAR_CHOICE, place_blocked
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.host import Host
from slurm_hetero.place.options import Options, weigh
from slurm_hetero.place.request import Request
from slurm_hetero.scheduler.actions import Action, narrowing, put_back
from slurm_hetero.scheduler.backlog import with_room
from slurm_hetero.scheduler.decisions import news_in, with_no_slot
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_WEIGHED_A_PASS = 32
_MARGIN_SECONDS = 1.5  # from a poll until an update that follows from it has reached Slurm
_AMPLE_SLOTS = 8  # free ones, or else half of all that the job may use
_POLLS_GAINED = 2  # a job that is kept back waits up to one poll, so a device must save it more than that
_YOUNG_SECONDS = 600  # a job that fails often does so early
_FAR_OFF_SECONDS = 3600  # for the end of a job that another waits for, or for the release of a hold
_KEPT_BACK = "it was blocked, and was kept back to be placed once it could start"
_BY_TASK = "its tasks are placed one by one, each as the array's throttle lets it start"


class Blocked:
    def __init__(self, view: View, cluster: Cluster) -> None:
        self._view, self._cluster, self._kept_back = view, cluster, Counter[tuple[str, ...]]()
        self._is_quick = view.period + _MARGIN_SECONDS < GATE_SECONDS  # a wrong choice is mended soon enough

    def in_turns(self, blocked: Sequence[TrackedJob]) -> Iterator[tuple[TrackedJob, bool]]:
        """Those that need a decision, and whether each is to be weighed. Users take turns, and held jobs come last."""
        turns, left = Counter[int](), _WEIGHED_A_PASS + self._cluster.policy.max_gated_jobs

        def turn(tracked: TrackedJob) -> tuple[bool, int]:
            turns[tracked.job.user] += 1
            return tracked.job.blocker is Blocker.HOLD, turns[tracked.job.user]

        for tracked in sorted(blocked, key=turn):
            job = tracked.job
            is_safe = self._is_quick and not self._has_rivals(job, job.partitions)
            if is_safe and left > 0 and not any(each.blocker for each in self._comes_after(job)):
                left -= 1
                yield tracked, True
            elif steering.is_steered(job) or (steering.is_gated(job, self._cluster.now) and not is_safe):
                yield tracked, False

    def let_go(self, tracked: TrackedJob, why: str = "it was blocked, and others might have taken its turn") -> Action:
        return put_back(tracked, self._cluster.now, why)

    def steer_ahead(self, tracked: TrackedJob, request: Request) -> Action:
        job, cluster = tracked.job, self._cluster
        if job.node_count > 1 or job.is_whole_array:
            return self.let_go(tracked, "it was blocked, and needs several slots, so Slurm chooses")
        placement = place_blocked(request, cluster, self._hosts_ahead(job))
        if placement.nodes and self._spare_slots(placement.options) < 1:
            return self.let_go(tracked)
        update = narrowing(job, placement.nodes, cluster)
        if not placement.nodes or (update and update.excluded and cluster.now < tracked.steady_until):
            return self.let_go(tracked, NO_CLEAR_CHOICE)
        update, slots = steering.with_gate_opened(job, update, cluster.now), placement.slots if update else ()
        return Action(tracked, job, update, news_in(tracked, placement, cluster), slots)

    def keep_back(self, tracked: TrackedJob, request: Request) -> Action | None:
        """None if it may not be. An array waits on a node that other jobs fill, if it can: that needs no renewing."""
        job, cluster = request.job, self._cluster
        if not (request.listed and self._is_quick) or self._has_rivals(job, job.partitions):
            return None
        options = weigh(request, cluster, may_wait=False)
        ample = max(1, min(_AMPLE_SLOTS, sum(pool.capacity for pool in options.terms if not pool.added) / 2))
        if not (self._gains_by_a_move(tracked, options) and self._spare_slots(options) >= ample):
            return None
        if node := job.tasks and options.filtered.may_wait and _full_node(options, cluster):
            parking = narrowing(job, frozenset([node]), cluster, yields=True)
            update = steering.with_gate_opened(job, parking, cluster.now)
        elif self._may_gate(job):
            update = self._kept_gated(job)
        else:
            return None
        self._kept_back[job.partitions] += 1
        said: tuple[str, Outcome] = (_BY_TASK, "steered") if job.tasks else (_KEPT_BACK, "left")
        return Action(tracked, job, update, with_no_slot(job, cluster.now, *said), ())

    def wait_out_epilog(self, tracked: TrackedJob) -> Action | None:
        """Tasks that have been kept back for a device are not let go for the moment that it takes to free it."""
        job, array, is_gated = tracked.job, tracked.array, steering.is_gated(tracked.job, self._cluster.now)
        if not (array and (job.yields or is_gated) and array.awaits_epilog(self._completing, self._view.polled)):
            return None
        return Action(tracked, job, self._kept_gated(job) if not job.yields and self._may_gate(job) else None, None, ())

    def _kept_gated(self, job: Job) -> Update | None:
        lapses_soon = (job.eligible or 0) < self._view.polled + self._view.period + _MARGIN_SECONDS
        return steering.renew_gate(job, self._view.polled) if lapses_soon or steering.is_steered(job) else None

    @functools.cached_property
    def _completing(self) -> set[str]:
        return {self._cluster.hosts[each].node.name for each in self._cluster.columns.completing.nonzero()[0].tolist()}

    @functools.cached_property
    def _rivals(self) -> dict[str, set[int]]:
        """By partition, the jobs that wait for room. One that has just had room may be what fills its node."""
        cluster, tracked = self._cluster, self._view.jobs.tracked
        waiting = [job for job in cluster.backlog.waiting if not (job.id in tracked and tracked[job.id].room)]
        starting = {job.id for job, _ in with_room((j for j in waiting if not steering.is_steered(j)), cluster)}
        rivals = [job for job in waiting if job.id not in starting and job.id not in cluster.reserved]
        return {
            name: {job.submission for job in rivals if cluster.overlap(name, job.partitions)}
            for name in cluster.partitions
        }

    def _has_rivals(self, job: Job, partitions: Sequence[str]) -> bool:
        return any(self._rivals.get(name, set()) - {job.submission} for name in partitions)

    def _comes_after(self, job: Job) -> list[Job]:
        return [tracked.job for each in job.depends_on if (tracked := self._view.jobs.tracked.get(str(each)))]

    def _hosts_ahead(self, job: Job) -> Counter[Host]:
        """Of the jobs that it waits for, which run there or are about to."""
        cluster = self._cluster
        nodes = (name for each in self._comes_after(job) for name in each.nodes or cluster.reserved.get(each.id, ()))
        hosts = Counter(cluster.host(name) for name in nodes if name in cluster.positions)
        return sum(map(cluster.tasks_of, (job.submission, *job.depends_on)), hosts)

    def _gains_by_a_move(self, tracked: TrackedJob, options: Options) -> bool:
        """To a device that is free, or will be freed for it."""
        job, terms = options.request.job, options.terms.items()
        own = min((each.solo.likely for pool, each in terms if not pool.added), default=math.inf)
        ahead = {host.node.name for host in self._hosts_ahead(job)}
        # A task that starts or ends between a poll's two reads is on no host.
        ahead |= tracked.array.nodes_moved_to() if tracked.array else set()
        freed = [self._cluster.positions[name] for name in ahead if name in self._cluster.positions]
        return any(
            not each.solo.estimate or each.solo.likely < own - _POLLS_GAINED * self._view.period
            for pool, each in terms
            if pool.added and (len(options.supplies[pool].with_room) or pool.mask[freed].any())
            if not self._has_rivals(job, [pool.partition.name])
        )

    def _spare_slots(self, options: Options) -> float:
        """Those that are free in its own partitions, less what the jobs that may come free with it would take."""
        job, columns = options.request.job, self._cluster.columns
        free = sum(columns.fits_now(pool.wanted)[pool.positions].sum() for pool in options.terms if not pool.added)
        others = max((self._cores_behind[each] - _cores(job) for each in _blockers(job)), default=0)
        return float(free - max(others / max(1, job.request.cores), self._kept_back[job.partitions]))

    @functools.cached_property
    def _cores_behind(self) -> Counter[Hashable]:
        cores = Counter[Hashable]()
        for job in (each.job for each in self._view.jobs.pending if each.job.blocker):
            cores.update(dict.fromkeys(_blockers(job), _cores(job)))
        return cores

    def _may_gate(self, job: Job) -> bool:
        """A begin time can erase an array's age, and would let a held job gain some."""
        view, now = self._view, self._cluster.now
        has_own_begin = (job.eligible or 0) > view.polled and not steering.is_gated(job, now)
        if has_own_begin or self._kept_back.total() >= self._cluster.policy.max_gated_jobs:
            return False
        if job.blocker is Blocker.HOLD:
            return view.ageing is Ageing.FIXED and now < (job.submitted or 0) + _FAR_OFF_SECONDS
        if job.blocker is Blocker.DEPENDENCY:
            return not any(map(self._ends_far_off, self._comes_after(job)))
        return view.ageing is not Ageing.LAST_BEGIN

    def _ends_far_off(self, job: Job) -> bool:
        cluster = self._cluster
        stays = cluster.host(job.batch_node).stays if job.batch_node in cluster.positions else ()
        for occupant, _, _, end, _ in (each for each in stays if each.occupant.job == job.raw_id):
            if (occupant.end or occupant.solo.estimate) and (ran := cluster.now - occupant.start) > _YOUNG_SECONDS:
                return end - cluster.now > max(_FAR_OFF_SECONDS, ran)
        return False


def _blockers(job: Job) -> tuple[Hashable, ...]:
    """A user's held jobs are often released together."""
    return (*job.depends_on, ("held", job.user)) if job.blocker is Blocker.HOLD else job.depends_on


def _cores(job: Job) -> int:
    tasks = min(job.tasks.count, job.tasks.most_running or job.tasks.count) if job.tasks else 1
    return job.request.cores * job.node_count * tasks


def _full_node(options: Options, cluster: Cluster) -> str | None:
    job, own = options.request.job, {host.node.name for host in cluster.tasks_of(options.request.job.submission)}
    full = (each for pool, supply in options.supplies.items() if not pool.added for each in supply.full.tolist())
    ends = {host.node.name: host.totals.first_end for host in map(cluster.hosts.__getitem__, full) if host.stays}
    before = job.mark.to if job.mark and job.yields else ()
    return max(sorted(ends.keys() - own), key=lambda name: (name in before, ends[name]), default=None)
