"""Hides part of a table of measured runs and predicts it: `python benchmarks/accuracy.py RUNS.csv [FEATURES.csv]`.

With solo runs and pairs, it compares the predictor with ignoring the neighbours and with a plain additive model.
With features, it scores the choice of device for apps that have not run. Apps whose names start alike, up to the
first dot, are hidden together.
"""

import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import RidgeCV

from slurm_hetero.model.run import Run
from slurm_hetero.predict.features import Features
from slurm_hetero.predict.predictor import Predictor, company
from slurm_hetero.tables.runs import read_features, read_runs

REPEATS = 8
Shown = Callable[[Run], bool]


def members(run: Run) -> frozenset[str]:
    return frozenset((run.app, *run.neighbours))


def some_pairs(pairs: list[Run], share: float, chance: random.Random) -> Shown:
    """A pair that ran together shows the times of both."""
    lots = {(run.device, members(run)): chance.random() for run in pairs}
    return lambda run: lots[run.device, members(run)] < share


def new_apps(pairs: list[Run], chance: random.Random) -> Shown:
    """A quarter of the apps have each run beside only two of the others."""
    apps = sorted({run.app for run in pairs})
    new = chance.sample(apps, len(apps) // 4)
    old = [app for app in apps if app not in new]
    met = {frozenset((app, other)) for app in new for other in chance.sample(old, 2)}
    return lambda run: members(run).isdisjoint(new) or members(run) in met


def additive(shown: list[Run], hidden: list[Run], solo: dict[tuple[str, str], float]) -> list[float]:
    """log slowdown = the device's term + the app's + the neighbour's, by ridge regression."""

    def terms(runs: list[Run]) -> list[dict[str, str]]:
        return [{"device": run.device, "app": run.app, "neighbour": run.neighbours[0]} for run in runs]

    columns = DictVectorizer(sparse=False)
    targets = [math.log(run.seconds / solo[run.app, run.device]) for run in shown]
    logs = RidgeCV().fit(columns.fit_transform(terms(shown)), targets).predict(columns.transform(terms(hidden)))
    return [solo[run.app, run.device] * math.exp(log) for run, log in zip(hidden, logs, strict=True)]


def slowdown_errors(runs: list[Run]) -> Iterator[str]:
    alone, pairs = [run for run in runs if not run.neighbours], [run for run in runs if len(run.neighbours) == 1]
    solo = {(run.app, run.device): run.seconds for run in alone}
    cases: dict[str, Callable[[random.Random], Shown]] = {
        "half of the pairs": lambda chance: some_pairs(pairs, 0.5, chance),
        "a fifth of the pairs": lambda chance: some_pairs(pairs, 0.2, chance),
        "new apps": lambda chance: new_apps(pairs, chance),
    }
    yield f"{'known':22}{'ignoring':>10}{'additive':>10}{'predictor':>11}{'inside the interval':>21}"
    for title, case in cases.items():
        scores = []
        for seed in range(REPEATS):
            is_shown = case(random.Random(seed))
            shown, hidden = [run for run in pairs if is_shown(run)], [run for run in pairs if not is_shown(run)]
            predictor = Predictor(alone + shown)
            for run, plain in zip(hidden, additive(shown, hidden, solo), strict=True):
                ours = predictor.seconds(run.app, run.device, company(run.neighbours))
                errors = [abs(guess / run.seconds - 1) for guess in (solo[run.app, run.device], plain, ours.value)]
                scores.append((*errors, ours.low <= run.seconds <= ours.high))
        blind, plain, ours_error, inside = map(statistics.fmean, zip(*scores, strict=True))
        yield f"{title:22}{blind:>10.1%}{plain:>10.1%}{ours_error:>11.1%}{inside:>21.0%}"


def device_choice(runs: list[Run], features: Features) -> Iterator[str]:
    times: dict[str, dict[str, float]] = {}
    for run in runs:
        times.setdefault(run.app, {})[run.device] = run.seconds
    chosen = {}
    for family in {app.partition(".")[0] for app in times}:
        predictor = Predictor([run for run in runs if run.app.partition(".")[0] != family], features)
        for app in (app for app in times if app.partition(".")[0] == family):
            chosen[app] = min((predictor.seconds(app, device).value, device) for device in times[app])[1]
    fixed = {f"always {device}": dict.fromkeys(times, device) for device in sorted({run.device for run in runs})}
    for title, choice in {"predictor": chosen, **fixed}.items():
        speed = statistics.geometric_mean(min(own.values()) / own[choice[app]] for app, own in times.items())
        yield f"{title:22}{speed:>7.1%} of the best device's speed"


if __name__ == "__main__":
    table = read_runs(Path(sys.argv[1]))
    for line in device_choice(table, read_features(Path(sys.argv[2]))) if sys.argv[2:] else slowdown_errors(table):
        print(line, flush=True)
