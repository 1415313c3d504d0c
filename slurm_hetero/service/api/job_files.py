"""Gathers what is known of one job, running or finished, for `slurm-hetero diagnose`."""

import re
import time
from collections.abc import Iterable, Iterator

from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.facts import Elsewhere, JobFacts, JobFile, TaskPage
from slurm_hetero.model.forgetting import ran_old_code
from slurm_hetero.model.run import Allocation, JobSummary, Submitted
from slurm_hetero.model.sample import GPU_ACTIVITY, GPU_MEMORY_PEAK, MEMORY_PEAK, PEAK_BANDWIDTH, NodeSample
from slurm_hetero.model.sight import Sight
from slurm_hetero.model.signals import power_readings, sharing_now
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.service.api.screening import screened_slowdown
from slurm_hetero.service.overview import Overview
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore

_MOST_DEVICES = 12
_TASKS_A_READ, _INDEXES_A_PAGE = 500, 20_000
_OF_A_TASK = ("cpu_cores", "waiting_cores", MEMORY_PEAK, "gpus", GPU_ACTIVITY, GPU_MEMORY_PEAK)


def running_summary(name: str, overview: Overview, live: LiveStore) -> JobSummary | None:
    """As if the job ended now, and had always been as in its last sample."""
    for node, everyone in overview.running.items():
        for job, app, device, _, predicted in everyone:
            if name not in (job.id, str(job.raw_id)) or node != (job.home_node or node):
                continue
            sample = live.samples([node]).get(node, NodeSample())
            readings = sample.jobs[job.raw_id].readings if job.raw_id in sample.jobs else {}
            return JobSummary(
                job=job.raw_id,
                id=job.id,
                submitted=Submitted.of(job),
                user=job.user,
                start=job.start,
                end=round(time.time()),
                app=app,
                node=node,
                device=device,
                succeeded=False,
                listed=False,
                predicted_slowdown=predicted,
                usage=readings | power_readings(readings, sample.readings),
                node_readings=sample.readings,
                devices=sample.devices,
                allocation=Allocation.of(job, overview.nodes[node]),
                sharing=sharing_now(readings, alone=len(everyone) == 1),
            )
    return None


def job_file(
    job: JobSummary, running: bool, history: History, knowledge: Knowledge, offered: Iterable[str], sight: Sight
) -> JobFile:
    job = _screened(job, sight, knowledge)
    if job.app is None:
        return JobFile(facts=_facts(job, running))
    return JobFile(
        facts=_facts(job, running),
        elsewhere=tuple(_elsewhere(job, job.app, history, knowledge, offered, sight)),
        traits=history.traits(f"{job.user}/{job.app}") or history.traits(job.app),
    )


def task_page(array: int, first: int, history: History, owner: int | None) -> TaskPage:
    """Of anyone's array, for no `owner`. The pages of another user's are as those of no array."""
    tasks, at = list[JobFacts](), first
    while at < first + _INDEXES_A_PAGE and len(tasks) < _TASKS_A_READ:
        for task in history.summaries_of_tasks(array, range(at, at + _TASKS_A_READ)):
            if owner in (None, task.user):
                usage = {name: task.usage[name] for name in _OF_A_TASK if name in task.usage}
                brief = {"usage": usage, "timeline": None, "predicted_slowdown": None}
                tasks.append(_facts(task.model_copy(update=brief)))
        at += _TASKS_A_READ
    return TaskPage(tasks=tuple(tasks), next=at)


def _screened(job: JobSummary, sight: Sight, knowledge: Knowledge) -> JobSummary:
    predicted = screened_slowdown(job.predicted_slowdown, job.app, job.device, job.user, sight, knowledge)
    timeline = job.timeline
    if timeline and not sight.jobs:  # these are when other jobs started and ended
        timeline = timeline.model_copy(update={"arrivals": (), "departures": ()})
    return job.model_copy(update={"predicted_slowdown": predicted, "timeline": timeline})


def _facts(job: JobSummary, running: bool = False) -> JobFacts:
    kind, _, model = job.device.partition(":")
    alike = [each for each in job.devices if each.kind == kind and each.peak_flops]
    if kind != CPU and len({each.name for each in alike}) > 1:
        words = re.sub(r"-\d+gb$", "", model.lower()).split("-")  # OpenCL's name may lack the size
        alike = [each for each in alike if model and all(word in each.name.lower() for word in words)]
    return JobFacts(
        job=job.job,
        id=job.id,
        start=job.start,
        end=None if running else job.end,
        submitted=job.submitted or Submitted(marked=job.harm is not None),
        app=job.app and job.app.removeprefix(f"{job.user}/"),
        node=job.node,
        device=job.device,
        running=running,
        seconds=job.seconds or max(0, job.end - (job.start or job.end)),
        allocation=job.allocation or Allocation(),
        readings=job.usage,
        sharing=job.sharing,
        predicted_slowdown=job.predicted_slowdown,
        node_cores=job.node_readings.get("cores"),
        numa_nodes=job.node_readings.get("numa_nodes"),
        peak_flops=alike[0].peak_flops if alike else None,
        ending=job.ending,
        failure=job.failure,
        seconds_left=job.seconds_left,
        timeline=job.timeline,
        peak_bytes_per_second=(job.node_readings.get(PEAK_BANDWIDTH) if kind == CPU else None)
        or (alike[0].peak_bytes_per_second if alike else None),
    )


def _elsewhere(
    job: JobSummary, app: str, history: History, knowledge: Knowledge, offered: Iterable[str], sight: Sight
) -> Iterator[Elsewhere]:
    predictor = knowledge.predictor if sight.is_operator else knowledge.for_showing(app, job.user)
    cores = job.allocation.cores * job.allocation.nodes if job.allocation else None
    timed = predictor.timed_devices(app, job.user)
    known = timed | {job.device}
    untried = {CPU, *offered} - known - set(map(kind_of, known))
    here = predictor.seconds(app, job.device, (), job.user, cores).value
    for device in [*sorted(timed - {job.device}), *sorted(untried)][:_MOST_DEVICES]:
        there, latest = predictor.seconds(app, device, (), job.user, cores), history.latest(job.user, app, device)
        tried = {device, job.device} <= timed
        informed = tried or (timed and predictor.has_compared(job.device, device))
        shows_watts = sight.is_operator or knowledge.shown.allows_watts(app, device, job.user)
        is_current = latest and not ran_old_code(knowledge.forgotten, app, latest.start)
        yield Elsewhere(
            device=device,
            tried=tried,
            time_ratio=(there.value / here, there.low / here, there.high / here) if informed else None,
            watts=knowledge.experience.watts(app, device) if shows_watts else None,
            latest=_facts(_screened(latest, sight, knowledge)) if latest and is_current else None,
        )
