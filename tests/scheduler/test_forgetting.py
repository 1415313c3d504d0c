"""`apps forget`: at once, for good, and nothing else."""

import pytest
from story_kit import USER, Story, cpu, gpu

from slurm_hetero.model.forgetting import remembered
from slurm_hetero.model.run import Run
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.scheduler.events import Answered, AppsForgotten
from slurm_hetero.scheduler.instructions import Fit, Fitted

ANYWHERE, SOLVER, OTHER = ("cpu", "gpu"), f"{USER}/solver", f"{USER}/other"


@pytest.fixture
def story():
    story = Story(cpu("cpu1", 16), gpu("gpu1", "a"), poll_seconds=2)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 10), ("other", "cpu", 50))
    return story


def run(story, seconds=10):
    return story.submit("solver", ANYWHERE, seconds=seconds, wait=seconds + 10)


def known(story):
    knowledge = story.service.scheduler.knowledge
    return knowledge.predictor.apps() | knowledge.experience.uses_by(USER).keys()


def test_it_is_gone_before_any_fit_and_after_one_and_after_a_restart(story):
    run(story)
    with story.slow(Fit):
        story.forget("solver")
        assert known(story) == {OTHER}
        decision = story.dry_run("solver")
        assert (decision.learned_from, decision.chosen.seconds) == ({}, None)
        assert story.service.scheduler.knowledge.experience.proven_devices(USER, SOLVER) == set()
    assert (known(story), story.knowledge.runs) == ({OTHER}, 5)
    story.restart_service()
    assert known(story) == {OTHER}
    run(story)
    assert story.dry_run("solver").learned_from == {"wall": 1}


def test_a_fit_from_before_does_not_bring_it_back(story):
    with story.slow(Fit):
        story.wait(11)
        story.service.handle(AppsForgotten({SOLVER: story.now}))  # the fitter has yet to hear
        story.knowledge = story.store.learner.refit(story.now) or story.knowledge
        story.service.handle(Answered(story.unanswered.pop(), Fitted(story.knowledge, 0.0)))
        assert SOLVER in story.knowledge.predictor.apps() and known(story) == {OTHER}


@pytest.mark.parametrize("restarts", [False, True])
def test_its_crashes_are_forgiven_though_slurm_still_shows_them(story, restarts):
    story.crashes_on.add(("solver", "gpu1"))
    assert [story.node_of(run(story)) for _ in range(4)] == ["gpu1"] * 3 + ["cpu1"]
    story.forget("solver")
    story.crashes_on.clear()
    story.wait(1)
    if restarts:
        story.restart_service(wait=10)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 10))
    assert story.node_of(run(story)) == "gpu1"


def test_a_job_that_began_before_teaches_nothing_not_even_as_a_neighbour(story):
    old = story.submit("solver", seconds=30, wait=5)
    story.forget("solver")
    story.submit("other", seconds=10, wait=60)
    assert story.store.summaries[int(old)].app == SOLVER, "`jobs` still names it"
    assert (known(story), story.knowledge.predictor.sharing_measures(SOLVER, "cpu")) == ({OTHER}, (0, 0))


def test_its_pressure_on_others_goes_too(story):
    def slowdown(beside):
        return story.service.scheduler.knowledge.predictor.slowdown(OTHER, "cpu", [Neighbour(beside)]).value

    story.teach(("other", "cpu", 200, "solver"))
    assert slowdown(SOLVER) == pytest.approx(4, rel=0.1)
    with story.slow(Fit):
        story.forget("solver")
        assert slowdown(SOLVER) == slowdown(None) < 3.5
    assert slowdown(SOLVER) == pytest.approx(slowdown("a stranger"), rel=0.01)


def test_another_apps_run_beside_it_stays_without_its_name():
    runs = [(1, Run("a", "cpu", 1)), (2, Run("b", "cpu", 1, ("a", "c"))), (3, Run("a", "cpu", 2, ("a",)))]
    assert list(remembered(runs, {"a": 2})) == [Run("b", "cpu", 1, ("c", "unknown")), runs[2][1]]
