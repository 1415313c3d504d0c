"""Plays one scenario on the simulated Slurm: under three of its own settings, and with the scheduler."""

from collections.abc import Callable
from functools import partial

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.job import Job
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.hardware import Hardware, Result
from slurm_hetero.simulate.scenario import Arrival, Scenario
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import BACKFILL_SECONDS, Rank, SimulatedSlurm, least_loaded, packing
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import EPOCH, Timeline

OURS = "slurm-hetero"
_BACKFILLS_A_PATIENCE = 10


def compare(scenario: Scenario, settings: Settings, backfill_seconds: float = BACKFILL_SECONDS) -> dict[str, Result]:
    return {
        "pack": play_plain(scenario, packing, backfill_seconds=backfill_seconds),
        "least-loaded": play_plain(scenario, least_loaded, backfill_seconds=backfill_seconds),
        "exclusive": play_plain(scenario, packing, exclusive=True, backfill_seconds=backfill_seconds),
        OURS: play_marked(scenario, settings, backfill_seconds),
    }


def usual_backfill_seconds(settings: Settings) -> float:
    """Backfill is what lets a job pass a waiting one, so a short patience is of use only with a quick backfill."""
    return min(BACKFILL_SECONDS, max(1.0, settings.policy.patience_seconds / _BACKFILLS_A_PATIENCE))


def play_plain(
    scenario: Scenario, rank: Rank, exclusive: bool = False, backfill_seconds: float = BACKFILL_SECONDS
) -> Result:
    site, timeline = Site(scenario), Timeline()
    slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, rank, backfill_seconds)
    return _play(scenario, timeline, slurm, None, lambda job: slurm.submit(site.plain_job(job, exclusive), ""))


def play_marked(scenario: Scenario, settings: Settings, backfill_seconds: float = BACKFILL_SECONDS) -> Result:
    site, timeline = Site(scenario), Timeline()
    slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, least_loaded, backfill_seconds)
    store = SimulatedStore(timeline, settings.keep_seconds)
    store.import_runs(site.history())
    service = SimulatedService(timeline, slurm, store, site.settings(settings))
    service.start()

    def submit(job: Arrival) -> Job | None:
        submitted = slurm.submit(site.marked_job(job), site.script(job))
        service.nudge(job.user)
        return submitted

    result = _play(scenario, timeline, slurm, SimulatedAgents(timeline, store), submit)
    result.added_waits = [each.harm.wait_seconds for each in store.summaries.values() if each.harm]
    return result


def _play(
    scenario: Scenario,
    timeline: Timeline,
    slurm: SimulatedSlurm,
    agents: SimulatedAgents | None,
    submit: Callable[[Arrival], Job | None],
) -> Result:
    hardware = Hardware(timeline, scenario.nodes, scenario.truth, agents, lambda raw_id: slurm.end(str(raw_id)))
    arrivals: dict[int, Arrival] = {}

    def arrive(job: Arrival) -> None:
        if (submitted := submit(job)) is None:
            raise HeteroError(f"job {job.name} fits on no node. Check its device and size")
        arrivals[submitted.raw_id] = job

    def start(job: Job) -> None:
        hardware.start(job.raw_id, job.nodes[0], arrival := arrivals.pop(job.raw_id), scenario.work[arrival])

    slurm.on_start = start
    for job in scenario.work:
        timeline.at(EPOCH + job.submit, partial(arrive, job))
    while len(hardware.result.outcomes) < len(scenario.work):
        if not timeline.step():
            raise HeteroError(f"job {next(iter(arrivals.values())).name} never starts")
    return hardware.result
