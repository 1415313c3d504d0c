"""Makes a scenario of a site's own jobs. The hardware is the predictor, fitted to the site's runs."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slurm_hetero.model.device import is_cpu, kind_of
from slurm_hetero.model.run import CORE_WAIT, Run
from slurm_hetero.model.text import counted
from slurm_hetero.predict.interference import Interference
from slurm_hetero.predict.predictor import Predictor, company
from slurm_hetero.simulate.sacct import Recorded
from slurm_hetero.simulate.scenario import Arrival, Scenario, SimNode, Truth

_OTHER_APP = "(other)"


def replay(jobs: Sequence[Recorded], runs: Sequence[Run]) -> tuple[Scenario, list[str]]:
    """The scenario, and what a reader of its results should know."""
    runs = [_without_owners(run) for run in runs]
    predictor, known = Predictor(runs), {run.app for run in runs}
    shares_slow = _gpu_sharing_slows(runs)

    @functools.lru_cache(maxsize=500_000)
    def truth(app: str, device: str, neighbours: tuple[str, ...], same_device: bool = True) -> float:
        beside = neighbours if shares_slow or is_cpu(device) or not same_device else ()
        slowdown = predictor.slowdown(app, device, company(beside, same_device))  # 1, unless the runs show any
        return predictor.seconds(app, device).value * slowdown.value

    jobs = [job if job.app in known else job._replace(app=_OTHER_APP) for job in jobs]
    by_node: dict[tuple[str, str, bool], list[Recorded]] = defaultdict(list)
    for job in jobs:
        by_node[job.node, job.device, job.one_device].append(job)
    uses = Counter(name for name, _, _ in by_node)
    users = {name: number for number, name in enumerate(sorted({job.user for job in jobs}))}
    zero, nodes, work, names = min(job.submit for job in jobs), [], {}, Counter[str]()
    for (name, device, one_device), own in by_node.items():
        label = name if uses[name] == 1 else f"{name}/{device}{'' if one_device else '/whole'}"
        slots, done = _as_recorded(own, truth)
        queues = frozenset(_queue(job, features) for job in own for features in ("", job.features))
        nodes.append(SimNode(label, device, slots, one_device, queues))
        for job, amount in zip(own, done, strict=True):
            names[job.name] += 1  # a requeued job runs twice
            again = f"#{names[job.name]}" if names[job.name] > 1 else ""
            # Only an app with times can be tried on another model.
            allowed = job.asked if job.asked == kind_of(device) and predictor.has_times(job.app) else device
            fields = (
                job.submit - zero,
                job.app,
                job.limit,
                _queue(job, job.features),
                allowed,
                job.slots,
                users[job.user],
            )
            work[Arrival(job.name + again, *fields)] = amount
    work = dict(sorted(work.items(), key=lambda entry: entry[0].submit))
    named = sum(job.app != _OTHER_APP for job in jobs)
    notes = [
        "Speeds are predicted from the runs, which the policy knows too. Expect a smaller gain in practice.",
        f"{named:,} of {counted(len(jobs), 'job')} had an app in the runs. The rest are taken for an average app.",
        f"As recorded, turnaround was {statistics.fmean(job.end - job.submit for job in jobs):,.0f} s.",
    ]
    if jobs[0].asked is None:
        notes.append("The export lacks ReqTRES or Constraints, so every job keeps its model. Export them to see more.")
    return Scenario(nodes, work, list(_in_one_unit(runs, truth)), truth), notes


def _queue(job: Recorded, features: str) -> str:
    """Accounting has no node's features, so a constraint is met by the nodes that ran a job with it."""
    return f"{job.partition}/{kind_of(job.device)}/{'shared' if job.one_device else 'whole'}/{features}"


def _gpu_sharing_slows(runs: Sequence[Run]) -> bool:
    """Placement assumes so, to be safe. A replay asks for the same proof as of jobs that share a host."""
    on_gpus = (run for run in runs if not is_cpu(run.device))
    return bool(Interference(replace(run, neighbours=(), host_neighbours=run.neighbours) for run in on_gpus).shown)


def _without_owners(run: Run) -> Run:
    """Accounting has no scripts, so `1000/gmx` can only be matched as `gmx`."""

    def bare(app: str) -> str:
        owner, _, name = app.partition("/")
        return name if name and owner.isdecimal() else app

    same, on_host = (tuple(map(bare, each)) for each in (run.neighbours, run.host_neighbours))
    return replace(run, app=bare(run.app), neighbours=same, host_neighbours=on_host, owner=None)


def _in_one_unit(runs: Sequence[Run], truth: Truth) -> Iterator[Run]:
    seen = {(run.app, run.device, tuple(sorted(run.neighbours)), tuple(sorted(run.host_neighbours))) for run in runs}
    seen |= {(run.app, run.device, (), ()) for run in runs if run.source == CORE_WAIT or run.job is None}
    for app, device, same, on_host in sorted(seen):
        yield Run(app, device, truth(app, device, same or on_host, bool(same)), same, host_neighbours=on_host)


def _as_recorded(jobs: Sequence[Recorded], truth: Truth) -> tuple[int, list[float]]:
    """The most slots that one node had in use, and the work that each job did beside the neighbours that it had."""
    events = sorted(
        (moment, is_start, index)
        for index, job in enumerate(jobs)
        if not job.suspended  # nothing says when, so it is taken to have run alone
        for is_start, moment in enumerate((job.end, job.start))
    )
    running: set[int] = set()
    work = [job.suspended and (job.end - job.start - job.suspended) / truth(job.app, job.device, ()) for job in jobs]
    before, most = 0.0, max(job.slots for job in jobs)
    for moment, is_start, index in events:
        for each in running if moment > before else ():
            job, neighbours = jobs[each], tuple(sorted(jobs[other].app for other in running if other != each))
            work[each] += (moment - before) / truth(job.app, job.device, neighbours, job.one_device)
        (running.add if is_start else running.discard)(index)
        before, most = moment, max(most, sum(jobs[each].slots for each in running))
    return most, work
