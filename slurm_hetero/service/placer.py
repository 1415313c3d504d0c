"""One pass over the marked jobs: asks `place` what to do with each, and has Slurm do it."""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from slurm_hetero.model.decision import Decision, Outcome
from slurm_hetero.model.job import ArrayTasks, Job, State
from slurm_hetero.place import steering
from slurm_hetero.place.choose import Placement, choose
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.filter import Request
from slurm_hetero.place.steering import Phase
from slurm_hetero.service.apps import Apps
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.service.decisions import Decisions
from slurm_hetero.service.hands import Hands
from slurm_hetero.service.learner import Knowledge

log = logging.getLogger(__name__)
_TASKS_A_PASS = 64  # of one array; each that is steered costs an update


class Placer:
    """Lives for one pass."""

    def __init__(
        self, config: ServiceConfig, hands: Hands, apps: Apps, decisions: Decisions, knowledge: Knowledge
    ) -> None:
        self._config, self._hands, self._apps, self._decisions, self._knowledge = (
            config,
            hands,
            apps,
            decisions,
            knowledge,
        )
        self._lookahead_left = config.policy.lookahead

    def run(self, jobs: list[Job], cluster: Cluster | None) -> None:
        """Without a cluster there is nothing to decide from, and gates open at once."""
        now = time.time()
        active = Counter(
            job.submission for job in jobs if job.tasks and not job.finished and job.name != str(job.submission)
        )
        marked = [job for job in jobs if steering.phase(job, now) is not Phase.UNTOUCHED]
        # Steered jobs hold their places first. The rest follow in the order in which Slurm starts them.
        for job in sorted(
            marked, key=lambda job: (not steering.is_steered(job), -job.priority, job.submission, job.id)
        ):
            phase = steering.phase(job, now)
            if phase in (Phase.DUE_BACK, Phase.HALF_MOVED) or (phase is Phase.STEERED and cluster is None):
                self._hands.apply(job, steering.put_back(job, now))
                self._note(job, "left", "its steering was undone, so Slurm chooses")
            elif phase in (Phase.READY, Phase.STEERED) and cluster is not None:
                self._place_all(job, cluster, active[job.submission])
            elif phase is Phase.READY and steering.is_gated(job, now):
                self._hands.apply(job, None, open_gate=True)
                self._note(job, "failed_open", "the service could not read the cluster's state, so Slurm chooses")
            elif job.state is State.WAITING and steering.is_gated(job, now):
                self._hands.apply(job, None, open_gate=True)
                self._note(job, "left", job.unsteerable or "its steering was undone, so Slurm chooses")
        self._hands.open_array_gates()

    def _place_all(self, job: Job, cluster: Cluster, active_tasks: int) -> None:
        if job.tasks is None or job.name != str(job.submission):
            self._place(job, cluster)
            return
        for task in _next_tasks(job, job.tasks, active_tasks):
            if not self._place(task, cluster):
                break
        if steering.is_gated(job, time.time()):
            self._hands.apply(job, None, open_gate=True)
            self._note(job, "left", f"its tasks are placed one by one as their turn comes: ask about {job.name}_INDEX")

    def _place(self, job: Job, cluster: Cluster) -> bool:
        """Returns whether a later job like this one is still worth deciding."""
        now = time.time()
        gated, steered = steering.is_gated(job, now), steering.is_steered(job)
        if not (gated or steered or self._lookahead_left > 0):
            return False
        request = self._request(steering.as_submitted(job), cluster)
        if steered and self._keeps_its_slot(request, job, cluster):
            self._hands.apply(job, None, open_gate=gated)
            return True
        started = time.perf_counter()
        placement = self._vetted_choice(request, cluster)
        self._decisions.observe_seconds(time.perf_counter() - started)

        if not (placement.best and placement.best.slot.has_room):
            self._lookahead_left -= 1
            if self._lookahead_left < 0:
                why = "no node has room, and it is too far back in the queue to be steered yet"
                placement = Placement(
                    placement.decision.model_copy(update={"outcome": "left", "why": why, "chosen": None})
                )
        placement.reserve()
        self._carry_out(job, placement, gated)
        return self._lookahead_left > 0 or bool(placement.best and placement.best.slot.has_room)

    def _keeps_its_slot(self, request: Request, job: Job, cluster: Cluster) -> bool:
        """Reserves the slot of a job that is about to start where it was sent. Deciding again would race with Slurm."""
        as_steered = replace(request, job=job, tried=None)
        placement = choose(as_steered, cluster, self._knowledge.for_placing, self._config.policy, {}, time.time())
        has_room = placement.best is not None and placement.best.slot.has_room
        if has_room:
            placement.reserve()
        return has_room

    def _request(self, job: Job, cluster: Cluster) -> Request:
        app = self._apps.of(job)
        listed = job.mark.devices if job.mark else ()
        if app is None:
            return Request(job, None, listed)
        experience = self._knowledge.experience
        known = (*self._apps.catalogue_devices(app), *experience.proven_devices(job.user, app))
        tried = None
        if listed and experience.trial_is_due(app, self._config.policy.explore):
            in_use = {each.device for host in cluster.hosts.values() for each in host.occupants if each.app == app}
            # One trial at a time: the one that runs now will say something first.
            tried = experience.tried_devices(app) if in_use <= experience.tried_devices(app) else None
        return Request(job, app, listed, known, tried)

    def _choose(self, request: Request, cluster: Cluster) -> Placement:
        return choose(
            request, cluster, self._knowledge.for_placing, self._config.policy, self._config.devices, time.time()
        )

    def _vetted_choice(self, request: Request, cluster: Cluster) -> Placement:
        while (placement := self._choose(request, cluster)).best and (slot := placement.best.slot).added:
            refusal = self._hands.why_refused(request.job, slot)
            if refusal is None:
                break
            request = replace(request, refused={**request.refused, (slot.partition.name, slot.device): refusal})
        return placement

    def _carry_out(self, job: Job, placement: Placement, gated: bool) -> None:
        patience = self._config.policy.patience_seconds
        if placement.best and placement.best.slot.added:
            done = self._hands.move(job, placement.best.slot, placement.avoid, patience, gated)
        else:
            update = steering.narrow(job, placement.avoid, time.time(), patience)
            done = self._hands.apply(job, update, open_gate=gated)
        if done:
            self._decisions.record(placement.decision)
        elif gated:
            self._note(job, "failed_open", "Slurm refused the change, so it chooses by itself")

    def _note(self, job: Job, outcome: Outcome, why: str) -> None:
        self._decisions.record(Decision(job=job.name, user=job.user, time=time.time(), outcome=outcome, why=why))


def _next_tasks(job: Job, tasks: ArrayTasks, active: int) -> Iterator[Job]:
    """The waiting tasks of an array that its throttle would let start, each as a job of its own."""
    allowed = _TASKS_A_PASS if tasks.most_running is None else min(_TASKS_A_PASS, max(0, tasks.most_running - active))
    for index in itertools.islice(itertools.chain(*tasks.indexes), allowed):
        yield replace(job, name=f"{tasks.array}_{index}", tasks=ArrayTasks(tasks.array, (range(index, index + 1),)))
