"""Decisions at 10,000 nodes, beside another version: `python benchmarks/decisions_beside.py OTHER/.venv/bin/python`.

Each version runs in a process of its own. They take turns on one core, so that both see the same machine.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator

from made_up import SAMPLE_ROUNDS, decisions, handle, leading, made_up_poll, running_on, show_running, slowest_of
from synthetic import sample_of, synthetic_runs

from slurm_hetero.predict.knowledge import learn
from slurm_hetero.scheduler import events
from slurm_hetero.service.daemon import tune_interpreter

_SIZE, _A_TURN = (10_000, 40_000, 100_000), 100  # nodes, running and pending jobs; decisions


def timed(sample_rounds: int) -> Iterator[str]:
    """The steps of decisions.py, but that the samples come straight from the agents."""
    tune_interpreter()
    poll, chance = made_up_poll(*_SIZE, spare=2), random.Random(2)
    scheduler = leading(poll, learn(list(synthetic_runs(100_000, "1000/")), []))
    for _ in range(sample_rounds):
        for name, jobs in running_on(poll).items():
            scheduler.view.take_samples({name: sample_of(jobs, chance)})
        handle(scheduler, events.Tick())
    yield from (f"with-room:{each}" for each in decisions(poll, scheduler, is_full=False))
    show_running(scheduler, full := made_up_poll(*_SIZE, spare=0))
    yield from (f"full:{each}" for each in decisions(full, scheduler, is_full=True))


def take_turns(sample_rounds: int) -> None:
    unmade = timed(sample_rounds)
    for _ in sys.stdin:
        print(*itertools.islice(unmade, _A_TURN), flush=True)


def compare(other: str, sample_rounds: int) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    arguments = __file__, "-", f"--sample-rounds={sample_rounds}"
    versions = [
        subprocess.Popen([python, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for python in (other, sys.executable)
    ]
    seconds: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for index, version in itertools.cycle(enumerate(versions)):
        assert version.stdin and version.stdout
        print(file=version.stdin, flush=True)
        if not (answers := version.stdout.readline().split()):
            break
        for case, _, each in (answer.partition(":") for answer in answers):
            seconds[case][index].append(float(each))
    for version in versions:
        version.communicate(timeout=60)
    if any(version.returncode for version in versions):
        raise SystemExit("a version has failed")
    print(f"{'ms of CPU':<28} {'other':>8} {'this':>8} {'ratio':>8}")
    for case, both in seconds.items():
        for what, figure in (("99th percentile", slowest_of), ("mean", lambda own: 1000 * statistics.fmean(own))):
            theirs, ours = map(figure, both)
            print(f"{f'{case}, {what}':<28} {theirs:>8.2f} {ours:>8.2f} {ours / theirs:>8.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter in which the other version is installed")
    parser.add_argument("--sample-rounds", type=int, default=SAMPLE_ROUNDS)
    asked = parser.parse_args()
    if asked.python == "-":
        take_turns(asked.sample_rounds)
    else:
        compare(asked.python, asked.sample_rounds)
