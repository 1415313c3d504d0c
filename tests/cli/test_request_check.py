"""What a dry run says of a request, given what the app's jobs took."""

import itertools

import pytest

from slurm_hetero.cli.request_check import request_in_words
from slurm_hetero.client.history import set_against
from slurm_hetero.model.draft import Draft
from slurm_hetero.model.node import Partition
from slurm_hetero.model.own import AppOnDevice, AppRow
from slurm_hetero.model.run import Allocation
from slurm_hetero.model.shape import Memory, Per, Shape
from slurm_hetero.predict.sizing import Took, sizing_of

PARTITION = Partition("cpu", frozenset(), default_memory=Memory(256, Per.CPU))


def took(seconds, megabytes=630, state="COMPLETED"):
    return Took(state, Allocation(time_limit=600, memory_mb=500), seconds, megabytes * 2**20)


def said(by_device, limit, megabytes=None, **more):
    devices = [AppOnDevice(device=device, sizing=sizing_of(jobs)) for device, jobs in by_device.items()]
    app = AppRow(app="a", shared=False, devices=devices, sizing=sizing_of(itertools.chain(*by_device.values())))
    shape = Shape(memory=megabytes and Memory(megabytes, Per.NODE))
    draft = Draft(partitions=["cpu"], cores=2, time_limit=limit, shape=shape, **more)
    return " ".join(request_in_words(set_against(app, draft, PARTITION)))


def test_a_request_far_above_the_last_runs():
    assert said({"cpu": [took(76)] * 3}, 2 * 86400, 3072) == (
        "Your last 3 runs took 76.0 s and 630 MiB. You ask for 2 days and 3.0 GiB. "
        "For the same work, --time=0:05:00 --mem=800M would do, and the job may start sooner."
    )


@pytest.mark.parametrize(
    ("jobs", "limit", "megabytes", "ending"),
    [
        ([took(76)], 300, 800, "You ask for 5 min and 800 MiB."),
        ([took(76)], 60, 800, "This limit is too short. Ask for --time=0:05:00."),
        ([took(100), took(100), took(400)], 300, 800, "This limit may be too short. Ask for --time=0:10:00."),
        ([took(600, state="TIMEOUT")], 600, 800, "This limit may be too short. Ask for --time=0:20:00."),
        ([took(76)], 300, None, "512 MiB. This is too little memory. Ask for --mem=800M."),
        ([took(9, 400, "OUT_OF_MEMORY")], 300, 500, "This may be too little memory. Ask for --mem=1000M."),
        ([took(9, 5)], None, 4000, "You ask for no time limit and 3.9 GiB."),  # too brief to show its peak
    ],
)
def test_what_is_advised(jobs, limit, megabytes, ending):
    assert said({"cpu": jobs}, limit, megabytes).endswith(ending)


def test_runs_that_ended_in_different_ways_are_counted():
    text = said({"cpu": [took(76), took(600, state="TIMEOUT")]}, 1200)
    assert text.startswith("Of your last 2 runs, 1 took 76.0 s and 630 MiB and 1 ran out of time.")


def test_only_runs_of_the_same_kind_and_size_give_advice():
    both = {"cpu": [took(900)], "gpu:a100": [took(70)]}
    assert "run on cpu took 15 min" in said(both, 300, 800) and "too short" in said(both, 300, 800)
    assert said(both, 300, 800, gres="gpu:1").endswith(
        "gpu:a100 took 70.0 s and 630 MiB. You ask for 5 min and 800 MiB."
    )
    assert "too short" not in said({"cpu": [took(900)]}, 300, gres="gpu:1") + said(both, 300, size=0.1)
