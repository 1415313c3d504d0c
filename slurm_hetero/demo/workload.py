"""The demo's stream of real programs: two that keep a core busy, and one that waits."""

import random
from dataclasses import dataclass

JOB_SECONDS = 3  # alone
_STREAM_SECONDS = 54.0


@dataclass(frozen=True)
class App:
    command: str
    jobs: int
    busy: bool


# Busy jobs run for a fixed CPU time, not over a fixed input: a virtual machine's speed can change twofold in a minute.
_APPS = (
    App(f"ulimit -t {JOB_SECONDS}; gzip </dev/urandom >/dev/null", jobs=9, busy=True),
    App(f"ulimit -t {JOB_SECONDS}; sha256sum /dev/zero", jobs=9, busy=True),
    App(f"sleep {JOB_SECONDS}", jobs=9, busy=False),
)


@dataclass(frozen=True)
class Arrival:
    app: App
    seconds: float  # after the stream begins


def shuffled_stream(seed: int) -> list[Arrival]:
    """Jobs arrive in a random order at random times, so nothing is arranged for or against either side."""
    chance = random.Random(seed)
    jobs = [app for app in _APPS for _ in range(app.jobs)]
    chance.shuffle(jobs)
    gap = _STREAM_SECONDS / len(jobs)
    return [Arrival(app, (index + chance.random()) * gap) for index, app in enumerate(jobs)]
