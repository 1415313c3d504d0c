"""Which jobs the service lists, and what it says of each."""

from types import SimpleNamespace

import pytest
from story_kit import USER, Story, cpu

from slurm_hetero.client import own_jobs
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import JobQuery
from slurm_hetero.model.run import Allocation
from slurm_hetero.model.sample import JobSample, NodeSample
from slurm_hetero.service.api.own_jobs import job_list
from slurm_hetero.service.overview import Overview


def listed(story, samples=(), **query):
    stored = [*story.store.summaries.values()][::-1]
    history = SimpleNamespace(summaries_of=lambda _, newest: stored[:newest])
    live = SimpleNamespace(samples=lambda _: dict(samples))
    return job_list(USER, JobQuery(**query), Overview(story.service.scheduler.view, {}), history, live, story.now)


@pytest.fixture
def day():
    """Job 1 fails and job 2 completes. Then an array runs, job 8 runs on, and an array waits."""
    story = Story(cpu("cpu1", 1))
    story.fail(story.submit(marked=False), wait=100)
    story.submit(marked=False, seconds=10, wait=100)
    story.sweep("task", 5, 5, marked=False, seconds=5)
    story.wait(1000)
    story.occupy("cpu1")
    story.sweep("task", 30, 30, marked=False)
    return story


def entries(found):
    return list(dict.fromkeys(str(job.array or job.job) for job in found.jobs))


def test_an_array_counts_as_one_unless_each_task_is_asked_for(day):
    found = listed(day, limit=4, whole_arrays=True)
    assert (entries(found), found.more) == (["2", "3", "8", "9"], True)
    assert [job.tasks for job in found.jobs] == [1] * 7 + [30]
    assert [job.job for job in listed(day, limit=4).jobs] == ["3_3", "3_4", "8", "9"]


def test_filters_reach_past_the_newest(day):
    start = day.store.summaries[1].start
    assert entries(listed(day, limit=1, states={"failed"})) == ["1"]
    assert (
        entries(listed(day, states={"running", "pending"}))
        == entries(listed(day, since=int(day.now) - 60))
        == ["8", "9"]
    )
    assert entries(listed(day, limit=1, since=start + 50, until=start + 150)) == ["2"]


def test_efficiency_is_a_share_of_the_request_and_unknown_is_not_zero(day):
    usage = {"cpu_cores": 1, "memory_peak_bytes": 250 << 20, "gpus": 1, "gpu_activity": 0.8}
    used = {"usage": usage, "allocation": Allocation(cores=4, nodes=2, memory_mb=1000, gpus=2)}
    day.store.summaries[2] = day.store.summaries[2].model_copy(update=used)
    sample = NodeSample(jobs={8: JobSample(readings={"cpu_cores": 0.5})})
    rows = {job.job: job for job in listed(day, {"cpu1": sample}).jobs}
    assert [
        (rows[job].cores, rows[job].cpu_efficiency, rows[job].memory_efficiency, rows[job].gpu_efficiency)
        for job in "28"
    ] == [(8, 0.25, 0.25, 0.4), (1, 0.5, None, None)]


def test_a_waiting_job_has_its_app_and_says_if_it_is_barred():
    story = Story(cpu("old1", 1, model="ivy"), cpu("new1", 1, model="rome"))
    story.occupy("new1")
    story.fail(story.submit("train"), Failure.ARCHITECTURE)
    story.submit("train", wait=10)
    (waiting,) = listed(story, states={"pending"}).jobs
    assert (waiting.app, waiting.barred) == ("train", True)


@pytest.mark.parametrize("word", ["", "a"])
def test_waiting_jobs_do_not_crowd_out_a_running_one(word, monkeypatch):
    story = Story(cpu("cpu1", 1))
    running, _, last = (story.submit("a") for _ in range(3))
    monkeypatch.setattr(own_jobs, "_named", list)
    service = SimpleNamespace(own_jobs=lambda query: listed(story, **dict(query)))
    assert entries(own_jobs.list_jobs(service, JobQuery(limit=2), word)) == [running, last]
