import re
import time
from types import SimpleNamespace

import pytest
from builders import job
from story_kit import Story, cpu, gpu

from slurm_hetero.cli.explanation import print_explanation
from slurm_hetero.client import dry_run, explain
from slurm_hetero.client.explain import _explanation
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Blocker, Mark, State
from slurm_hetero.slurm import sbatch

LATER = int(time.time()) + 86400
BLOCKED = {"state": State.BLOCKED, "blocker": Blocker.DEPENDENCY}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (BLOCKED, "is not placed yet: it waits for a dependency."),
        (BLOCKED | {"blocker": Blocker.HOLD, "mark": Mark(to=frozenset({"n1", "n2"}))}, "is steered to n[1-2],"),
        (BLOCKED | {"eligible": LATER, "mark": Mark(gate=LATER, late_gate=True)}, "its begin time is kept"),
        (BLOCKED | {"blocker": None, "depends_on": (3,)}, "can never be met"),
        (BLOCKED | {"blocker": None}, "by a limit"),
        ({"eligible": LATER, "restarts": 1}, "waits for its begin time"),
        ({"state": State.STUCK, "mark": Mark(until=1, barred=frozenset({"n1"}))}, "7 waits for a node that is safe"),
        ({"state": State.STUCK, "reason": "ReqNodeNotAvail"}, "are down, drained or reserved"),
    ],
)
def test_a_blocked_job_is_explained_by_what_slurm_shows_now(fields, words):
    earlier = Decision(job="7", user=1000, time=0, outcome="left", why="an old reason")
    assert words in _explanation("7", job(**fields), earlier).summary


SOON = int(time.time()) + 600


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"start": SOON}, SOON),
        ({"start": SOON - 1200}, None),  # a plan that has passed
        ({"start": SOON + 365 * 86400}, None),  # behind a job with no limit
        ({"start": SOON, "mark": Mark(gate=SOON)}, None),
        (BLOCKED | {"start": SOON}, None),  # from before it was blocked
    ],
)
def test_a_waiting_job_has_slurms_reason_and_only_a_current_plan(fields, start):
    found = _explanation("7", job(reason="Priority", **fields), None)
    assert (found.reason, found.expected_start, "should start by" in found.summary) == ("Priority", start, bool(start))
    assert "Slurm's reason is Priority" in found.summary


def test_a_predicted_wait_is_shown_with_its_age(capsys):
    story = Story(cpu("cpu1", 1))
    story.occupy("cpu1", time_limit=60)
    name = story.submit()
    print_explanation(_explanation(name, None, story.decision(name).model_copy(update={"time": time.time() - 1200})))
    assert re.search(r"weighed 20 min ago:\nnode +device +wait then", capsys.readouterr().out)


@pytest.mark.parametrize("ahead", [0, 12])
def test_a_job_is_told_what_it_is_kept_off_and_why_even_far_back_in_the_queue(ahead):
    story = Story(gpu("old1", "old"), gpu("new1", "new"), lookahead=2)
    story.occupy("new1")
    first = story.submit("train", gpus=1)
    story.sweep("other", 1, 1, marked=False, gpus=1, on="new1")
    for _ in range(ahead):
        story.submit("other", gpus=1, on="new1", wait=0)
    name = story.submit("train", gpus=1, wait=15)
    story.fail(first, Failure.ARCHITECTURE, wait=0)
    story.occupy("old1", priority=9)
    story.wait(40)
    summary = _explanation(name, story.job(name), story.decision(name)).summary
    assert f"It is kept off old1: job {first} showed that this app" in summary and "not steered" not in summary


def test_an_array_that_slurm_has_forgotten_is_explained_by_a_task(monkeypatch):
    story = Story(cpu("cpu1"), gpu("gpu1", "a", 2))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    name = story.sweep("solver", 2, None, devices=("cpu", "gpu"), seconds=5, wait=60)
    stored = SimpleNamespace(tasks=sorted(story.store.summaries.values(), key=lambda task: task.id))
    service = SimpleNamespace(decision=story.decision, tasks=lambda *_: stored)
    monkeypatch.setattr(explain, "ServiceClient", lambda *_: service)
    monkeypatch.setattr(explain.Slurm, "job", lambda *_: None)
    assert f"Array {name} was placed task by task. Task {name}_0 was moved" in explain.explain_job(name, "").summary


@pytest.mark.parametrize(
    ("kept_off", "years", "words"),
    [(("it dies on n1",), 0, ""), ((), 14000, " Slurm would put it on n1, in the partition cpu.")],
)
def test_a_dry_run_repeats_no_barred_node_or_endless_wait_from_slurms_estimate(kept_off, years, words):
    decision = Decision(job="0", user=1000, time=0, outcome="left", why="", kept_off=kept_off)
    tested = sbatch.Tested({}, 1, "cpu", ("n1",), int(time.time()) + years * 365 * 86400)
    assert dry_run._left("", tested, decision).summary == words


@pytest.mark.parametrize(("user", "is_said"), [(1000, True), (1001, False)])
def test_another_users_job_is_not_said_to_have_had_no_decision(monkeypatch, user, is_said):
    monkeypatch.setattr("os.geteuid", lambda: user)
    assert ("without one" in _explanation("7", job(state=State.RUNNING, user=1000), None).summary) == is_said
