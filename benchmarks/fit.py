"""How the time and memory of one fit grow with the number of runs: `python benchmarks/fit.py`.

The runs are synthetic: three devices, one app for each 100 runs, and from no to three neighbours.
"""

import multiprocessing
import random
import resource
import statistics
import time

from slurm_hetero.model.run import Run
from slurm_hetero.predict.predictor import Predictor, company

SPEEDS = {"cpu": 1.0, "gpu:old": 3.0, "gpu:new": 8.0}


def measure(count: int) -> str:
    chance = random.Random(1)
    apps = {
        f"app{index}": (chance.lognormvariate(6, 1), chance.random(), chance.random()) for index in range(count // 100)
    }
    names = list(apps)

    def draw() -> tuple[str, str, tuple[str, ...], float]:
        app, device = chance.choice(names), chance.choice(list(SPEEDS))
        neighbours = tuple(chance.choices(names, k=chance.choice((0, 1, 1, 1, 2, 3))))
        size, sensitivity, _ = apps[app]
        return app, device, neighbours, size / SPEEDS[device] * (1 + sensitivity * sum(apps[n][2] for n in neighbours))

    runs = []
    for moment in range(count):
        app, device, neighbours, seconds = draw()
        runs.append(Run(app, device, seconds * chance.lognormvariate(0, 0.05), neighbours, time=moment))
    started = time.perf_counter()
    predictor = Predictor(runs)
    elapsed = time.perf_counter() - started
    cases = [draw() for _ in range(2000)]
    error = statistics.fmean(abs(predictor.seconds(a, d, company(n)).value / true - 1) for a, d, n, true in cases)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{count:>10,} {len(apps):>7,} {elapsed:>8.1f} {elapsed / count * 1e6:>9.0f} {megabytes:>9.0f} {error:>7.1%}"


if __name__ == "__main__":
    print(f"{'runs':>10} {'apps':>7} {'fit s':>8} {'µs a run':>9} {'peak MiB':>9} {'error':>7}")
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:  # a process each, for its own peak
        for line in pool.imap(measure, (62_500, 250_000, 1_000_000)):
            print(line, flush=True)
