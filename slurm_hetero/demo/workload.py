"""The demo's stream of real programs: two that keep a core busy, and one that waits."""

import random
from dataclasses import dataclass

JOB_SECONDS = 3  # alone
_JOBS_AT_ONCE = 2  # as many as the two nodes have cores
_GAP_SECONDS = 4.0


@dataclass(frozen=True)
class App:
    command: str
    jobs: int
    busy: bool


# Busy jobs run for a fixed CPU time, not over a fixed input: a virtual machine's speed can change twofold in a minute.
_APPS = (
    App(f"ulimit -t {JOB_SECONDS}; gzip </dev/urandom >/dev/null", jobs=8, busy=True),
    App(f"ulimit -t {JOB_SECONDS}; sha256sum /dev/zero", jobs=8, busy=True),
    App(f"sleep {JOB_SECONDS}", jobs=8, busy=False),
)


@dataclass(frozen=True)
class Arrival:
    app: App
    seconds: float  # after the stream begins


def shuffled_stream(seed: int) -> list[Arrival]:
    """The order is random, so it is not arranged for or against either side."""
    chance = random.Random(seed)
    jobs = [app for app in _APPS for _ in range(app.jobs)]
    chance.shuffle(jobs)
    moments = [turn * _GAP_SECONDS + chance.random() for turn in range(len(jobs))]
    return [Arrival(app, moments[index // _JOBS_AT_ONCE]) for index, app in enumerate(jobs)]
