"""Plays one scenario on the simulated Slurm: under its own settings, and with the scheduler."""

from collections.abc import Callable, Mapping
from functools import partial

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Job
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate import owners
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.hardware import Outcome, Result
from slurm_hetero.simulate.scenario import Arrival, Scenario
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import BACKFILL_SECONDS, Rank, SimulatedSlurm, least_loaded, packing
from slurm_hetero.simulate.slurmd import Slurmd
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import EPOCH, Timeline
from slurm_hetero.simulate.watched import stored

OURS, PINNED = "slurm-hetero", "pinned"
_BACKFILLS_A_PATIENCE = 10


def compare(scenario: Scenario, settings: Settings, backfill_seconds: float = BACKFILL_SECONDS) -> dict[str, Result]:
    plain = partial(play_plain, scenario, backfill_seconds=backfill_seconds)
    results = {"pack": plain(packing), "least-loaded": plain(least_loaded)}
    if scenario.shares_devices:
        results["exclusive"] = plain(packing, exclusive=True)
    if scenario.loses_jobs:
        results[PINNED] = plain(own_rank(scenario), pins=True)
    return results | {OURS: play_marked(scenario, settings, backfill_seconds)}


def usual_backfill_seconds(settings: Settings) -> float:
    """Backfill is what lets a job pass a waiting one, so a short patience is of use only with a quick backfill."""
    return min(BACKFILL_SECONDS, max(1.0, settings.policy.patience_seconds / _BACKFILLS_A_PATIENCE))


def play_plain(
    scenario: Scenario,
    rank: Rank,
    exclusive: bool = False,
    backfill_seconds: float = BACKFILL_SECONDS,
    pins: bool = False,
) -> Result:
    site, timeline = Site(scenario), Timeline()
    slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, rank, backfill_seconds)
    asked = owners.pinned(scenario) if pins else {}
    return play_jobs(
        scenario, timeline, slurm, None, lambda job: slurm.submit(site.plain_job(job, exclusive), ""), asked
    )


def play_marked(
    scenario: Scenario,
    settings: Settings,
    backfill_seconds: float = BACKFILL_SECONDS,
    world: Callable[..., SimulatedService] = SimulatedService,
) -> Result:
    site, timeline = Site(scenario), Timeline()
    slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, own_rank(scenario), backfill_seconds)
    store = SimulatedStore(timeline, settings.keep_seconds)
    store.import_runs(site.history())
    for finished in stored(scenario.watched, site):
        store.add_finished(finished)
    service = world(timeline, slurm, store, site.settings(settings))
    service.start()

    def submit(job: Arrival) -> Job | None:
        submitted = slurm.submit(site.marked_job(job), site.script(job))
        service.nudge(job.user)
        return submitted

    agents = SimulatedAgents(timeline, store, scenario.nodes)
    agents.follows_jobs = scenario.loses_jobs
    result = play_jobs(scenario, timeline, slurm, agents, submit, {})
    result.added_waits = [each.harm.wait_seconds for each in store.summaries.values() if each.harm]
    return result


def own_rank(scenario: Scenario) -> Rank:
    return least_loaded if scenario.shares_devices else packing


def play_jobs(
    scenario: Scenario,
    timeline: Timeline,
    slurm: SimulatedSlurm,
    agents: SimulatedAgents | None,
    submit: Callable[[Arrival], Job | None],
    asked: Mapping[Arrival, Arrival],
) -> Result:
    """`asked` has the jobs that are submitted otherwise than the scenario says."""
    slurmd, asked = Slurmd(timeline, slurm, scenario.nodes, scenario.truth, agents, scenario.fails_after), dict(asked)
    devices = {node.name: node.device for node in scenario.nodes}
    arrivals: dict[int, Arrival] = {}
    unfinished = dict.fromkeys(scenario.work)

    def arrive(job: Arrival) -> None:
        if (submitted := submit(asked.get(job, job))) is None:
            raise HeteroError(f"job {job.name} fits on no node. Check its device and size")
        arrivals[submitted.raw_id] = job

    def start(job: Job) -> None:
        arrival, device = arrivals[job.raw_id], devices[job.nodes[0]]
        if (key := (arrival.true_app, device)) in scenario.unfit:
            slurmd.start(job, arrival, Failure.GPU_MEMORY if kind_of(device) == "gpu" else Failure.ARCHITECTURE)
        else:
            slurmd.start(job, arrival, scenario.work[arrival], scenario.gpu_mib.get(key))

    def end(attempt: Outcome) -> None:
        job = attempt.job
        if attempt.fate.is_final:
            del unfinished[job]
        elif attempt.fate.is_loss:
            asked[job] = owners.after_loss(scenario, job, asked.get(job, job), attempt.node.device)
            timeline.after(scenario.owners_notice, partial(arrive, job))

    slurm.on_start, slurmd.on_end = start, end
    for job in scenario.work:
        timeline.at(EPOCH + job.submit, partial(arrive, job))
    while unfinished:
        if not timeline.step():
            raise HeteroError(f"job {next(iter(unfinished)).name} never starts")
    return slurmd.result
