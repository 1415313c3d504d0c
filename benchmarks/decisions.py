"""Decisions and samples on one core, with a made-up cluster and a real Redis: `python benchmarks/decisions.py`."""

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
from made_up import (
    DECIDED,
    INTERVAL_SECONDS,
    SAMPLE_ROUNDS,
    decisions,
    handle,
    leading,
    made_up_poll,
    running_on,
    show_running,
    slowest_of,
)
from scale import report, wait_for
from synthetic import sample_of, synthetic_runs

from slurm_hetero.demo import machine
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.predict.knowledge import Knowledge, learn
from slurm_hetero.scheduler import events
from slurm_hetero.scheduler.core import Scheduler
from slurm_hetero.scheduler.instructions import Continue
from slurm_hetero.service.daemon import tune_interpreter
from slurm_hetero.service.overview import state_of
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.live import LiveStore

SIZES = ((500, 20_000, 50_000), (5000, 20_000, 50_000), (10_000, 40_000, 100_000))  # nodes, running, pending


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


def take_in(poll: events.QueueRead, scheduler: Scheduler, live: LiveStore, server: psutil.Process) -> None:
    """Five rounds of new samples from every agent, each read and worked into the cluster that decisions use."""
    chance, seconds, view = random.Random(2), [], scheduler.view
    redis_before = sum(server.cpu_times()[:2])
    for _ in range(SAMPLE_ROUNDS):
        for name, jobs in running_on(poll).items():
            live.publish(name, sample_of(jobs, chance), NodePolicy(), 600)
        started = time.process_time()
        live.policies(list(view.nodes))
        for name, sample in live.each_sample(list(view.nodes)):
            assert sample and state_of(sample)
            view.take_samples({name: sample})
        read = time.process_time()
        handle(scheduler, events.Tick())
        seconds.append((read - started, time.process_time() - read))
    redis = (sum(server.cpu_times()[:2]) - redis_before) / SAMPLE_ROUNDS / INTERVAL_SECONDS
    reading, building = (statistics.median(each) / INTERVAL_SECONDS for each in zip(*seconds, strict=True))
    report("samples every 5 s: Redis + reading + rebuilding, cores", f"{redis:.2f} + {reading:.2f} + {building:.2f}")


def decide(what: str, poll: events.QueueRead, scheduler: Scheduler, is_full: bool) -> None:
    seconds = list(decisions(poll, scheduler, is_full))
    report(f"{what}: one decision, 99th percentile", f"{slowest_of(seconds):.1f} ms", "1 ms")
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
            take_in(poll, scheduler, live, server)
        decide("with room", poll, scheduler, is_full=False)
        full = made_up_poll(count, running, pending, spare=0)
        show_running(scheduler, full)
        decide("full", full, scheduler, is_full=True)
        longest_step(full, knowledge)
        machine_speed()


if __name__ == "__main__":
    main()
