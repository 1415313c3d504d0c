"""A made-up cluster, and timed decisions on it. It uses only what the last release has too, so that both can run it."""

import gc
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace

from synthetic import APPS, MODELS

from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import request_for
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.scheduler import events
from slurm_hetero.scheduler.core import Scheduler
from slurm_hetero.scheduler.instructions import Continue, Fit, Fitted
from slurm_hetero.scheduler.settings import Settings

DECIDED, INTERVAL_SECONDS, RACK, SAMPLE_ROUNDS = 2000, 5, 84, 5


def made_up_job(number: int, chance: random.Random, on_gpu: bool, **fields: object) -> Job:
    request = Resources(2, chance.choice((1000, 2000, 4000)), (Gres("gpu", None, 1),) * on_gpu)
    partitions, limit = ("gpu" if on_gpu else "cpu",), 3600.0 * chance.choice((12, 24, 48))
    job = Job(
        number,
        str(number),
        1000,
        State.WAITING,
        partitions,
        request,
        time_limit=limit,
        mark=Mark(app=chance.choice(APPS)),
    )
    return replace(job, **fields)  # type: ignore[arg-type]


def made_up_poll(count: int, running: int, pending: int, spare: int) -> events.QueueRead:
    """A third of the racks each have no GPU, old ones and new ones, and each has room for `spare` more jobs."""
    chance, now, nodes, jobs = random.Random(1), time.time(), {}, list[Job]()
    for index in range(count):
        name, model, slots = f"n{index:05}", MODELS[index // RACK % 3].partition(":")[2], running // count + spare
        free = total = Resources(2 * slots, 4000 * slots, (Gres("gpu", model, slots),) * bool(model))
        for _ in range(running // count):
            started = int(now - 2000 * chance.random())
            jobs.append(made_up_job(len(jobs), chance, bool(model), state=State.RUNNING, nodes=(name,), start=started))
            free = free.without(jobs[-1].request)
        nodes[name] = Node(name, total, free)
    jobs += [made_up_job(running + number, chance, number % 3 > 0) for number in range(pending)]
    members = {
        kind: frozenset(name for name, node in nodes.items() if bool(node.total.gres) == (kind == "gpu"))
        for kind in ("cpu", "gpu")
    }
    return events.QueueRead(
        now, INTERVAL_SECONDS, jobs, nodes, {kind: Partition(kind, names) for kind, names in members.items()}
    )


def running_on(poll: events.QueueRead) -> dict[str, list[int]]:
    jobs: dict[str, list[int]] = {name: [] for name in poll.nodes}
    for job in (job for job in poll.jobs if not job.pending):
        jobs[job.nodes[0]].append(job.raw_id)
    return jobs


def handle(scheduler: Scheduler, event: events.Event) -> None:
    """With all the work that follows from it. No update is carried out."""
    while Continue() in scheduler.handle(event, time.time()):
        event = events.Tick()


def show_running(scheduler: Scheduler, poll: events.QueueRead) -> None:
    """The jobs that wait are left for `decisions`."""
    handle(scheduler, replace(poll, jobs=[job for job in poll.jobs if not job.pending]))


def leading(poll: events.QueueRead, knowledge: Knowledge) -> Scheduler:
    scheduler = Scheduler(Settings(policy=Policy(mode="on")))
    (fit,) = (
        each for each in scheduler.handle(events.RoleChanged(events.Role.LEADER), poll.asked) if isinstance(each, Fit)
    )
    handle(scheduler, events.Answered(fit, Fitted(knowledge, 0.0)))
    show_running(scheduler, poll)
    handle(scheduler, events.PoliciesRead(dict.fromkeys(poll.nodes)))
    return scheduler


def decisions(poll: events.QueueRead, scheduler: Scheduler, is_full: bool) -> Iterator[float]:
    """CPU times, from the request to the record that explain prints. That of a matching is shared among its jobs."""
    cluster = scheduler.view.cluster
    assert cluster
    queues = [[job for job in poll.jobs if job.pending and job.partitions == (name,)] for name in poll.partitions]
    batch, rounds = (cluster.policy.lookahead, 200) if is_full else (DECIDED // 2, 2)
    gc.collect()
    for turn in range(rounds):
        jobs = queues[turn % 2][turn // 2 * batch :][:batch]
        requests = (request_for(job, f"{job.user}/{job.mark and job.mark.app}", cluster) for job in jobs)
        seconds, started = [], time.thread_time()
        for placement in Plan(requests, cluster, 4):
            placement.decision(cluster)
            seconds.append(time.thread_time() - started)
            if not is_full:
                yield seconds[-1]
            started = time.thread_time()
        yield from [statistics.fmean(seconds)] * len(seconds) * is_full


def slowest_of(seconds: list[float]) -> float:
    """The 99th percentile, in ms."""
    return statistics.quantiles(seconds, n=100)[98] * 1000
