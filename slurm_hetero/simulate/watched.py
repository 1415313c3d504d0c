"""What the service would have stored of jobs that it only watched, and that printed no progress."""

from collections.abc import Iterator, Sequence

from slurm_hetero.model.device import is_cpu
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.run import TIMEOUT, UNKNOWN_APP, WALL, Allocation, JobSummary, Run
from slurm_hetero.scheduler.instructions import StoreFinished
from slurm_hetero.simulate.scenario import Fate, Watched
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.timeline import EPOCH

_FIRST_ID, _SECONDS_APART = 10_000_000, 60
_SOURCES = {Fate.COMPLETED: WALL, Fate.TIMED_OUT: TIMEOUT}


def stored(watched: Sequence[Watched], site: Site) -> Iterator[StoreFinished]:
    for place, (job, device, seconds, fate, was_crowded) in enumerate(watched):
        start = int(EPOCH) - _SECONDS_APART * (len(watched) - place)  # only their order tells
        app, gpus, whole = site.app(job), 0 if is_cpu(device) else job.slots, fate is Fate.COMPLETED
        unfit = Failure.GPU_MEMORY if gpus else Failure.ARCHITECTURE
        summary = JobSummary(
            job=_FIRST_ID + place,
            user=job.user,
            start=start,
            end=start + round(seconds),
            app=app,
            node="",
            device=device,
            succeeded=whole,
            listed=False,
            failure={Fate.UNFIT: unfit, Fate.TIMED_OUT: Failure.TIME_LIMIT, Fate.FAILED: Failure.OWN}.get(fate),
            features={"asked_cores": job.slots} | ({"asked_seconds": job.limit} if job.limit else {}),
            seconds=seconds if whole else None,
            allocation=Allocation(cores=job.slots, gpus=gpus, time_limit=job.limit),
        )
        beside = (UNKNOWN_APP,) * was_crowded
        same, on_host = ((), beside) if gpus else (beside, ())
        source = _SOURCES.get(fate)
        runs = (
            [
                Run(
                    app,
                    device,
                    seconds,
                    same,
                    source,
                    start,
                    job.slots,
                    gpus or None,
                    host_neighbours=on_host,
                    limit=job.limit,
                )
            ]
            if source
            else []
        )
        yield StoreFinished(str(summary.job), summary, runs)
