"""What `jobs` says that placement saved."""

import pytest
from story_kit import USER, Story, cpu, gpu

from slurm_hetero.model.run import Run, Sharing
from slurm_hetero.predict.saving import saved_seconds


def summary(story, *arguments, **fields):
    return story.store.summaries[int(story.submit(*arguments, **fields, wait=fields["seconds"] + 20))]


def test_a_move_saves_the_time_that_a_cpu_would_have_added():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"))
    story.teach(("solver", "cpu", 90), ("solver", "gpu:a", 30))
    assert summary(story, "solver", ("cpu", "gpu"), seconds=20).saved_seconds == pytest.approx(40, rel=0.05)


def test_a_quiet_node_saves_against_the_mean_of_the_nodes_with_room():
    story = Story(cpu("cpu1"), cpu("cpu2"), keep_whole_nodes=False)
    story.teach(("solver", "cpu", 20), ("solver", "cpu", 60, "hog"))
    story.occupy("cpu1", "hog", cores=1)
    assert summary(story, "solver", seconds=20).saved_seconds == pytest.approx(20, rel=0.1)


def test_nothing_is_claimed_for_a_trial_or_for_an_unmarked_job():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"))
    first, trial = (summary(story, "solver", ("cpu", "gpu"), seconds=20) for _ in range(2))
    assert (first.saved_seconds, trial.device, trial.saved_seconds) == (0, "gpu:a", None)
    assert summary(story, "solver", marked=False, seconds=20).saved_seconds is None


def test_no_saving_rests_on_times_that_are_all_over_the_place():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"))
    times = {"cpu": (5, 400), "gpu:a": (1, 60)}
    story.store.import_runs([Run(f"{USER}/solver", device, each) for device, own in times.items() for each in own])
    story.teach(("other", "cpu", 90))
    job = summary(story, "solver", ("cpu", "gpu"), seconds=12)
    assert (job.device, job.saved_seconds) == ("gpu:a", None)


def test_nor_on_a_slowdown_that_has_never_been_measured():
    story = Story(cpu("cpu1"), cpu("cpu2"), keep_whole_nodes=False)
    story.teach(("other", "cpu", 20), ("other", "cpu", 60, "other"))
    story.occupy("cpu1", "hog", cores=1)
    job = summary(story, "solver", seconds=20)
    assert (story.decision(str(job.job)).runners_up[0].slowdown > 1.05, job.saved_seconds) == (True, None)


def test_a_trial_of_a_slower_device_is_a_loss():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"))
    story.teach(("solver", "cpu", 20))
    story.speeds["solver", "gpu:a"] = 1 / 3
    jobs = [story.store.summaries[int(story.submit("solver", ("cpu", "gpu"), seconds=20, wait=90))] for _ in range(6)]
    # At the first, one job is all that says how much the app's jobs vary.
    assert [job.saved_seconds for job in jobs if job.device == "gpu:a"] == [None, pytest.approx(-40, rel=0.05)]


def test_so_is_a_neighbour_that_proves_worse_than_the_one_that_was_avoided():
    story = Story(cpu("cpu1"), cpu("cpu2"), keep_whole_nodes=False)
    story.teach(("solver", "cpu", 20), ("solver", "cpu", 30, "hog"), ("solver", "cpu", 20, "mild"))
    story.occupy("cpu1", "hog", cores=1)
    story.occupy("cpu2", "mild", cores=1)
    story.slowdowns["solver", "mild"] = 4
    predictor = story.knowledge.predictor
    job = story.store.summaries[int(story.submit("solver", seconds=20, wait=120))]
    assert (job.node, job.seconds, job.saved_seconds) == ("cpu2", pytest.approx(80), None)  # its input may be larger
    measured = job.model_copy(update={"sharing": Sharing(beside=1, known=1, lost=0.75)})
    assert saved_seconds(measured, story.decision(job.id), predictor) == pytest.approx((30 + 80) / 2 - 80, rel=0.1)


@pytest.mark.parametrize("is_known", [True, False])
def test_shadow_mode_claims_only_what_the_evidence_bears(is_known):
    story = Story(cpu("cpu1"), cpu("cpu2"), keep_whole_nodes=False, mode="shadow")
    story.teach(("solver", "cpu", 20), ("solver", "cpu", 80, "solver"))
    story.occupy("cpu1", "solver" if is_known else "stranger", cores=1)
    job = summary(story, "solver" if is_known else "new", seconds=30)
    assert story.decision(str(job.job)).chosen.node == "cpu2"
    assert job.saving > 0.5 if is_known else job.saving is None
