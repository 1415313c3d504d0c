"""What a fit and an update cost at the largest site: `python benchmarks/update.py`.

The jobs are synthetic: 4,000 apps of 1,000 users on ten devices, each job beside three others. Half print progress.
"""

import gc
import pickle
import random
import time
from collections.abc import Callable
from typing import TypeVar

from slurm_hetero.model.run import OUTPUT, WALL, Allocation, JobSummary, Run
from slurm_hetero.model.trust import Trust
from slurm_hetero.predict.learner import Learner

T = TypeVar("T")
DEVICES = [f"gpu:model{index}" for index in range(10)]
APPS = [(user, f"{user}/app{index}") for user in range(1000) for index in range(4)]
JOBS, NEW_JOBS, SEGMENTS = 49_000, 100, 6
chance = random.Random(1)


def end_a_job(learner: Learner, number: int) -> None:
    (user, app), device, seconds = chance.choice(APPS), chance.choice(DEVICES), chance.lognormvariate(7, 1)
    summary = JobSummary(
        job=number, user=user, start=number, end=number + round(seconds), app=app, node="node", device=device,
        succeeded=True, listed=False, seconds=seconds, allocation=Allocation(time_limit=86400),
    )  # fmt: skip
    learner.add_summary(number, summary.for_learning())
    for source in (WALL, *[OUTPUT] * SEGMENTS * (user % 2)):
        beside = tuple(sorted(name for _, name in chance.choices(APPS, k=3)))
        rate = (1 + DEVICES.index(device)) * chance.lognormvariate(0, 0.05)
        value, job, owner = (seconds, None, None) if source == WALL else (rate, number, user)
        run = Run(app, device, value, source=source, time=number, job=job, owner=owner, host_neighbours=beside)
        learner.add_run(number, run, Trust.OBSERVED)


def timed(title: str, work: Callable[[], T]) -> T:
    started, result = time.process_time(), work()
    print(f"{title:44}{time.process_time() - started:6.2f} s of CPU")
    return result


if __name__ == "__main__":
    gc.set_threshold(200_000)  # as in the service
    site = Learner(keep_seconds=1e9)
    for index in range(JOBS):
        end_a_job(site, index)
    timed(f"a fit to {JOBS:,} jobs", lambda: site.refit(JOBS))
    for index in range(JOBS, JOBS + NEW_JOBS):
        end_a_job(site, index)
    knowledge = timed(f"an update with {NEW_JOBS} more", lambda: site.refit(JOBS + 1000))
    sent = timed("sending the model", lambda: pickle.dumps(knowledge))
    timed(f"taking in its {len(sent) / 2**20:.0f} MiB, in the service", lambda: pickle.loads(sent))
