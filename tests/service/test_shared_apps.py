"""A shared app's figures are shown only if several users stand behind them, or they are one's own or an import."""

import pytest
from builders import NOW, host, job, occupant, place

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.node import Partition
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sight import OPERATORS
from slurm_hetero.model.trust import Trust
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.forecast import Forecast
from slurm_hetero.place.request import Request
from slurm_hetero.predict.knowledge import learn
from slurm_hetero.predict.learner import Learner
from slurm_hetero.service.api.job_files import job_file
from slurm_hetero.service.api.neighbours import learned_of
from slurm_hetero.service.api.own_apps import app_list
from slurm_hetero.service.api.own_jobs import _stored
from slurm_hetero.service.api.screening import screened_decision
from slurm_hetero.service.overview import Running

ME, APP = 1000, "gromacs"
USER = OPERATORS._replace(is_operator=False)  # on a cluster with no PrivateData


def ran(user, seconds, device="cpu", cores=1, beside=(), watts=50, end=1):
    same = {"app": APP, "device": device, "seconds": seconds}
    usage = {"power_watts": watts, "gpu_power_watts": watts}
    about = {"node": "n", "succeeded": True, "listed": True, "usage": usage, "predicted_slowdown": 1 + len(beside) / 3}
    summary = JobSummary(job=1, user=user, end=end, **same, **about)
    return summary, Run(**same, neighbours=beside, source="wall", time=end, cores=cores)


def knowing(*jobs, imported=()):
    return learn([*imported, *(run for _, run in jobs)], [summary for summary, _ in jobs], vouched=imported)


def decided(knowledge, *neighbours, cores=1):
    node = host("cpu1", *neighbours, cores=8)
    partition = Partition("cpu", frozenset(["cpu1"]), billing_weights={"cpu": 1})
    nodes = Cluster([node], {"cpu": partition}, Forecast(knowledge), NOW, Policy(), {})
    return place(Request(job(cores), APP), nodes).decision(nodes)


class NoHistory:
    traits = latest = staticmethod(lambda *_: None)


def all_that_i_see(knowledge):
    own, other = ran(ME, 100)[0], Running(job(user=2), None, "cpu", None, 1)
    decisions = [
        decided(knowledge, *beside, cores=cores) for beside in ((), (occupant(app="2/hog"),)) for cores in (1, 7)
    ]
    return [
        *(screened_decision(each, USER).model_dump() for each in decisions),
        app_list(ME, [APP], knowledge, USER).model_dump(),
        job_file(own, False, NoHistory, knowledge, ["gpu"], USER).model_dump(),
        learned_of(other._replace(job=job(), app=APP), [other], knowledge, USER).model_dump(),
    ]


SEVERAL = [ran(user, 100 + user) for user in range(11, 15)]


@pytest.mark.parametrize("known", [[], [ran(ME, 100), ran(ME, 30, "gpu")], SEVERAL], ids=["nothing", "mine", "several"])
@pytest.mark.parametrize("where", [{"cores": 7}, {"device": "gpu"}], ids=str)
@pytest.mark.parametrize("users", [[2], [2, 2, 2, 2, 2], [2, 3]], ids=str)
def test_nothing_that_i_see_depends_on_a_few_other_users_times(known, where, users):
    def seen(seconds):
        return all_that_i_see(knowing(*known, *(ran(user, seconds + at, **where) for at, user in enumerate(users))))

    assert seen(1234) == seen(77)


def test_nor_on_their_power():
    one, other = (knowing(ran(2, 100, "gpu", watts=watts)) for watts in (100, 300))
    assert all_that_i_see(one) == all_that_i_see(other)


def test_nor_on_the_spread_of_the_jobs_that_they_gave_a_size():
    def seen(second):
        theirs = [Run(APP, "cpu", seconds, source="wall", owner=2, size=1) for seconds in (100, second)]
        return all_that_i_see(learn([ran(ME, 50)[1], *theirs], [ran(ME, 50)[0]]))

    assert seen(101) == seen(900)


def test_one_users_time_is_in_no_figure_and_no_count_but_placement_uses_it():
    knowledge = knowing(ran(2, 1234))
    decision = decided(knowledge)
    shown = screened_decision(decision, USER)
    figures = shown.chosen.model_dump(include={"seconds", "low", "high", "billing", "cost"})
    assert (shown.learned_from, set(figures.values())) == ({}, {None})
    assert decision.chosen.cost > 1000
    assert app_list(0, [APP], knowledge, OPERATORS).apps[0].devices[0].seconds.value == pytest.approx(1234)


@pytest.mark.parametrize(
    ("jobs", "imported", "seconds", "sources"),
    [
        (SEVERAL, [], 112.5, {"wall": 4}),
        ([ran(ME, 100)], [], 100, {"wall": 1}),
        ([ran(ME, 100), ran(2, 1234)], [], 100, {"wall": 1}),
        ([ran(2, 1234)], [Run(APP, "cpu", 60)], 60, {"": 1}),
        ([ran(2, 1234)], [Run(APP, "cpu", 60, source="wall")], 60, {"wall": 1}),
    ],
    ids=["several", "mine", "mine and another's", "an import", "imported wall times"],
)
def test_what_is_shown(jobs, imported, seconds, sources):
    knowledge = knowing(*jobs, imported=imported)
    decision, (row,) = screened_decision(decided(knowledge), USER), app_list(ME, [APP], knowledge, USER).apps
    assert (decision.chosen.seconds, row.devices[0].seconds.value) == pytest.approx((seconds, seconds), rel=0.01)
    assert decision.learned_from == row.learned_from == sources


def test_a_user_with_most_of_the_runs_does_not_set_the_figure():
    decision = decided(knowing(*SEVERAL, *(ran(11, 1234, end=2 + at) for at in range(30))))
    assert (decision.chosen.seconds < 250, decision.learned_from) == (True, {"wall": 4})


def test_a_run_whose_user_is_no_longer_known_is_shown_to_nobody():
    assert decided(learn([run for _, run in SEVERAL], [])).chosen.seconds is None


@pytest.mark.parametrize(("trust", "is_shown"), [(Trust.VOUCHED, True), (Trust.OBSERVED, False)])
def test_the_learner_tells_an_import_from_a_job(trust, is_shown):
    learner = Learner(100)
    learner.add_run(1, Run(APP, "cpu", 60, source="wall"), trust)
    assert bool(decided(learner.refit(2)).chosen.seconds) == is_shown


def test_a_forgotten_app_shows_no_times():
    assert decided(knowing(*SEVERAL).without({APP: 5.0})).chosen.seconds is None


@pytest.mark.parametrize(("users", "is_shown"), [([2] * 4, False), ([2, 3, 4, 5], True), ([ME] * 4, True)])
def test_how_much_it_suffers_likewise(users, is_shown):
    jobs = [
        each for user in users for each in (ran(user, 100 + user / 99), ran(user, 400 + user / 99, beside=("2/hog",)))
    ]
    knowledge = knowing(ran(ME, 100), *jobs * 5)
    (on_cpu,) = app_list(ME, [APP], knowledge, USER).apps[0].devices
    assert (on_cpu.sensitivity is not None, on_cpu.sensitivity_measures > 0) == (is_shown, is_shown)
    assert (decided(knowledge, occupant(app="2/hog")).chosen.slowdown > 3) == is_shown
    own = ran(ME, 100, beside=("2/hog",))[0]
    assert bool(job_file(own, False, NoHistory, knowledge, [], USER).facts.predicted_slowdown) == is_shown
    mine, hog = (Running(job(user=user), app, "cpu", None, 1) for user, app in ((ME, APP), (2, "2/hog")))
    assert (learned_of(mine, [hog], knowledge, USER).on_cpu.suffered > 8) == is_shown


def test_a_decision_of_an_earlier_release_may_rest_on_anybody():
    stored = decided(knowing(ran(ME, 1234))).model_dump_json(exclude={"screened"})
    shown = screened_decision(Decision.model_validate_json(stored), USER)
    assert (shown.learned_from, shown.chosen.seconds, shown.chosen.billing) == ({}, None, None)
    assert screened_decision(Decision.model_validate_json(stored), OPERATORS).chosen.seconds == pytest.approx(1234)


def test_time_saved_would_give_away_the_time_on_another_device():
    mine = ran(ME, 30, "gpu")
    saved = [
        _stored(mine[0].model_copy(update={"saved_seconds": 1204}), knowing(mine, ran(user, 1234)).shown)
        for user in (ME, 2)
    ]
    assert [row.saved_seconds for row in saved] == [1204, None]
