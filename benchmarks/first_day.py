"""Whether a new site's intervals are honest: `python benchmarks/first_day.py RUNS.csv [--features CSV] [--power P]`.

The predictor is shown every solo run, and no pairs or a few. If the table has larger groups, it is also shown every
pair, and asked for those.
"""

import argparse
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from slurm_hetero.model.run import Run
from slurm_hetero.predict.features import Features
from slurm_hetero.predict.predictor import Predictor, company
from slurm_hetero.tables.runs import read_features, read_runs

SEEN, REPEATS, ASKED = (0, 3, 10, 30), 8, 200


def stronger(runs: Sequence[Run], power: float) -> list[Run]:
    solo = {(run.app, run.device): run.seconds for run in runs if not run.neighbours}
    return [replace(run, seconds=run.seconds**power / solo[run.app, run.device] ** (power - 1)) for run in runs]


def together(run: Run) -> tuple[str, ...]:
    return run.device, *sorted((run.app, *run.neighbours))


def scored(predictor: Predictor, hidden: Sequence[Run], chance: random.Random) -> Iterator[tuple[float, bool]]:
    for run in chance.sample(hidden, min(ASKED, len(hidden))):
        answer = predictor.seconds(run.app, run.device, company(run.neighbours))
        yield abs(answer.value / run.seconds - 1), answer.low <= run.seconds <= answer.high


def lines(runs: Sequence[Run], features: Features | None) -> Iterator[str]:
    alone, pairs, groups = ([run for run in runs if min(2, len(run.neighbours)) == count] for count in range(3))
    scores: dict[str, list[tuple[float, bool]]] = {}
    for chance in map(random.Random, range(REPEATS)):
        for count in SEEN:
            seen = set(chance.sample(sorted(set(map(together, pairs))), count))
            predictor = Predictor(alone + [run for run in pairs if together(run) in seen], features)
            hidden = [run for run in pairs if together(run) not in seen]
            scores.setdefault(f"{count} pairs seen", []).extend(scored(predictor, hidden, chance))
    if groups:
        predictor = Predictor(alone + pairs, features)
        scores["groups from pairs"] = [s for n in range(REPEATS) for s in scored(predictor, groups, random.Random(n))]
    for title, own in scores.items():
        error, inside = map(statistics.fmean, zip(*own, strict=True))
        yield f"{title:20}error {error:4.0%}, inside the interval {inside:4.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--features", type=Path)
    parser.add_argument("--power", type=float, default=1.0, help="raises each slowdown to it, for a harsher site")
    args = parser.parse_args()
    print(*lines(stronger(read_runs(args.runs), args.power), args.features and read_features(args.features)), sep="\n")
