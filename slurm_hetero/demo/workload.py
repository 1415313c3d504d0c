"""The demo's stream of real programs: two that keep a core busy, and one that waits."""

import os
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

JOB_SECONDS = 3.0
_JOBS_OF_EACH = {"gzip": 8, "sha256sum": 8, "sleep": 16}
_STREAM_SECONDS = 42.0
_INPUT_BYTES = 2 << 20


@dataclass(frozen=True)
class App:
    name: str
    command: str
    solo_seconds: float
    busy: bool


@dataclass(frozen=True)
class Arrival:
    app: App
    seconds: float  # after the stream begins


def prepare_apps(folder: Path) -> list[App]:
    """Sizes each busy program to this machine, and times it alone."""
    (folder / "input").write_text(os.urandom(_INPUT_BYTES // 2).hex())
    apps = [App("sleep", f"sleep {JOB_SECONDS}", JOB_SECONDS, busy=False)]
    for name, options in (("gzip", "-c"), ("sha256sum", "--")):
        copies = max(1, round(4 * JOB_SECONDS / _seconds(f"{name} {options}{' input' * 4}", folder)))
        command = f"{name} {options}{' input' * copies}"
        apps.append(App(name, f"{command} >/dev/null", _seconds(command, folder), busy=True))
    return apps


def shuffled_stream(apps: list[App], seed: int) -> list[Arrival]:
    """Jobs arrive in a random order at random times, so nothing is arranged for or against either side."""
    chance = random.Random(seed)
    jobs = [app for app in apps for _ in range(_JOBS_OF_EACH[app.name])]
    chance.shuffle(jobs)
    gap = _STREAM_SECONDS / len(jobs)
    return [Arrival(app, (index + chance.random()) * gap) for index, app in enumerate(jobs)]


def _seconds(command: str, folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run(command.split(), cwd=folder, stdout=subprocess.DEVNULL, check=True, timeout=60)
    return time.perf_counter() - started
