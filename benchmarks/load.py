"""The load on a real slurmctld, beside another checkout's: `python benchmarks/load.py --beside ../release`.

Each checkout's service and undo timer take a turn on the same cluster, whose nodes are as in scale.py. The other
checkout needs its .venv. Run it as root, so that the jobs can belong to another user than the service.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scale import EAGER, SPARING, Bench, counting, fill, peak_memory, publish_samples, report, started, teach, wait_for

_TIMER_SECONDS, _OWNER = 30, "nobody"
_STREAMS = (40, 0.5), (200, 0.0)  # so many jobs, with this pause between them
_NOT_OURS = "REQUEST_SUBMIT_BATCH_JOB", "REQUEST_KILL_JOB"
_GIVE_UP_SECONDS = 150


@contextlib.contextmanager
def serving(bench: Bench, python: str) -> Iterator[list[str]]:
    """Gives the checkout's command."""
    cluster, hetero = bench.cluster, [python, "-P", "-m", "slurm_hetero"]
    cluster.start("service", [*hetero, "serve", "--config", str(cluster.folder / "service.toml")])

    def is_ready() -> bool:
        with contextlib.suppress(OSError):
            return cluster.service_is_ready()
        return False

    wait_for(is_ready, 600, 2)
    yield hetero
    stop(bench)


def stop(bench: Bench) -> None:
    service = bench.service()[0]
    service.terminate()
    service.wait(30)


def at_rest(bench: Bench, hetero: list[str], name: str) -> None:
    """For two minutes, with a marked job running."""
    bench.submit("--hetero-auto", "--partition=big", "--time=600")
    time.sleep(_TIMER_SECONDS + 5)  # until sdiag's count of running jobs has caught up
    bench.run(*hetero, "release", "--expired")
    with counting(bench) as calls:
        for _ in range(120 // _TIMER_SECONDS):
            time.sleep(_TIMER_SECONDS - 1)
            bench.run(*hetero, "release", "--expired")
    figure = f"{calls['REQUEST_JOB_INFO'] / 2:g}, in {_total(calls) / 2:g} RPCs"
    report(f"{name}: reads of the whole queue in a minute at rest", figure, "1")


def for_each_job(bench: Bench, name: str) -> None:
    for count, pause in _STREAMS:
        plain, marked = (_stream(bench, count, pause, options) for options in ([], ["--hetero-auto"]))
        pace = f"{1 / pause:g} a second" if pause else "in a burst"
        figure = f"{(_total(marked) - _total(plain)) / count:.2f} more, {_total(marked) / count:.2f} in all"
        report(f"{name}: RPCs for each marked job, {pace}", figure, "2 more")
        print("   ", ", ".join(f"{rpc[8:]} {n}" for rpc, n in Counter(marked).most_common() if n), flush=True)


def _stream(bench: Bench, count: int, pause: float, options: list[str]) -> dict[str, int]:
    sbatch = "sbatch", "--partition=big", "--time=600", "--output=/dev/null", *options
    with counting(bench) as calls:
        for number in range(count):
            bench.run(*sbatch, f"--wrap=app{number % 10}", user=_OWNER)
            time.sleep(pause)
        time.sleep(12)
    return {rpc: n for rpc, n in calls.items() if rpc not in _NOT_OURS}


def _total(calls: dict[str, int]) -> int:
    return sum(calls.values()) - 1  # one sdiag is the benchmark's


def time_to_know(bench: Bench, name: str) -> None:
    """Of jobs on the real nodes. `sbatch --wait` sends no nudge."""
    with ThreadPoolExecutor() as threads, counting(bench) as calls:
        began = time.monotonic()
        lags = list(threads.map(lambda turn: _follow_a_job(bench, 3.3 * turn), range(4)))
        seconds = time.monotonic() - began
    for what, own in zip(("a new job is decided", "an ended job is stored"), zip(*lags, strict=True), strict=True):
        known = [each for each in own if each is not None]
        figure = f"{len(known)} of {len(own)}" + (
            f", in {', '.join(f'{each:.1f}' for each in known)} s" if known else ""
        )
        report(f"{name}: {what}", figure, "5 s")
    report(f"{name}: reads of the whole queue in those {seconds:.0f} s", str(calls["REQUEST_JOB_INFO"]))
    times = re.findall(r"REQUEST_((?:JOB|NODE)_INFO\w*) .*ave_time:(\d+)", bench.run("sdiag"))
    print("    slurmctld's mean time:", ", ".join(f"{rpc} {int(micros) / 1000:.1f} ms" for rpc, micros in times))


def _follow_a_job(bench: Bench, delay: float) -> tuple[float | None, float | None]:
    time.sleep(delay)
    command = "stdbuf", "-oL", "sbatch", "--parsable", "--wait", "--hetero-auto", "-o/dev/null", "--wrap=sleep 5"
    environment, submitted = bench.cluster.environment, time.time()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, cwd="/") as sbatch:
        assert sbatch.stdout
        job = sbatch.stdout.readline().strip()
        decided = _when(lambda: bench.history.decision(job), 10)
        sbatch.terminate()
    shown = "squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%N %T"
    wait_for(lambda: re.match(r"cpu\d ", bench.run(*shown)), 120)
    node = bench.run(*shown).split()[0]
    ended = _when(lambda: bench.live.report(node, int(job)), 60)
    stored = _when(lambda: bench.history.summary(int(job)), _GIVE_UP_SECONDS)
    return decided and decided - submitted, stored and ended and stored - ended


def _when(condition: Callable[[], object], seconds: float) -> float | None:
    deadline = time.time() + seconds
    while time.time() < deadline:
        if condition():
            return time.time()
        time.sleep(0.1)
    return None


def on_a_small_cluster(name: str, python: str) -> None:
    with started(100, 400, EAGER) as bench:
        stop(bench)
        with serving(bench, python):
            for_each_job(bench, name)


def on_a_resting_cluster(name: str, python: str) -> None:
    with started(100, 400, EAGER) as bench:
        stop(bench)
        with serving(bench, python) as hetero:
            at_rest(bench, hetero, name)


def on_a_large_cluster(pythons: dict[str, str], asked: argparse.Namespace) -> None:
    print(f"With {asked.nodes:,} nodes, {asked.running:,} jobs running and {asked.pending:,} pending", flush=True)
    with started(asked.nodes, asked.running, SPARING) as bench:
        stop(bench)
        fill(bench, asked.nodes, asked.running, asked.pending)
        teach(bench, asked.runs)
        publish_samples(bench)
        for name, python in pythons.items():
            with serving(bench, python):
                wait_for(lambda: any(bench.metric("hetero_model_runs").values()), 600)
                time.sleep(5)
                time_to_know(bench, name)
                wait_for_polls(bench, 2)  # a poll takes most memory beside the one before it
                report(f"{name}: peak memory of the service and its fitting process", peak_memory(bench), "600 MiB")


def wait_for_polls(bench: Bench, count: int) -> None:
    until = bench.calls()["REQUEST_JOB_INFO"] + count
    wait_for(lambda: bench.calls()["REQUEST_JOB_INFO"] >= until, 900, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path)
    for name, default in (("nodes", 10_000), ("running", 40_000), ("pending", 100_000), ("runs", 200_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", choices=("rest", "rpcs", "large"))
    asked = parser.parse_args()
    pythons = {"this": sys.executable} | ({"other": str(asked.beside / ".venv/bin/python")} if asked.beside else {})
    # These only count, and mostly sleep, so each has a cluster of its own at the same time.
    parts = {"rest": on_a_resting_cluster, "rpcs": on_a_small_cluster}
    with ThreadPoolExecutor() as threads:
        chosen = (part for key, part in parts.items() if asked.only in (None, key))
        for done in [threads.submit(part, *each) for part in chosen for each in pythons.items()]:
            done.result()
    if asked.only in (None, "large"):
        on_a_large_cluster(pythons, asked)


if __name__ == "__main__":
    main()
