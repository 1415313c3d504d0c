"""The rates of progress of running jobs, as runs that count until the job's own are stored."""

import math
from collections.abc import Mapping, Sequence

from slurm_hetero.model.node import Node
from slurm_hetero.model.run import OUTPUT, PROFILING_APP, PROGRESS, UNKNOWN_APP, Run
from slurm_hetero.model.sample import PROGRESS_MADE, SECONDS_PER_COUNT, JobSample, NodeSample
from slurm_hetero.place.host import shares_device
from slurm_hetero.predict.lengths import Request
from slurm_hetero.scheduler.phases import Phase
from slurm_hetero.scheduler.refits import Refits
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_CHANGE = 0.2  # in the log of a rate, for it to be taken anew
_MOST_ALIKE = 3  # jobs of one app, device and size: a sweep's others would add little
_SCRIPT_WAIT_SECONDS = 60


class RunningRates:
    def __init__(self, view: View, refits: Refits) -> None:
        self._view, self._refits = view, refits
        self._alike: dict[tuple[object, ...], dict[TrackedJob, Run]] = {}
        self._keys: dict[TrackedJob, tuple[object, ...]] = {}
        self._runs: Sequence[Run] | None = ()  # None once it is out of date

    def take_samples(self, samples: Mapping[str, NodeSample | None]) -> None:
        for name, sample in samples.items():
            for raw_id, seen in sample.jobs.items() if sample else ():
                if (rate := seen.readings.get(SECONDS_PER_COUNT)) and (tracked := self._view.jobs.with_raw_id(raw_id)):
                    before = tracked.seconds_per_count
                    if before is None or abs(math.log(rate) - math.log(before)) > _CHANGE:
                        self._take(tracked, name, seen, rate)

    def runs(self) -> Sequence[Run]:
        """The same object, for as long as nothing changes."""
        for tracked in [each for each in self._keys if each.phase is Phase.STORED or not self._view.jobs.has(each)]:
            self._drop(tracked)
        if self._runs is None:
            self._runs = tuple(run for own in self._alike.values() for run in own.values())
        return self._runs

    def _take(self, tracked: TrackedJob, name: str, seen: JobSample, rate: float) -> None:
        job, view = tracked.job, self._view
        if tracked.phase is not Phase.RUNNING or job.batch_node != name or (node := view.nodes.get(name)) is None:
            return
        app = view.apps.of(tracked, view.readings[name].jobs.get(job.raw_id))
        if not app or app.endswith(f"/{PROFILING_APP}") or view.apps.is_awaited(tracked, _SCRIPT_WAIT_SECONDS):
            return
        tracked.seconds_per_count = rate
        gpus = view.gpus.known(job.raw_id, node, job)
        device, source = node.device_for(job.request, gpus), PROGRESS if PROGRESS_MADE in seen.readings else OUTPUT
        _, cores, gpu_count = Request.of(job)
        key = job.user, app, device, cores, gpu_count
        self._drop(tracked)
        if len(alike := self._alike.setdefault(key, {})) < _MOST_ALIKE:
            on_device, on_host = self._company(tracked, node, device, gpus)
            fields = job.start, cores, gpu_count, job.raw_id, job.user
            alike[tracked] = Run(app, device, rate, on_device, source, *fields, host_neighbours=on_host)
            self._keys[tracked], self._runs = key, None
            self._refits.note_evidence()

    def _company(
        self, tracked: TrackedJob, node: Node, device: str, gpus: tuple[int, ...]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        view, apps = self._view, (list[str](), list[str]())
        for other in view.jobs.running_on.get(node.name, ()):
            if other is not tracked:
                same = shares_device(device, gpus, view.gpus.known(other.job.raw_id, node, other.job))
                apps[not same].append(view.apps.of(other) or UNKNOWN_APP)
        return tuple(sorted(apps[0])), tuple(sorted(apps[1]))

    def _drop(self, tracked: TrackedJob) -> None:
        if (key := self._keys.pop(tracked, None)) is not None:
            del self._alike[key][tracked]
            if not self._alike[key]:
                del self._alike[key]
            self._runs = None
