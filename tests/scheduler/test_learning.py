"""A site learns from ordinary jobs."""

import random
from dataclasses import replace

import pytest
from story_kit import USER, Story, cpu, gpu

from slurm_hetero.model.sample import JobReport
from slurm_hetero.place.losses import FRESH_SECONDS
from slurm_hetero.predict import bars

ANYWHERE = ("cpu", "gpu")


def site(gpus=1):
    return Story(cpu("cpu1", 16), gpu("gpu1", "a", gpus), poll_seconds=4)


def run(story, seconds, **fields):
    """One job, to its end. Returns its node."""
    job = story.submit("solver", ANYWHERE, seconds=seconds, **fields)
    while not story.job(job).finished:
        story.wait(5)
    story.wait(5)
    return story.node_of(job)


def test_knowing_nothing_it_fills_the_model_that_the_sites_weights_prefer():
    nodes = [
        replace(gpu(f"{model}{n}", model), weight=weight) for model, weight in (("a", 2), ("b", 1)) for n in (1, 2)
    ]
    story = Story(*nodes)
    assert [story.steered_to(story.submit(gpus=1)) for _ in range(3)] == ["b1", "b2", "a1"]


def test_printed_rates_find_the_faster_device_through_jobs_of_any_length():
    story, chance = site(), random.Random(1)
    story.speeds["solver", "gpu:a"] = 2
    nodes = [run(story, 30 * chance.lognormvariate(0, 1) + 20, shows="count") for _ in range(8)]
    assert nodes[-5:] == ["gpu1"] * 5
    assert story.decision("8").learned_from == {"output": 7, "wall": 7}


def test_one_large_input_does_not_condemn_a_device():
    story = site()
    story.speeds["solver", "gpu:a"] = 3
    nodes = [run(story, seconds) for seconds in (30, 300, *[30] * 12)]
    assert nodes[:2] == ["cpu1", "gpu1"] and nodes[-8:].count("gpu1") >= 6, nodes


def test_a_device_that_is_clearly_slower_is_not_tried_for_ever():
    story = site()
    story.speeds["solver", "gpu:a"] = 0.3
    assert 1 <= [run(story, 20) for _ in range(14)].count("gpu1") <= 3


@pytest.mark.parametrize("used_to_work", [False, True])
def test_an_app_that_fails_at_once_on_a_device_is_sent_there_three_times_and_again_later(used_to_work, monkeypatch):
    story = site()
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 10))
    assert all(run(story, 10) == "gpu1" for _ in range(3 * used_to_work))
    story.crashes_on.add(("solver", "gpu1"))
    nodes = [run(story, 10) for _ in range(5)]
    story.restart_service(wait=10)
    nodes += [run(story, 10) for _ in range(4)]
    assert nodes == ["gpu1"] * 3 + ["cpu1"] * 6
    (rejection,) = story.decision(story.submit("solver", ANYWHERE)).rejected
    assert "last 3 jobs on gpu:a failed at once" in rejection.reason
    monkeypatch.setattr(bars, "CRASH_REST_SECONDS", FRESH_SECONDS)
    story.wait(FRESH_SECONDS)
    assert [run(story, 10) for _ in range(3)] == ["gpu1", "cpu1", "cpu1"]


def test_of_a_burst_only_three_try_a_device_that_the_app_has_never_used():
    story = site(gpus=9)
    story.occupy("cpu1")
    story.crashes_on.add(("solver", "gpu1"))
    jobs = [story.submit("solver", ANYWHERE, wait=0) for _ in range(9)]
    story.wait(60)
    assert [story.node_of(job) for job in jobs].count("gpu1") == 3


def test_a_script_that_fails_everywhere_keeps_the_device_that_it_asked_for():
    story = site()
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 10))
    story.crashes_on = {("solver", "cpu1"), ("solver", "gpu1")}
    assert [run(story, 10) for _ in range(9)] == ["gpu1"] * 3 + ["cpu1"] * 6
    assert story.decision("9").outcome == "steered"


@pytest.mark.parametrize(("shows", "node"), [("fraction", "fast1"), ("count", "slow1")])
def test_a_printed_total_tells_that_a_better_slot_is_worth_waiting_for(shows, node):
    story = Story(gpu("fast1", "fast"), gpu("slow1", "slow"), patience_seconds=600)
    story.teach(("keen", "gpu:fast", 100), ("keen", "gpu:slow", 900), ("long", "gpu:fast", 90000))
    story.occupy("fast1", "long", seconds=60, shows=shows, wait=10)
    job = story.submit("keen", gpus=1, wait=70)
    assert story.steered_to(job) == node


def test_the_command_that_did_the_work_names_the_next_job_of_that_script():
    story = site()
    put = story.store.put_report
    seen = {"command": "wrf", "command_seconds": 9.0}
    story.store.put_report = lambda node, job, report: put(node, job, JobReport(**dict(report) | seen))
    first = story.submit("bash run.sh one", seconds=10, wait=30)
    assert (story.decision(first).app, story.store.summaries[int(first)].app) == (f"{USER}/run.sh", f"{USER}/wrf")
    story.restart_service(wait=10)
    assert story.decision(story.submit("bash run.sh two", wait=6)).app == f"{USER}/wrf"
