import time

import pytest
from builders import drawn_job

from slurm_hetero.service.fitter import Fitter
from slurm_hetero.service.metrics import Metrics, Scrape
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.history import History


def test_stored_jobs_become_metrics_that_private_data_hides(redis_url):
    fitter, now = Fitter(history := History(Connection(redis_url)), 3600), int(time.time())
    assert fitter.comparing.latest() is None
    for number in range(100):
        times = {"start": now - (10 if number % 2 else 100), "end": now}
        history.add_finished(drawn_job(number, number % 2 == 0).model_copy(update=times), [])
    fitter.refit()
    metrics = Metrics(lambda: True, lambda: 0)
    metrics.comparison, value = fitter.comparing.latest(), metrics.registry.get_sample_value
    assert value("hetero_holdout_submissions", {"group": "held_out"}) == 50
    assert [value("hetero_holdout_verdict", {"measure": each}) for each in ("run_time", "lost_jobs")] == [1, 0]
    change = value("hetero_holdout_change_ratio", {"measure": "run_time", "bound": "value"})
    assert change == pytest.approx(-0.9, abs=0.01)
    assert not [each.name for each in Scrape(metrics.registry, sees_all=False).collect() if "holdout" in each.name]
