"""A job's life, when something goes wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from story_kit import USER, Story, cpu, gpu, two_gpus

from slurm_hetero.model.run import PROFILE, WALL, Run
from slurm_hetero.model.trust import Trust
from slurm_hetero.place import steering
from slurm_hetero.place.forecast import Forecast
from slurm_hetero.predict.learner import Learner
from slurm_hetero.scheduler import events
from slurm_hetero.scheduler.instructions import (
    CheckAdmission,
    CountFailOpen,
    EndFit,
    FetchScripts,
    Fit,
    UpdateJob,
)

ANYWHERE = ("cpu", "gpu")


def solver_site(*nodes, **settings):
    story = Story(cpu("cpu1"), cpu("cpu2"), *nodes or [gpu("gpu1", "a")], **settings)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    return story


def waiting():
    story = two_gpus(patience_seconds=100)
    story.occupy("fast1", "brief")
    job = story.submit("keen", gpus=1)
    assert story.job(job).yields
    return story, job


@pytest.mark.parametrize("asks", [{"devices": ANYWHERE}, {}, {"node_count": 2}, {"exclusive": True}])
def test_a_dry_run_leaves_no_trace(asks):
    def cluster_of(story):
        cluster = story.service.scheduler.view.cluster
        hosts = [(host.free, list(host.occupants), list(host.stays), host.totals) for host in cluster.hosts]
        return hosts, dict(cluster.awaited), dict(cluster.reserved), cluster.columns.jobs.tolist()

    story = solver_site(poll_seconds=300)
    before, first = cluster_of(story), story.dry_run("solver", **asks)
    assert first.outcome in ("steered", "moved") and story.dry_run("solver", **asks).chosen == first.chosen
    assert (cluster_of(story), story.store.decisions, story.all_told(UpdateJob)) == (before, {}, [])
    assert story.node_of(story.submit("solver", ANYWHERE)) == "gpu1"


@pytest.mark.parametrize("seconds", [1, 10])
def test_a_short_outage_of_the_store_changes_nothing(seconds):
    story, job = waiting()
    before = story.job(job)
    story.store_outage(seconds)
    story.wait(5)
    assert story.job(job) == before


def test_a_job_that_comes_during_a_timeout_is_still_placed():
    story = solver_site()
    story.lose_store()
    story.wait(1)
    assert story.node_of(story.submit("solver", ANYWHERE)) == "gpu1"


def test_a_long_outage_fails_open_and_restarts_no_patience():
    story, job = waiting()
    until = story.job(job).mark.until
    story.lose_store()
    story.wait(20)
    assert (story.node_of(job), story.job(job).mark.until) == ("slow1", until)
    newcomer = story.submit()
    assert (story.node_of(newcomer), story.all_told(CountFailOpen)) == ("cpu1", [CountFailOpen("no_state")])


def test_a_store_that_can_be_read_but_gives_no_lease_is_an_outage_too():
    story, job = waiting()
    story.service.handle(events.RoleChanged(events.Role.NO_LEASE))
    story.wait(7)
    assert (story.node_of(story.submit()), story.job(job).yields) == ("cpu1", True)
    story.wait(10)
    assert story.node_of(job) == "slow1"


def test_a_job_that_ends_in_an_outage_is_stored_after_it_though_slurm_has_forgotten_it():
    story = solver_site()
    job = story.submit("solver", seconds=10)
    story.store_outage(400)
    story.wait(3)
    assert (story.job(job), story.store.summaries[int(job)].app) == (None, f"{USER}/solver")


@pytest.mark.parametrize("restart", [False, True])
def test_a_move_that_has_yet_to_start_counts_against_a_limit(restart):
    story = solver_site(gpu("gpu1", "a", 2))
    story.gpus_a_user = 1
    first = story.submit("solver", ANYWHERE, eligible=int(story.now) + 9)
    assert (story.node_of(first), steering.is_moved(story.job(first))) == (None, True)
    if restart:
        story.restart_service()
    second = story.submit("solver", ANYWHERE)
    assert story.steered_to(second) == "cpu1"
    assert "MaxTRESPU" in story.reasons(second)[0]


def test_two_moves_that_are_checked_at_once_count_against_each_other():
    story = solver_site(gpu("gpu1", "a", 2))
    story.gpus_a_user = 1
    with story.slow(CheckAdmission):
        jobs = [story.submit("solver", ANYWHERE, wait=1) for _ in range(2)]
    assert list(map(story.steered_to, jobs)) == ["gpu1", "cpu1"]


def test_a_slow_question_holds_up_only_its_own_job():
    story = solver_site()
    with story.slow(CheckAdmission):
        waiting, other = story.submit("solver", ANYWHERE), story.submit("solver")
        assert (story.node_of(waiting), story.steered_to(other)) == (None, "cpu1")
    assert story.node_of(waiting) == "gpu1"


def test_a_job_whose_script_does_not_come_is_placed_without_it_inside_the_gate():
    story = solver_site()
    with story.slow(FetchScripts):
        job = story.submit("solver", wait=8)
        assert (story.steered_to(job), story.decision(job).app) == ("cpu1", None)


def test_an_answer_that_comes_too_late_moves_no_job():
    story = solver_site()
    with story.slow(CheckAdmission):
        job = story.submit("solver", ANYWHERE, wait=15)
        assert [check.allocation.partition.name for check in story.unanswered] == ["gpu"]
    assert (story.node_of(job), story.all_told(UpdateJob)) == ("cpu1", [])


def test_a_hung_fit_is_ended_and_counted_and_the_last_model_serves():
    story = solver_site()
    story.hanging, story.allowed_faults = (Fit,), {"Fit got no answer"}
    story.wait(75)
    assert (len(story.all_told(EndFit)), [each.part for each in story.faults]) == (1, ["learning"])
    assert story.node_of(story.submit("solver", ANYWHERE)) == "gpu1"
    story.hanging = ()
    story.teach(("another", "cpu", 5))
    story.wait(125)
    assert story.service.scheduler.knowledge.runs == 15


def test_a_job_that_raises_fails_open_and_the_rest_are_placed(monkeypatch):
    def solo(forecast, job, app, device, sound=Forecast.solo):
        if app == f"{USER}/poison" and job.pending:
            raise ValueError("poison")
        return sound(forecast, job, app, device)

    monkeypatch.setattr(Forecast, "solo", solo)
    story = Story(cpu("cpu1"), cpu("cpu2"))
    story.allowed_faults.add("poison")
    jobs = [story.submit(app, wait=0) for app in ("first", "poison", "last")]
    story.wait(3)
    assert [story.decision(job).outcome for job in jobs] == ["steered", "failed_open", "steered"]
    assert [bool(story.steered_to(job)) for job in jobs] == [True, False, True]
    assert all(map(story.node_of, jobs)) and story.all_told(CountFailOpen) == [CountFailOpen("fault")]


def test_with_no_lookahead_a_job_that_waits_past_its_gate_is_decided_again():
    story = solver_site(lookahead=0)
    *_, on_gpu = (story.occupy(node) for node in ("cpu1", "cpu2", "gpu1"))
    job = story.submit("solver", ANYWHERE, wait=30)
    story.end(on_gpu)
    assert story.node_of(job) == "gpu1"


@settings(max_examples=25)
@given(
    lookahead=st.sampled_from([0, 1, 6, 64]),
    patience_seconds=st.sampled_from([1, 20, 10**9]),
    poll_seconds=st.sampled_from([0.5, 4, 300]),
    explore=st.sampled_from([0, 1]),
    fairness_weight=st.sampled_from([0, 1e6]),
    max_slowdown=st.sampled_from([None, 1]),
    objective=st.sampled_from(["time", "energy", "energy_delay"]),
)
def test_with_any_settings_a_job_gets_the_device_that_frees_for_it(**values):
    story = solver_site(**values)
    *_, on_gpu = (story.occupy(node) for node in ("cpu1", "cpu2", "gpu1"))
    job = story.submit("solver", ANYWHERE, wait=12)
    story.end(on_gpu, wait=2 * values["poll_seconds"] + 2)
    assert story.node_of(job) == "gpu1"


def test_after_the_clock_steps_back_polls_are_still_taken():
    story = solver_site()
    story.allowed_faults.add("Fit got no answer")  # the step back ends every open question
    for instruction in story.service.scheduler.handle(events.Tick(), story.now + 3600):
        story.service.carry_out(instruction)
    story.wait(3)
    assert story.node_of(story.submit("solver", ANYWHERE)) == "gpu1"


def test_a_flood_of_cheap_runs_pushes_out_no_profile_and_no_imported_run():
    learner = Learner(keep_seconds=86400, most_runs=100)
    learner.add_run(0, Run("imported", "cpu", 1), Trust.VOUCHED)
    learner.add_run(0, Run("1/profiled", "cpu", 1, source=PROFILE, owner=1), Trust.PROFILED)
    for number in range(1000):
        learner.add_run(1, Run(f"2/cheap{number}", "cpu", 1, source=WALL), Trust.OBSERVED)
    knowledge = learner.refit(2)
    known = [knowledge.predictor.has_times(app, 1) for app in ("imported", "1/profiled", "2/cheap0", "2/cheap999")]
    assert (known, knowledge.runs) == ([True, True, False, True], 100)


def test_the_self_check_sees_jobs_that_run_twice_as_slow_as_predicted():
    story = Story(cpu("cpu1"))
    story.teach(("a", "cpu", 10), ("a", "cpu", 10, "b"))
    story.slowdowns["a", "b"] = 2
    story.occupy("cpu1", "b", cores=1)
    story.submit("a", seconds=10, wait=25)
    assert story.service.scheduler.knowledge.accuracy.error == pytest.approx(0.5, abs=0.03)
