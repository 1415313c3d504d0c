"""Decisions and samples on one core, with a made-up cluster and a real Redis: `python benchmarks/decisions.py`."""

import gc
import os
import random
import statistics
import subprocess
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import psutil
from scale import report, wait_for
from synthetic import APPS, MODELS, sample_of, synthetic_runs

from slurm_hetero.demo import machine
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import NodePolicy, Policy
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import request_for
from slurm_hetero.predict.knowledge import Knowledge, learn
from slurm_hetero.scheduler import events
from slurm_hetero.scheduler.core import Scheduler
from slurm_hetero.scheduler.instructions import Continue, Fit, Fitted
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.scheduler.view import View
from slurm_hetero.service.daemon import tune_interpreter
from slurm_hetero.service.overview import state_of
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.live import LiveStore

SIZES = ((500, 20_000, 50_000), (5000, 20_000, 50_000), (10_000, 40_000, 100_000))  # nodes, running, pending
DECIDED, INTERVAL_SECONDS, RACK = 2000, 5, 84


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


@contextmanager
def redis_server() -> Iterator[tuple[LiveStore, psutil.Process]]:
    (port,) = free_ports(1)
    command = [machine.program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: any(each.laddr for each in psutil.Process(server.pid).net_connections()), 10, 0.05)
            yield LiveStore(Connection(f"redis://127.0.0.1:{port}")), psutil.Process(server.pid)
        finally:
            server.terminate()


def handle(scheduler: Scheduler, event: events.Event) -> None:
    """With all the work that follows from it. No update is carried out."""
    while Continue() in scheduler.handle(event, time.time()):
        event = events.Tick()


def leading(poll: events.QueueRead, knowledge: Knowledge) -> Scheduler:
    """It is shown only the running jobs, so that those that wait are left for `decide`."""
    scheduler = Scheduler(Settings(policy=Policy(mode="on")))
    (fit,) = (
        each for each in scheduler.handle(events.RoleChanged(events.Role.LEADER), poll.asked) if isinstance(each, Fit)
    )
    handle(scheduler, events.Answered(fit, Fitted(knowledge, 0.0)))
    handle(scheduler, replace(poll, jobs=[job for job in poll.jobs if not job.pending]))
    handle(scheduler, events.PoliciesRead(dict.fromkeys(poll.nodes)))
    return scheduler


def take_in(scheduler: Scheduler, live: LiveStore, server: psutil.Process) -> None:
    """Five rounds of new samples from every agent, each read and worked into the cluster that decisions use."""
    chance, seconds, view = random.Random(2), [], scheduler.view
    redis_before = sum(server.cpu_times()[:2])
    for _ in range(5):
        for name in view.nodes:
            live.publish(
                name, sample_of([each.job.raw_id for each in view.jobs.running_on[name]], chance), NodePolicy(), 600
            )
        started = time.process_time()
        live.policies(list(view.nodes))
        for name, sample in live.each_sample(list(view.nodes)):
            assert sample and state_of(sample)
            view.take_samples({name: sample})
        read = time.process_time()
        handle(scheduler, events.Tick())
        seconds.append((read - started, time.process_time() - read))
    redis = (sum(server.cpu_times()[:2]) - redis_before) / 5 / INTERVAL_SECONDS
    reading, building = (statistics.median(each) / INTERVAL_SECONDS for each in zip(*seconds, strict=True))
    report("samples every 5 s: Redis + reading + rebuilding, cores", f"{redis:.2f} + {reading:.2f} + {building:.2f}")


def decide(what: str, poll: events.QueueRead, view: View, batch: int, rounds: int) -> None:
    """Each is timed from the request to the record that explain prints. A matching's time is shared among its jobs."""
    cluster = view.cluster
    assert cluster
    waiting, seconds = [job for job in poll.jobs if job.pending], list[float]()
    queues = [[job for job in waiting if job.partitions == (name,)] for name in poll.partitions]
    gc.collect()
    for turn in range(rounds):
        jobs = queues[turn % 2][turn // 2 * batch :][:batch]
        own, started = [], time.perf_counter()
        for placement in Plan(
            (request_for(job, view.apps.named(job.user, job.mark and job.mark.app, None), cluster) for job in jobs),
            cluster,
            4,
        ):
            placement.decision(cluster)
            own.append(time.perf_counter() - started)
            started = time.perf_counter()
        seconds += own if batch > cluster.policy.lookahead else [statistics.fmean(own)] * len(own)
    report(
        f"{what}: one decision, 99th percentile", f"{statistics.quantiles(seconds, n=100)[98] * 1000:.1f} ms", "3 ms"
    )
    report(f"{what}: decisions a second", f"{len(seconds) / sum(seconds):.0f}", "500")


def longest_step(poll: events.QueueRead, knowledge: Knowledge) -> None:
    """In CPU time, through a first poll, some with no news, and one in which every priority has changed."""
    scheduler, seconds = leading(poll, knowledge), []
    aged = [replace(job, priority=2) if job.pending else job for job in poll.jobs]
    for jobs in (poll.jobs, poll.jobs, poll.jobs, aged, aged):
        event: events.Event = replace(poll, asked=time.time(), jobs=jobs)
        goes_on = True
        while goes_on:
            started = time.process_time()
            goes_on, event = Continue() in scheduler.handle(event, time.time()), events.Tick()
            seconds.append(time.process_time() - started)
    report("the scheduler's longest step", f"{max(seconds):.2f} s")


def machine_speed() -> None:
    """These figures scale with the interpreter's speed, which on a shared machine changes from minute to minute."""
    seconds = min(timeit.repeat("sum(i * i for i in range(1_000_000))", number=1, repeat=3))
    report("for scale: summing a million squares in Python", f"{seconds * 1000:.0f} ms")


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    tune_interpreter()
    knowledge = learn(list(synthetic_runs(100_000, "1000/")), [])
    for count, running, pending in SIZES:
        print(f"{count:,} nodes, {running:,} jobs running and {pending:,} pending")
        poll = made_up_poll(count, running, pending, spare=max(2, 3 * DECIDED // count))
        scheduler = leading(poll, knowledge)
        with redis_server() as (live, server):
            take_in(scheduler, live, server)
        decide("with room", poll, scheduler.view, DECIDED // 2, 2)
        full = made_up_poll(count, running, pending, spare=0)
        handle(scheduler, replace(full, jobs=[job for job in full.jobs if not job.pending]))
        decide("full", full, scheduler.view, Policy().lookahead, 200)
        longest_step(full, knowledge)
        machine_speed()


if __name__ == "__main__":
    main()
