"""The comparison of placed and held-out jobs, on made-up jobs whose true gain is known."""

import math

import numpy as np
import pytest
from builders import drawn_job

from slurm_hetero.model.failure import Failure
from slurm_hetero.predict.comparison import Entrants, compare, effects_in


def compared(jobs):
    return compare(Entrants(jobs).all)


def stream(seed, count, factor, share=0.1, lost=(0.05, 0.05)):
    """As `table_of` gives it. A few apps bring most jobs, in runs, and their lengths lie far apart and drift."""
    chance = np.random.default_rng(seed)
    app = np.repeat(chance.zipf(1.5, count // 10) % 50, 10)
    held_out = chance.random(count) < share
    logs = chance.normal(0, 2, 50)[app] + np.linspace(0, 1, count) + 0.5 * chance.standard_t(4, count)
    logs += math.log(factor) * ~held_out
    is_lost = chance.random(count) < np.where(held_out, lost[1], lost[0])
    return np.column_stack([held_out, np.broadcast_to(share, count), app // 2, app, logs, is_lost, logs])


@pytest.mark.parametrize(("factor", "lost"), [(1, (0.05, 0.05)), (0.7, (0.01, 0.2)), (1.5, (0.2, 0.01))])
def test_the_interval_holds_the_truth_at_every_look_and_comes_to_show_it(factor, lost):
    truths, missed, clear = {"run_time": factor - 1, "lost_jobs": lost[0] - lost[1]}, 0, 0
    for seed in range(40):
        table = stream(seed, 3000, factor, lost=lost)
        looks = [effects_in(table[:count]) for count in range(500, 3001, 125)]
        for measure, truth in truths.items():
            missed += any(not each[measure].low <= truth <= each[measure].high for each in looks)
            clear += looks[-1][measure].low * looks[-1][measure].high > 0
    assert missed <= 4 and (clear >= 72 if factor != 1 else clear <= 2)


def test_a_share_that_was_raised_as_jobs_grew_longer_shows_no_gain():
    table = stream(1, 8000, 1, share=np.repeat([0.05, 0.5], 4000))
    table[4000:, 4] += 2
    effect = effects_in(table)["run_time"]
    assert -0.3 < effect.low < 0 < effect.high < 0.4


def test_an_array_counts_once():
    jobs = [drawn_job(number, number % 2 == 0) for number in range(200)]
    found = compared(jobs + [drawn_job(number, True, 10_000, submission=200) for number in range(200, 1200)])
    assert (found.placed, found.held_out, found.verdict("run_time")) == (100, 101, 0)


def test_a_group_that_crashes_loses_jobs_and_is_no_faster():
    jobs = [
        drawn_job(n, n % 2 == 0) if n % 4 else drawn_job(n, True, 2, failure=Failure.GPU_MEMORY) for n in range(400)
    ]
    found = compared(jobs)
    assert (found.verdict("lost_jobs"), found.effects["lost_jobs"].value) == (1, pytest.approx(-0.5, abs=0.01))
    assert found.effects["run_time"].value == pytest.approx(0, abs=1e-6)


def test_a_rescued_job_is_not_lost_and_pays_for_both_attempts():
    first = drawn_job(1, False, 60, failure=Failure.GPU_MEMORY, requeued=True, billing_rate=2)
    assert not Entrants([first]).all
    (both,) = Entrants([first, drawn_job(1, False, 40, billing_rate=7)]).all
    assert both.outcomes == pytest.approx((math.log(100), 0, math.log(400)))


def test_billing_is_weighed_apart_from_time_and_few_jobs_give_no_figure():
    jobs = [drawn_job(n, True) if n % 2 else drawn_job(n, False, 50, billing_rate=4) for n in range(400)]
    values = [each.value for each in compared(jobs).effects.values()]
    assert (values, compared(jobs).verdict("billing")) == (pytest.approx([-0.5, 0, 1], abs=0.01), -1)
    assert compared(jobs[:39]).effects == {}


def test_the_oldest_go_first():
    entrants = Entrants(drawn_job(number, False, seconds=number) for number in range(1, 11))
    entrants.keep(since=5, most=100)
    assert [each.end for each in entrants.all] == [5, 6, 7, 8, 9, 10, 11]
    entrants.keep(since=0, most=2)
    assert [each.end for each in entrants.all] == [10, 11]
