"""A random share of marked jobs is left to Slurm, whose node weights prefer the old GPU throughout."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from builders import job as any_job
from story_kit import USER, Replica, Story, cpu, gpu

from slurm_hetero.cli.job_notes import notes_on
from slurm_hetero.client.explain import _explanation
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.holdout import HELD_OUT, Draws, Holdout, Period, share_in_force
from slurm_hetero.model.job import Blocker, Mark
from slurm_hetero.model.own import JobQuery
from slurm_hetero.model.policy import Canary, NodePolicy, Policy
from slurm_hetero.service.api.own_jobs import job_list
from slurm_hetero.service.overview import Overview

either_group = pytest.mark.parametrize("held_out", [True, False])


def draws(key, share=0.5):
    return Draws(Holdout(key=key, periods=(Period(0, share),)), Canary())


def numbered(number, **fields):
    return replace(any_job(submitted=1, mark=Mark()), raw_id=number, **fields)


def site(*groups, count=1, **settings):
    """Its key is one that gives the first jobs these groups."""
    nodes = cpu("cpu1"), gpu("old1", "old", count), replace(gpu("new1", "new", count), weight=2)
    story = Story(*nodes, **{"holdout": 0.5} | settings)
    wanted = {numbered(number): group for number, group in enumerate(groups, 1)}.items()
    key = next(key for key in map(str, range(999)) if all(draws(key).hold_out(job) == group for job, group in wanted))
    story.store.holdout = story.store.holdout.model_copy(update={"key": key})
    story.teach(("solver", "cpu", 9000), ("solver", "gpu:old", 900), ("solver", "gpu:new", 60))
    story.wait(3)
    return story


def drawn(story, job):
    return story.store.summaries[story.job(job).raw_id].drawn


@either_group
def test_a_job_that_is_held_out_starts_at_once_where_slurm_puts_it(held_out):
    story = site(held_out)
    job = story.submit("solver", gpus=1)
    assert (story.node_of(job), story.decision(job).why == HELD_OUT) == ("old1" if held_out else "new1", held_out)
    story.end(job)
    assert (drawn(story, job).held_out, drawn(story, job).share) == (held_out, 0.5)


@either_group
def test_it_is_billed_for_what_it_got_and_is_still_like_the_others(held_out):
    story = site(held_out, not held_out)
    jobs = [story.submit(app, devices=("cpu", "gpu"), seconds=5, wait=9) for app in ("solver", "solver", "other")]
    own, twin, other = (drawn(story, each) for each in jobs)
    assert (own.billing_rate, twin.billing_rate) == ((1, 1e6 + 1) if held_out else (1e6 + 1, 1))
    assert own.likeness == twin.likeness != other.likeness


def test_it_keeps_its_owners_limits():
    story = site(True)
    job = story.submit("solver", gpus=1, devices=("gpu:new",), on="new1")  # the plugin writes a list as exclusions
    assert (story.node_of(job), story.slurm.allowed_nodes(job)) == ("new1", {"new1"})
    assert story.decision(job).why == HELD_OUT


@either_group
def test_it_has_no_learned_limits(held_out):
    story = site(False, False, held_out)
    story.fails_on["big", "gpu:old"] = Failure.ARCHITECTURE
    for _ in range(2):
        story.submit("big", gpus=1, on="old1", wait=70)
    assert story.node_of(story.submit("big", gpus=1)) == ("old1" if held_out else "new1")


@either_group
def test_it_is_not_rescued(held_out):
    story = site(held_out)
    job = story.submit("easy", gpus=1, retry=True, wait=12)
    story.fail(job, Failure.ARCHITECTURE, wait=40)
    assert (story.job(job).restarts, drawn(story, job).requeued) == (not held_out, not held_out)


@either_group
def test_an_array_is_drawn_as_one(held_out):
    story = site(held_out, count=2)
    array = story.sweep("solver", 8, 2, gpus=1, seconds=5, wait=60)
    tasks = story.store.summaries.values()
    assert {(each.drawn.held_out, each.drawn.submission) for each in tasks} == {(held_out, int(array))}
    assert (len(tasks), {each.node for each in tasks} == {"old1"}) == (8, held_out)


@either_group
def test_the_group_outlasts_a_new_share_a_new_leader_and_a_requeue(held_out):
    story = site(held_out)
    job = story.submit("solver", gpus=1, wait=20)
    story.store.policies = dict.fromkeys(story.slurm.nodes, NodePolicy(holdout=0))
    story.restart_service(wait=5)
    story.requeue(job)
    story.wait(160)
    assert story.node_of(job) == ("old1" if held_out else "new1")
    story.end(job)
    later = story.submit("solver", gpus=1, seconds=3, wait=9)
    assert (drawn(story, job).held_out, drawn(story, job).share, drawn(story, later)) == (held_out, 0.5, None)


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({"holdout": 0}, {}),
        ({"mode": "shadow"}, {}),
        ({"canary": {"accounts": ["staff"]}}, {}),
        ({}, {"marked": False}),
    ],
)
def test_a_job_that_could_not_have_been_in_both_groups_is_in_neither(settings, fields):
    story = site(True, **settings)
    assert drawn(story, story.submit("solver", gpus=1, seconds=3, wait=30, **fields)) is None


def test_a_job_from_before_the_holdout_is_in_neither_group():
    story = site(True, True, holdout=0)
    before = story.submit("solver", gpus=1)
    story.store.policies = dict.fromkeys(story.slurm.nodes, NodePolicy(holdout=0.5))
    story.wait(5)
    story.end(before)
    assert (drawn(story, before), drawn(story, story.submit(seconds=3, wait=9)).held_out) == (None, True)


@either_group
@pytest.mark.parametrize("fields", [{}, {"blocker": Blocker.HOLD}])
def test_explain_and_jobs_say_so(held_out, fields):
    story = site(held_out)
    job = story.submit("solver", gpus=1, **fields)

    def said():
        history = SimpleNamespace(summaries_of=lambda *_: [*story.store.summaries.values()])
        overview, live = Overview(story.service.scheduler.view, {}), SimpleNamespace(samples=lambda _: {})
        notes = notes_on(job_list(USER, JobQuery(), overview, history, live, story.now).jobs, story.now)
        return [
            HELD_OUT in each
            for each in (" ".join(notes), _explanation(job, story.job(job), story.decision(job)).summary)
        ]

    assert said() == [held_out] * 2
    if not fields:
        story.end(job)
        assert said() == [held_out] * 2


@either_group
def test_a_new_leader_that_reads_slurm_before_the_store_keeps_to_the_draw(held_out, monkeypatch):
    story = site(held_out)
    story.kill_service()
    job = story.submit("solver", gpus=1)
    with monkeypatch.context() as late:
        late.setattr(Replica, "read_policies", lambda _: None)
        story.restart_service(wait=0.5)
    story.service.read_policies()
    story.wait(0.3)
    assert story.decision(job).outcome == ("left" if held_out else "steered")


def test_explain_knows_of_one_that_started_before_any_pass_saw_it():
    story = site(True)
    story.kill_service()
    job = story.submit("solver", gpus=1, wait=45)
    story.restart_service()
    assert story.decision(job).why == HELD_OUT


def test_the_share_is_met_and_the_key_decides_which_jobs():
    jobs = [numbered(number) for number in range(1, 4001)]
    ours, theirs = ({job.raw_id for job in jobs if draws(key, 0.1).hold_out(job)} for key in ("a", "b"))
    assert abs(len(ours) - 400) < 3 * math.sqrt(360) and len(ours & theirs) < 60
    assert draws("a").of(numbered(1, batch=False)) is None


def test_the_share_is_that_of_most_nodes_that_are_on():
    on, tenth, half = Policy(mode="on"), NodePolicy(holdout=0.1), NodePolicy(holdout=0.5)
    assert Policy().holdout == share_in_force(on, [None, None, half]) == share_in_force(on, [None, half]) == 0
    assert share_in_force(on, [None, tenth, tenth]) == share_in_force(Policy(mode="on", holdout=0.1), [None]) == 0.1
    assert share_in_force(Policy(), [half, half, NodePolicy(mode="on", holdout=0.1)]) == 0.1
