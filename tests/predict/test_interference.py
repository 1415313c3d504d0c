"""Jobs that share only a host count once the site has shown that they slow each other, and not before."""

import random

import pytest
from builders import cluster, host, job, occupant, place

from slurm_hetero.model.resources import Gres
from slurm_hetero.model.run import CORE_WAIT, OUTPUT, PROFILE, WALL, Run
from slurm_hetero.place.placement import Step
from slurm_hetero.place.request import Request
from slurm_hetero.predict.interference import Interference
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor, company

APPS = [f"{user}/app" for user in range(8)]


def site(jobs, each_adds=0.0, most=47, seed=0, device="cpu:rome"):
    """Lengths vary widely, and a long job meets more company than a short one. Half of the apps print their steps."""
    chance, runs = random.Random(seed), []
    where = "neighbours" if device.startswith("cpu") else "host_neighbours"

    def run(app, source, seconds, count, **fields):
        beside = {where: tuple(chance.choices(APPS, k=count))}
        return Run(app, device, seconds * (1 + each_adds * count), source=source, time=len(runs), **beside, **fields)

    for number in range(1, jobs + 1):
        user, length = chance.randrange(len(APPS)), chance.lognormvariate(0, 1.2)
        runs.append(run(APPS[user], WALL, length, min(most, int(length * most * chance.random()))))
        for _ in range(3 * (user % 2)):
            rate = 2 * chance.lognormvariate(0, 0.05)
            runs.append(run(APPS[user], OUTPUT, rate, chance.randint(0, most), job=number, owner=user))
    return runs


def counts(runs, device="cpu:rome", user=None):
    return Interference(runs).is_shown(device, device.startswith("cpu"), user)


@pytest.mark.parametrize(("device", "most"), [("cpu:rome", 47), ("cpu:rome", 1), ("gpu:a100", 3)])
@pytest.mark.parametrize("jobs", [0, 5, 30, 300])
def test_noise_shows_no_slowdown(device, most, jobs):
    assert not any(counts(site(jobs, most=most, seed=seed, device=device), device) for seed in range(3))


@pytest.mark.parametrize(
    ("device", "each_adds", "most", "jobs"),
    [("cpu:rome", 1.0, 1, 12), ("cpu:rome", -0.15, 1, 60), ("cpu:rome", 0.01, 47, 40), ("gpu:a100", 0.1, 3, 40)],
)
def test_a_real_one_is_soon_shown(device, each_adds, most, jobs):
    assert counts(site(jobs, each_adds, most, device=device), device)


def test_wall_times_show_one_that_is_large_beside_their_spread():
    chance, turns = random.Random(0), [(1, ()), (1.6, ("b",))] * 8
    walls = [Run("a", "cpu", s * chance.uniform(0.9, 1.1), beside, WALL, n) for n, (s, beside) in enumerate(turns)]
    assert counts(walls, "cpu")


@pytest.mark.parametrize(("seconds", "is_shown"), [(1.01, False), (1.5, True)])
def test_one_measurement_is_enough(seconds, is_shown):
    waited = [Run("a", "cpu", seconds, ("b",), CORE_WAIT, time=1)]
    profiled = [Run("a", "cpu", s, beside, PROFILE, time=1, job=1) for s, beside in ((1, ()), (seconds, ("b",)))]
    assert (counts(waited), counts(profiled), counts(waited, "gpu")) == (is_shown, is_shown, False)


def test_a_users_word_on_a_shared_app_shows_it_to_nobody_else():
    said = [Run("a", "cpu", s, beside, PROFILE, time=1, job=1, owner=7) for s, beside in ((1, ()), (2, ("b",)))]
    assert (counts(said, user=7), counts(said, user=8)) == (True, False)


def test_a_crowd_that_does_no_harm_is_not_taken_out_of_a_solo_time():
    crowded = [Run("a", "cpu", 100, ("b",) * count, WALL, time=count) for count in range(40, 48)]
    assert Predictor(crowded).seconds("a", "cpu").value == pytest.approx(100, rel=0.02)


def test_the_interval_closes_as_jobs_go_on_showing_none():
    first, later = (Predictor(site(jobs)).slowdown("0/app", "cpu:rome", company(APPS)) for jobs in (0, 300))
    assert first.value == later.value == 1 and first.high > 1.8 and later.high < 1.15


@pytest.mark.parametrize(("spreads", "node"), [(False, "cpu150"), (True, "cpu170")])
def test_until_then_a_job_goes_where_slurm_would_put_it(spreads, node):
    jobs = {150: 6, 170: 1, 10: 7, 20: 0}
    hosts = [
        host(f"cpu{n}", *[occupant(None, 9000)] * jobs.get(n, 3), cores=8, weight=2 if n < 100 else 1)
        for n in range(200)
    ]
    placement = place(Request(job()), cluster(*hosts, spreads=spreads, interferes=False))
    assert (placement.nodes, placement.best.slowdown, placement.best.harm) == ({node}, 1, 0)


@pytest.mark.parametrize(("interferes", "step"), [(False, Step.START), (True, Step.PASS)])
def test_and_does_not_wait_for_the_sake_of_a_neighbours_limit(interferes, step):
    gpu = Gres("gpu", "a", 1)

    def running(**fields):
        return occupant(None, 1000, gres=[gpu], device="gpu:a", **fields)

    hosts = host("gpu1", running(time_limit=1010), gres=[gpu._replace(count=2)]), host("gpu2", running(), gres=[gpu])
    nodes = cluster(*hosts, spreads=True, interferes=interferes)
    assert place(Request(job(gres=[gpu], partitions=("gpu",))), nodes).step is step


def test_a_neighbour_that_is_seen_to_take_more_than_it_holds_needs_no_proof():
    within, beyond = (Predictor().slowdown("a", "cpu", [Neighbour(None, 0.5, each)]).value for each in (0.5, 1.0))
    assert within == 1 and beyond > 1.2
