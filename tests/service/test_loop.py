import logging
from unittest.mock import Mock

from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import StoreUnreachable, Tick
from slurm_hetero.service import loop as loop_module
from slurm_hetero.service.api.access import Access
from slurm_hetero.service.api.handlers import Handlers
from slurm_hetero.service.api.routes import make_app
from slurm_hetero.service.loop import STALLED_SECONDS, Loop
from slurm_hetero.service.metrics import Metrics

OUTAGE = Outage(logging.getLogger(__name__))


def test_a_stalled_loop_shows_in_the_probe_and_the_metrics(monkeypatch):
    monkeypatch.setattr(loop_module, "time", Mock(monotonic=lambda: now))
    now = 0.0
    loop = Loop(OUTAGE)
    metrics = Metrics(lambda: True, lambda: loop.seconds_since_turn)
    get = make_app(Handlers(None, metrics, None, None, Access(None, str), loop, None), lambda: None).test_client().get
    assert get("/healthz").status_code == 200
    now += STALLED_SECONDS + 1
    assert (get("/healthz").status_code, "hetero_loop_lag_seconds 31.0" in get("/metrics").text) == (503, True)
    loop.turn(lambda event: None)
    assert get("/healthz").status_code == 200


def test_an_event_does_not_wait_for_a_long_answer_to_be_parsed():
    loop, handled = Loop(OUTAGE), []
    loop.post(iter([None] * 100 + ["parsed"]))
    loop.turn(handled.append)
    loop.post(StoreUnreachable())
    loop.turn(handled.append)
    assert [each for each in handled if each != Tick()] == [StoreUnreachable()]
    for _ in range(99):
        loop.turn(handled.append)
    assert "parsed" in handled
