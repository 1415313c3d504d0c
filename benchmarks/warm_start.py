"""A new site's first days, with a warm start and without: `python benchmarks/warm_start.py`.

The campus example runs under plain Slurm until the day of the install. `warm-start`'s code reads an export of those
days. The service then starts on the cluster as it stands, and the jobs of the next days have the flag.
"""

import argparse
import gc
import math
import os
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

from campus import scenario_of
from survey_sites import HEADER, STATES, row

from slurm_hetero.accounting.export import read_export
from slurm_hetero.model.job import Job
from slurm_hetero.model.warm_start import WarmStart
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.compare import play_jobs
from slurm_hetero.simulate.examples import campus
from slurm_hetero.simulate.hardware import Outcome
from slurm_hetero.simulate.scenario import Arrival, Fate, Scenario
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import SimulatedSlurm, packing
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import EPOCH, Timeline
from slurm_hetero.warm.reading import warm_start_of

LEAD_IN = 300  # the jobs that fill the cluster before the install
Row = dict[str, float]


class Trial:
    """A part of a stream, of which the `later` jobs come after the install."""

    def __init__(self, scenario: Scenario, earlier: Sequence[Arrival], later: Sequence[Arrival]) -> None:
        jobs = [*earlier, *later]
        self.scenario = replace(scenario, work={job: scenario.work[job] for job in jobs})
        self.site, self.later, self.install = Site(self.scenario), set(later), later[0].submit - 60
        self._submitted: dict[Arrival, list[tuple[float, str]]] = {}

    def play(self, warm: WarmStart | None, asked: Mapping[Arrival, Arrival] = {}) -> list[Outcome]:
        """Without `warm`, nothing is installed."""
        site, timeline, settings = self.site, Timeline(), self.site.settings(Settings())
        slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, packing)
        store, by_name = SimulatedStore(timeline, settings.keep_seconds), {job.name: job for job in self.scenario.work}
        service, agents = SimulatedService(timeline, slurm, store, settings), None
        if warm is not None:
            agents = SimulatedAgents(timeline, store, self.scenario.nodes)
            agents.follows_jobs = True
            store.learner.start_from(warm)
            timeline.at(EPOCH + self.install, service.start)
        self._submitted = {job: [] for job in self.scenario.work}

        def submit(job: Arrival) -> Job | None:
            self._submitted[by_name[job.name]].append((timeline.now - EPOCH, job.device))
            if warm is None or timeline.now < EPOCH + self.install:
                return slurm.submit(site.plain_job(job, exclusive=False), site.script(job))
            submitted = slurm.submit(site.marked_job(job), site.script(job))
            service.nudge(job.user)
            return submitted

        return play_jobs(self.scenario, timeline, slurm, agents, submit, asked).outcomes

    def warm_start(self, outcomes: Iterable[Outcome]) -> WarmStart:
        """From the play that was made last."""
        with tempfile.NamedTemporaryFile("w") as export:
            export.writelines(self._export(outcomes))
            export.flush()
            return warm_start_of(
                read_export(Path(export.name)), {node.name: node for node in self.site.nodes}, int
            ).warm

    def _export(self, outcomes: Iterable[Outcome]) -> Iterator[str]:
        yield HEADER
        for number, (job, node, start, end, _, fate) in enumerate(outcomes, 1):
            submit, asked = self._submitted[job].pop(0)
            if end < self.install:
                ran = [submit, start, end], STATES.get(fate, fate.upper()), job.limit or 0
                yield row(number, job.app, str(job.user), *ran, node.name, node.device, job.slots, ":" in asked)

    def row_of(self, outcomes: Sequence[Outcome]) -> Row:
        own = [each for each in outcomes if each.job in self.later]
        turnarounds = [each.end - each.job.submit for each in own if each.fate.is_final]
        return {
            "turnaround": statistics.fmean(turnarounds) / 3600,
            "typical turnaround": statistics.geometric_mean(turnarounds) / 3600,
            "lost": sum(each.fate.is_loss for each in own),
            "timeouts": sum(each.fate is Fate.TIMED_OUT for each in own),
        }


def long_jobs_pinned(scenario: Scenario) -> dict[Arrival, Arrival]:
    """Owners send the longest fifth of their app's jobs to its fastest model, which makes that look slow."""
    apps: dict[str, list[Arrival]] = {}
    for job in sorted(scenario.work, key=scenario.best_seconds, reverse=True):
        apps.setdefault(job.app, []).append(job)
    return {job: replace(job, device=scenario.fastest(job)) for own in apps.values() for job in own[: len(own) // 5]}


def compare(scenario: Scenario, earlier: int, later: int) -> dict[str, dict[str, Row]]:
    """By the site's node weights, and by how it starts."""
    gc.set_threshold(200_000)
    jobs = list(scenario.work)
    history = Trial(scenario, jobs[:earlier], jobs[earlier : earlier + 1])
    starts = {"plain Slurm": None, "cold": WarmStart(), "warm": history.warm_start(history.play(None))}
    confounded = history.warm_start(history.play(None, long_jobs_pinned(history.scenario)))
    trial = Trial(scenario, jobs[max(0, earlier - LEAD_IN) : earlier], jobs[earlier : earlier + later])

    def rows(starts: Mapping[str, WarmStart | None]) -> dict[str, Row]:
        speeds = {name: sum(map(len, own.speeds)) if own else 0 for name, own in starts.items()}
        return {name: trial.row_of(trial.play(own)) | {"speeds": speeds[name]} for name, own in starts.items()}

    found = {"fastest nodes first": rows(starts | {"warm, from users who pin": confounded})}
    trial.site.nodes = [replace(node, weight=1) for node in trial.site.nodes]
    return found | {"equal weights": rows(starts)}


def play(args: argparse.Namespace, seed: int) -> dict[str, dict[str, Row]]:
    kinds = tuple(kind._replace(jobs=args.earlier + args.later) for kind in campus.FULL_SCALE.kinds)  # none runs dry
    return compare(scenario_of(campus.FULL_SCALE._replace(kinds=kinds), seed), args.earlier, args.later)


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    return statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))


def report(site: str, seeds: Sequence[dict[str, Row]]) -> None:
    """Each figure is a mean over the seeds. Beside it is its change from a cold start, with the standard error."""
    print(" | ".join([f"\n{site}", *seeds[0]["cold"]]))
    for name in seeds[0]:
        cells = [name]
        for figure in seeds[0][name]:
            pairs = [(rows[name][figure], rows["cold"][figure]) for rows in seeds]
            if "turnaround" in figure:
                change = "{:+.1%} ± {:.1%}".format(*mean_and_error([math.log(own / cold) for own, cold in pairs]))
            else:
                change = "{:+.1f} ± {:.1f}".format(*mean_and_error([own - cold for own, cold in pairs]))
            cells.append(f"{statistics.fmean(own for own, _ in pairs):.1f}" + f" ({change})" * (name != "cold"))
        print(" | ".join(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6, help="how many; at least two")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--earlier", type=int, default=8000, help="jobs before the install")
    parser.add_argument("--later", type=int, default=100, help="jobs after it")
    parser.add_argument("--processes", type=int)
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("the noise takes at least two seeds to tell")
    with ProcessPoolExecutor(args.processes) as pool:
        seeds = list(pool.map(partial(play, args), range(args.first_seed, args.first_seed + args.seeds)))
    for site in seeds[0]:
        report(site, [each[site] for each in seeds])


if __name__ == "__main__":
    main()
