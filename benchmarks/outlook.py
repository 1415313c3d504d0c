"""How early the notices come on a campus, and how many are false: `python benchmarks/outlook.py`.

Slurm places the jobs, since placement would leave too few that miss their limit. One job in twenty hangs at a random
point, and one in twenty keeps off its GPUs.
"""

import argparse
import gc
import os
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")

from campus import scenario_of
from outlook_courses import Attempt, CoursedAgents

from slurm_hetero.model.job import Job
from slurm_hetero.model.outlook import Notice, NoticeSettings, Trouble
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import own_rank, play_jobs
from slurm_hetero.simulate.examples import campus
from slurm_hetero.simulate.folder import read_scenario
from slurm_hetero.simulate.scenario import Arrival, Scenario
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import BACKFILL_SECONDS, SimulatedSlurm
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Timeline

_HOUR = 3600


class Seen(NamedTuple):
    attempt: Attempt
    notices: dict[Trouble, Notice]

    @property
    def timed_out(self) -> bool:
        own = self.attempt
        return bool(own.job.limit) and own.end - own.start >= (own.job.limit or 0) - 1e-3


def play(scenario: Scenario, is_marked: bool, is_uneven: bool) -> list[Seen]:
    site, timeline = Site(scenario), Timeline()
    settings = site.settings(Settings()).model_copy(update={"notices": NoticeSettings(mail="all")})
    slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, own_rank(scenario), BACKFILL_SECONDS)
    store = SimulatedStore(timeline, settings.keep_seconds)
    store.import_runs(site.history())
    service = SimulatedService(timeline, slurm, store, settings)
    service.start()

    def submit(job: Arrival) -> Job | None:
        marked = site.marked_job(job)
        submitted = slurm.submit(marked if is_marked else replace(marked, mark=None), site.script(job))
        service.nudge(job.user)
        return submitted

    agents = CoursedAgents(service, scenario.nodes, is_uneven)
    play_jobs(scenario, timeline, slurm, agents, submit, {})
    seen = {key: Seen(attempt, {}) for key, attempt in agents.attempts.items()}
    for notice in store.notices.values():
        if own := seen.get((notice.job.raw_id, notice.job.start or 0)):  # or else it has failed on its device
            own.notices[notice.trouble] = notice
    return list(seen.values())


def part(count: int, whole: int) -> str:
    return f"{count} of {whole} ({count / whole:.1%})" if whole else "none"


def report_limits(name: str, jobs: Sequence[Seen]) -> None:
    late, warned = [each for each in jobs if each.timed_out], [e for e in jobs if Trouble.MISSES_LIMIT in e.notices]
    shares = [
        (each.notices[Trouble.MISSES_LIMIT].time - each.attempt.start) / (each.attempt.job.limit or 1)
        for each in warned
        if each.timed_out
    ]
    print(f"{name}: {len(jobs)} jobs")
    print(f"  warned by a fifth of the limit: {part(sum(share <= 0.2 for share in shares), len(late))}")
    print(f"  warned at all: {part(len(shares), len(late))}, in the median at {statistics.median(shares or [0]):.1%}")
    print(f"  false notices: {part(len(warned) - len(shares), len(warned))}")


def report_waste(trouble: Trouble, jobs: Sequence[tuple[Seen, float | None]]) -> None:
    """Each job comes with when its trouble began."""
    lasting = [(each, began) for each, began in jobs if began and each.attempt.end - began > _HOUR]
    delays = [(each.notices[trouble].time - began) / 60 for each, began in lasting if trouble in each.notices]
    told = [(each.notices[trouble].time, began) for each, began in jobs if trouble in each.notices]
    print(f"{trouble}: {len(jobs)} jobs")
    print(f"  told, of those that lasted an hour: {part(len(delays), len(lasting))}")
    print(f"  in the median after {statistics.median(delays or [0]):.0f} min")
    print(f"  false notices: {part(sum(not began or time < began for time, began in told), len(told))}")


def report(jobs: Sequence[Seen]) -> None:
    working = [each for each in jobs if not each.attempt.hung]
    report_limits("with a total", [each for each in working if each.attempt.job.shows == "fraction"])
    report_limits("by history", [each for each in working if each.attempt.job.shows != "fraction"])
    report_waste(Trouble.STALLED, [(each, each.attempt.hung) for each in jobs if each.attempt.job.shows != "nothing"])
    on_gpus = [(each, own) for each in jobs if (own := each.attempt).gpus]
    began = [(each, own.start if own.shape and own.shape.ignores_its_gpu else own.hung) for each, own in on_gpus]
    report_waste(Trouble.GPU_IDLE, began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="scenarios of `simulate`, in place of the campus example")
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4])
    parser.add_argument("--flag", action="store_true", help="place the jobs, which leaves few to miss their limit")
    parser.add_argument("--uneven", action="store_true", help="give jobs a start, a warm-up, pauses, drift and a tail")
    parser.add_argument("--totals", action="store_true", help="have every job print its total")
    args = parser.parse_args()
    gc.set_threshold(200_000)
    jobs = []
    for scenario in (
        map(read_scenario, args.folders)
        if args.folders
        else (scenario_of(campus.FULL_SCALE, seed) for seed in args.seeds)
    ):
        work = {replace(job, shows="fraction") if args.totals else job: work for job, work in scenario.work.items()}
        jobs += play(replace(scenario, work=work), args.flag, args.uneven)
    report(jobs)


if __name__ == "__main__":
    main()
