"""A model that Slurm would take later is cheaper only on evidence."""

import pytest
from builders import cluster, host, job, occupant

from slurm_hetero.model.run import Run
from slurm_hetero.place.options import weigh
from slurm_hetero.place.request import Request
from slurm_hetero.predict.predictor import Predictor


@pytest.mark.parametrize(("jobs_on_first", "rivals", "is_cheaper"), [(0, 1, False), (0, 2, True), (2, 0, True)])
def test_a_doubtful_lead_counts_only_where_slurms_own_choice_cannot_take_all_who_wait(
    jobs_on_first, rivals, is_cheaper
):
    first = host("cpu1", *(occupant() for _ in range(jobs_on_first)), cpu_model="first", weight=1)
    barely_timed = Predictor([Run("a", "cpu:first", 100), Run("a", "cpu:second", 99)])
    nodes = cluster(first, host("cpu2", cpu_model="second", weight=2), predictor=barely_timed)
    options = weigh(Request(job(), "a"), nodes, rivals=rivals)
    prices = {pool.device: terms.price for pool, terms in options.terms.items()}
    assert (prices["cpu:second"] == pytest.approx(1)) is is_cheaper
