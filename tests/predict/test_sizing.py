"""The time and memory to ask for, from an app's recent jobs."""

import pytest
from story_kit import USER, Story, cpu, gpu

from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.run import Allocation, JobSummary
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.service.api.own_apps import app_sizing

APP, MIB = f"{USER}/solver", 2**20


def ran(name, seconds=76, state="COMPLETED", mib=630, start=None, asked=(), **fields):
    """Submission N begins at N days, unless `start` says otherwise."""
    start = start or 86400 * int(str(name).partition("_")[0])
    own = {"app": APP, "node": "n", "device": "cpu", "listed": False, "succeeded": state == "COMPLETED"} | fields
    allocation = Allocation(**{"memory_mb": 3000, "time_limit": 3600} | dict(asked))
    usage = {"memory_peak_bytes": mib * MIB} if mib else {}
    times = {"start": start, "end": start + seconds, "ending": Ending(state)}
    return JobSummary(job=start, id=str(name), user=USER, allocation=allocation, usage=usage, **times | own)


@pytest.mark.parametrize(
    ("jobs", "minutes", "megabytes"),
    [
        ([ran(1)], 5, 800),
        ([ran(1, 1000), ran(2, mib=5000), ran(3, 3000, "FAILED", 9000), ran(4, 3000, app="other")], 25, 7168),
        ([ran(1, 20)], 5, None),
        ([ran(1, 20, mib=2000), ran(2)], 5, 2500),
        ([ran(1, mib=None)], 5, None),
        ([ran(1, asked={"nodes": 2})], 5, None),
        ([ran(1, asked={"moved": True})], None, None),
        ([ran(1), ran(2, 3600, "TIMEOUT")], 120, 800),
        ([ran(1, 3600, "TIMEOUT", seconds_left=7200)], 270, None),
        ([ran(1, 3500, "FAILED", failure=Failure.TIME_LIMIT)], 120, None),
        ([ran(1, 5, "OUT_OF_MEMORY")], None, 6144),
        ([ran(1, 3600, "TIMEOUT"), ran(2, 5, "OUT_OF_MEMORY"), ran(3)], 5, 800),
        ([ran("1_0", 3600, "TIMEOUT"), ran("1_1", start=99999)], 120, 800),
        ([ran(1, 3000), *(ran(each) for each in range(2, 22))], 5, 800),
        ([ran(1, 3000), *(ran(f"2_{each}") for each in range(30))], 75, 800),
    ],
)
def test_the_request_fits_each_recent_job(jobs, minutes, megabytes):
    found = app_sizing(USER, APP, jobs, Knowledge())
    assert (found.ask_seconds, found.ask_memory_mb) == (minutes and 60 * minutes, megabytes)


def test_what_they_took_is_of_those_that_completed():
    jobs = [ran(1, 70), ran(2, 76), ran(3, 200, mib=700), ran(4, 3600, "TIMEOUT")]
    found = app_sizing(USER, APP, jobs, Knowledge())
    assert (found.completed, found.out_of_time, found.usual_seconds, found.longest_seconds) == (3, 1, 76, 200)
    assert found.peak_memory_bytes == 700 * MIB


def test_a_hidden_crash_and_a_forgotten_app_say_nothing():
    assert app_sizing(USER, APP, [ran(1, succeeded=False, failure=Failure.OWN)], Knowledge()) is None
    assert app_sizing(USER, APP, [ran(1)], Knowledge(forgotten={APP: 90000})) is None


def test_the_time_fits_the_slowest_model_that_the_request_can_get():
    story = Story(cpu("cpu1"), gpu("fast1", "fast"), gpu("slow1", "slow"))
    story.teach(("solver", "gpu:fast", 600), ("solver", "gpu:slow", 1700), ("solver", "cpu", 90000))
    assert app_sizing(USER, APP, [ran(1, 600, device="gpu:fast")], story.knowledge).ask_seconds == 45 * 60
