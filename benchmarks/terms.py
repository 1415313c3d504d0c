"""What each term of the cost is worth: `python benchmarks/terms.py [--without TERM]… DIR…`.

Each folder is a scenario of `simulate`. It is played as the service is, and then with each term taken out in turn.
Each change is a mean over the folders, with its standard error. So give several streams of one scenario.

A term stays only if a scenario or a test gets worse without it. Any change to the cost moves one stream's turnaround by
about 1%, its fairness by up to 0.04 and its p99 slowdown by 0.1 or more. `next_job` and `length` matter only together
with the price's `worth`. Those that guard against a rare case, such as `trial` and `overrun`, show only in tests.
"""

import argparse
import math
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from slurm_hetero.place.weights import WEIGHTS
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import play_marked
from slurm_hetero.simulate.figures import Figures, figures
from slurm_hetero.simulate.folder import read_scenario

# The value at which each weight has no effect.
NEUTRAL = {
    **dict.fromkeys(
        ("caution", "proof", "slowdown_caution", "unsure", "large_slowdown", "empty_node", "scarcity"), 0.0
    ),
    **dict.fromkeys(("wait_caution", "overrun", "noticed", "next_job", "length", "shared_scarcity", "confined"), 0.0),
    **dict.fromkeys(("replaced", "speed_up", "move", "wait"), 1.0),
    **dict.fromkeys(("most_wait_doubt", "obvious"), math.inf),
    "trial": 20.0,  # so many standard deviations take in every device
}


def play(folder: Path, term: str | None) -> Figures:
    if term:
        object.__setattr__(WEIGHTS, term, NEUTRAL[term])  # no other stream is played in this process
    scenario = read_scenario(folder)
    return figures(scenario, play_marked(scenario, Settings()))


def mean_and_error(changes: list[float], form: str) -> str:
    error = f" ± {statistics.stdev(changes) / math.sqrt(len(changes)):{form}}" if len(changes) > 1 else ""
    return f"{statistics.fmean(changes):+{form}}{error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR")
    parser.add_argument("--without", action="append", choices=NEUTRAL, metavar="TERM", help="each one by default")
    parser.add_argument("--processes", type=int, help="one for each core by default")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.processes, max_tasks_per_child=1) as pool:
        terms = (None, *(args.without or NEUTRAL))
        played = {term: pool.map(play, args.folders, [term] * len(args.folders)) for term in terms}
        whole = list(played.pop(None))
        for term, results in played.items():
            pairs = list(zip(whole, results, strict=True))
            turnaround = mean_and_error([after.turnaround / before.turnaround - 1 for before, after in pairs], ".1%")
            fairness = mean_and_error([after.fairness - before.fairness for before, after in pairs], ".3f")
            p99 = mean_and_error([after.slowdown_p99 - before.slowdown_p99 for before, after in pairs], ".2f")
            print(f"without {term}: turnaround {turnaround}, fairness {fairness}, p99 slowdown {p99}", flush=True)


if __name__ == "__main__":
    main()
