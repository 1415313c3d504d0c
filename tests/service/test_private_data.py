"""What each value of PrivateData takes out of the answers."""

import logging
from unittest.mock import Mock

import pytest
from builders import cluster, decide, host, job, occupant, timed
from prometheus_client.parser import text_string_to_metric_families

from slurm_hetero.cli.explanation import print_explanation
from slurm_hetero.client.explain import Explanation
from slurm_hetero.model.decision import Rejection
from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.sample import Timeline
from slurm_hetero.model.sight import OPERATORS, Sight
from slurm_hetero.outage import Outage
from slurm_hetero.place.options import AWAITED
from slurm_hetero.place.packing import KEPT_WHOLE
from slurm_hetero.place.request import Request
from slurm_hetero.place.sharing import PAST_NEIGHBOURS_LIMIT, TOO_SLOW_FOR_NEIGHBOUR
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.service.api.access import Access
from slurm_hetero.service.api.handlers import Handlers
from slurm_hetero.service.api.job_files import job_file
from slurm_hetero.service.api.neighbours import learned_of
from slurm_hetero.service.api.routes import make_app
from slurm_hetero.service.api.screening import screened_decision
from slurm_hetero.service.loop import Loop
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.overview import Running
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.settings import sight_from
from slurm_hetero.store.connection import StoreError

MINE = "1000/mine"
PREDICTOR = timed((MINE, "cpu", 100), (MINE, "cpu", 400, "2/hog"), ("2/hog", "cpu", 100))


def sight(private):
    return sight_from({"PrivateData": private})


@pytest.mark.parametrize(
    ("private", "hidden"),
    [
        ("none", set()),
        ("cloud,events", set()),
        ("usage", {"jobs"}),
        ("users", {"accounts"}),
        ("accounts,jobs", {"accounts", "jobs"}),
        ("nodes,partitions,reservations", {"nodes", "partitions", "reservations"}),
    ],
)
def test_each_value(private, hidden):
    assert {name for name, sees in sight(private)._asdict().items() if not sees} == {*hidden, "is_operator"}


def scraper(settings, read_token=lambda: "secret"):
    access = Access(Mock(settings=settings), read_token)
    metrics = Metrics(lambda: True, lambda: 0)
    get = make_app(Handlers(None, metrics, None, None, access, Loop(Outage(logging.root)), None), lambda: None)

    def sees_all(authorization=""):
        text = get.test_client().get("/metrics", headers={"Authorization": authorization}).text
        found = {family.name: family.samples for family in text_string_to_metric_families(text)}
        assert {"hetero_leader", "hetero_model_runs"} <= found.keys()
        assert found["hetero_metrics_withheld"][0].value == ("hetero_added_wait_seconds" not in found)
        return "hetero_added_wait_seconds" in found

    return access, sees_all


def test_all_is_private_until_slurm_has_said_and_its_last_word_stands():
    answers = [SlurmError("down"), {}, {"PrivateData": "none"}, SlurmError("down"), {"PrivateData": "jobs"}]
    access, sees_all = scraper(Mock(side_effect=answers))
    assert not sees_all()
    assert [access.read_settings() and sees_all() for _ in answers] == [False, False, True, True, False]


@pytest.mark.parametrize("private", ["jobs", "usage", "nodes", "accounts", "users"])
def test_only_the_token_opens_the_metrics_and_an_outage_of_redis_does_not_close_them(private):
    tokens = Mock(side_effect=["", "secret", "secret", StoreError("down")])
    access, sees_all = scraper(lambda: {"PrivateData": private}, tokens)
    access.read_settings()
    logins = ["", "Bearer ", "Bearer secret", "Bearer é", "Bearer secret", "Bearer secret"]
    assert list(map(sees_all, logins)) == [False, False, False, False, True, True]


def beside(pressure=0.5, **fields):
    hosts = host("cpu1", occupant(pressure, user=2)), host("cpu2", occupant(1.0, app="2/hog", user=2), **fields)
    return decide(Request(job(), MINE), cluster(*hosts, host("cpu3", occupant(cores=2, left=1e5)), predictor=PREDICTOR))


@pytest.mark.parametrize(("private", "at_most", "words"), [("none", 3600, "up to 60 min"), ("jobs", None, "some")])
def test_a_wait_is_no_neighbours_predicted_end(private, at_most, words, capsys):
    def seen(left):
        full = cluster(host("cpu1", occupant(left=left, cores=2, user=2, time_limit=3600)), predictor=PREDICTOR)
        return screened_decision(decide(Request(job(), MINE), full), sight(private))

    assert seen(123) == seen(456)
    assert (seen(123).chosen.wait_seconds, seen(123).chosen.wait_at_most_seconds) == (None, at_most)
    print_explanation(Explanation(job="7", summary="", nodes=(), decision=seen(123)))
    assert f"  {words}  " in capsys.readouterr().out


def test_with_private_jobs_no_figure_is_a_fingerprint_of_a_neighbour():
    one, other = beside(0.5), beside(0.501)
    assert screened_decision(one, sight("none")).chosen != screened_decision(other, sight("none")).chosen
    shown = screened_decision(one, sight("jobs"))
    assert shown == screened_decision(other, sight("jobs"))
    assert (shown.chosen.neighbour_slowdown, shown.chosen.slowdown) == (None, round(one.chosen.slowdown, 1))
    assert screened_decision(one, OPERATORS) == one


@pytest.mark.parametrize("reason", [PAST_NEIGHBOURS_LIMIT, TOO_SLOW_FOR_NEIGHBOUR, AWAITED, KEPT_WHOLE])
def test_nor_does_a_reason_tell_of_one(reason):
    decision = beside()
    lost = decision.runners_up[0].model_copy(update={"lost_because": reason})
    told = {"why": reason, "runners_up": (lost,), "rejected": (Rejection(reason=reason, count=1, nodes=("n",)),)}
    shown = [screened_decision(decision.model_copy(update=told), sight(each)) for each in ("none", "jobs")]
    assert [each.model_dump_json().count(reason) for each in shown] == [3, 0]


@pytest.mark.parametrize("private", ["nodes", "partitions"])
def test_with_private_nodes_a_decision_names_only_the_jobs_own(private):
    shown = [screened_decision(beside(), sight(each)).model_dump_json() for each in ("none", private)]
    assert [[node for node in ("cpu1", "cpu2", "cpu3") if node in each] for each in shown] == [
        ["cpu1", "cpu2", "cpu3"],
        ["cpu1"],
    ]


def test_a_private_reservation_is_no_reason():
    shown = [screened_decision(beside(reserved_from=2e6), sight(each)) for each in ("none", "reservations")]
    assert ["reserved" in each.model_dump_json() for each in shown] == [True, False]


def test_with_private_jobs_a_timeline_has_no_neighbours_start_or_end():
    timeline = Timeline(measure="cores", times=(0, 9), speeds=(1,), arrivals=(3,), departures=(5,))
    same = {"job": 7, "user": 1, "end": 9, "app": None, "node": "n", "succeeded": True, "listed": False}
    own = JobSummary(**same, device="cpu", timeline=timeline, predicted_slowdown=1.2345)
    shown = [job_file(own, False, None, Knowledge(), [], each).facts for each in (sight("none"), Sight())]
    assert [(each.timeline.arrivals, each.timeline.departures, each.predicted_slowdown) for each in shown] == [
        ((3,), (5,), 1.2345),
        ((), (), 1.2),
    ]


def test_with_private_jobs_the_dispatcher_learns_nothing_of_another_users():
    mine, hog = (Running(job(user=user), app, "cpu", None, 1) for user, app in ((1000, MINE), (2, "2/hog")))
    told = [learned_of(mine, [hog], Knowledge(PREDICTOR), sight(each)).on_cpu.suffered for each in ("none", "jobs")]
    assert (told[0] > 1, told[1]) == (True, 1)
