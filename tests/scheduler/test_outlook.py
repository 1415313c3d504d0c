"""What `jobs` and the metrics say of a running job, and the one notice of each trouble."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from progress_kit import Agents
from story_kit import USER, Story, cpu, gpu

from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.outlook import NoticeSettings, Trouble
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.run import WALL, Run
from slurm_hetero.model.sample import EARLIEST_END, IDLE_GPUS, LATEST_END, STRAY_GPUS
from slurm_hetero.scheduler import events, outlook
from slurm_hetero.scheduler.instructions import RequeueJob, SendNotice, UpdateJob
from slurm_hetero.service.api.own_outlook import outlook_fields
from slurm_hetero.service.gauges import trouble_gauges
from slurm_hetero.service.notice_text import words_of
from slurm_hetero.service.overview import Overview

LIMIT = 600
LATE, STALLED, IDLE = Trouble


def watched(*nodes, notices=None, **settings):
    story = Story(*nodes or [cpu("cpu1", 4)], poll_seconds=5, **settings)
    story.validates_every = 20
    if notices:
        story.settings = story.settings.model_copy(update={"notices": NoticeSettings(**notices)})
        story.restart_service()
    return story, Agents(story)


def overview(story):
    return Overview(story.service.scheduler.view, {})


def row(story, job):
    return SimpleNamespace(**outlook_fields(story.job(job), overview(story), story.now))


def gauges(story):
    families = trouble_gauges(overview(story))
    return {next(iter(each.labels.values())): each.value for family in families for each in family.samples}


def sent(story):
    return [(each.job.id, trouble, channel) for (*_, trouble, channel), each in story.store.notices.items()]


def only_notice(story):
    (notice,) = story.store.notices.values()
    return notice, words_of(notice, "name")


def at_a_pace(seconds):
    return lambda ran: ran / seconds


@pytest.mark.parametrize(("needs", "misses"), [(2 * LIMIT, True), (LIMIT, None), (LIMIT / 2, False)])
def test_a_printed_total_gives_the_share_done_the_end_and_whether_the_limit_will_do(needs, misses):
    story, agents = watched()
    job = agents.follow(story.submit(time_limit=LIMIT), at_a_pace(needs))
    story.wait(LIMIT / 5 - 5)
    shown, start = row(story, job), story.job(job).start
    assert shown.done == pytest.approx(115 / needs, abs=0.03)
    assert shown.earliest_end < shown.expected_end == pytest.approx(start + needs, abs=2)
    assert start + needs < shown.latest_end < start + 1.2 * needs
    assert (shown.misses_limit, shown.stalled, shown.end_basis) == (misses, False, "progress")
    assert (shown.limit_end, shown.gpu_idle) == (start + LIMIT, None)
    assert sent(story) == [(job, LATE, "mail")] * bool(misses)
    assert gauges(story) == {LATE: bool(misses), STALLED: 0}


def test_a_notice_goes_once_says_what_to_ask_for_and_leaves_the_job_alone():
    story, agents = watched()
    job = agents.follow(story.submit(time_limit=LIMIT), at_a_pace(2 * LIMIT))
    story.told.clear()
    story.wait(300)
    assert (len(story.all_told(SendNotice)), story.all_told((UpdateJob, RequeueJob))) == (1, [])
    _, (subject, body) = only_notice(story)
    assert subject == f"Slurm job {job} will miss its time limit of 10 min: it needs about 20 min"
    assert "--time=0:30:00" in body and "TimeLimit=0:30:00" in body  # as diagnose will say once it has timed out


@pytest.mark.parametrize(("slow_seconds", "slowdown", "seems_late"), [(25, 10, True), (60, 2, False)])
def test_slow_first_minutes_bring_no_notice(slow_seconds, slowdown, seems_late):
    story, agents = watched()
    lost = 1 - 1 / slowdown
    job = agents.follow(story.submit(time_limit=LIMIT), lambda ran: (ran - lost * min(ran, slow_seconds)) / 380)
    story.wait(22)
    assert row(story, job).misses_limit is (seems_late or None)
    story.wait(250)
    assert (row(story, job).misses_limit, sent(story)) == (False, [])


@pytest.mark.parametrize(
    ("fields", "overtime", "misses"),
    [
        ({"time_limit": LIMIT}, 3 * LIMIT, False),
        ({}, 0, False),
        ({"time_limit": LIMIT, "mark": Mark(options=("signal",))}, 0, True),
    ],
)
def test_no_notice_goes_for_a_limit_that_will_not_end_the_job_or_that_it_means_to_reach(fields, overtime, misses):
    story, agents = watched(partitions={"cpu": {"overtime": overtime}})
    job = agents.follow(story.submit(**fields), at_a_pace(2 * LIMIT))
    story.wait(150)
    assert (row(story, job).misses_limit, sent(story)) == (misses, [])


def test_the_time_for_which_a_job_was_suspended_counts_against_neither_its_pace_nor_its_limit():
    job = Job(1, "1", USER, State.RUNNING, ("cpu",), Resources(1), time_limit=1000, start=5000, end=6000)
    readings = {EARLIEST_END: 7700, LATEST_END: 7700}  # a third is done after 900 s

    def misses(job):
        return outlook.end_by_progress(job, readings, 5900).misses(outlook.limit_end(job, {}))

    assert (misses(job), misses(replace(job, end=6600))) == (True, None)


def test_a_job_that_goes_on_long_after_its_last_step_has_no_end_and_has_not_stalled():
    story, agents = watched()
    job = agents.follow(story.submit(time_limit=LIMIT), lambda ran: min(0.99, ran / 100))
    story.wait(250)
    shown = row(story, job)
    assert (shown.done, shown.expected_end, shown.misses_limit, shown.stalled) == (0.99, None, None, None)


def with_history(seconds, app=f"{USER}/solver"):
    story, agents = watched()
    story.store.import_runs([Run(app, "cpu", seconds * share, source=WALL) for share in (0.9, 1, 1.1) * 4])
    story.service.handle(events.EvidenceAdded())
    story.wait(1)
    return story, agents


@pytest.mark.parametrize(("seconds", "misses"), [(5 * LIMIT, True), (LIMIT, None), (LIMIT / 3, False)])
def test_without_a_total_the_apps_history_gives_a_guess(seconds, misses):
    story, _ = with_history(seconds)
    job, other = (story.submit(app, time_limit=LIMIT) for app in ("solver", "unknown"))
    story.wait(90)
    shown = row(story, job)
    assert (shown.end_basis, shown.misses_limit, shown.stalled) == ("history", misses, None)
    assert shown.expected_end - story.job(job).start == pytest.approx(seconds, rel=0.2)
    assert shown.done == pytest.approx(94 / seconds, rel=0.2)
    assert {name for name, value in vars(row(story, other)).items() if value is not None} == {"limit_end"}
    assert sent(story) == [(job, LATE, "mail")] * bool(misses)
    assert not misses or "may miss" in only_notice(story)[1].subject


def test_a_jobs_own_total_overrules_its_history_and_one_that_outlasts_its_history_has_no_end():
    story, agents = with_history(5 * LIMIT)
    job = agents.follow(story.submit("solver", time_limit=LIMIT), at_a_pace(LIMIT / 2))
    story.wait(150)
    assert (row(story, job).misses_limit, sent(story)) == (False, [])
    story, _ = with_history(20)
    job = story.submit("solver", time_limit=LIMIT, wait=100)
    assert (row(story, job).expected_end, row(story, job).done, row(story, job).misses_limit) == (None, None, None)


@pytest.mark.parametrize("has_total", [True, False])
def test_a_job_whose_progress_stops_has_stalled_until_it_goes_on(has_total):
    story, agents = watched()
    job = agents.follow(story.submit(time_limit=LIMIT), lambda ran: (min(ran, 40) + max(0, ran - 170)) / 300, has_total)
    story.wait(60)
    assert row(story, job).stalled is False
    story.wait(30)
    assert (row(story, job).stalled, row(story, job).expected_end, sent(story)) == (True, None, [])
    story.wait(60)
    assert (sent(story), gauges(story)[STALLED]) == ([(job, STALLED, "mail")], 1)
    assert "has shown no progress for 9" in only_notice(story)[1].subject
    story.wait(30)
    assert row(story, job).stalled is False


def test_a_pause_like_its_earlier_ones_is_no_stall():
    story, agents = watched()
    job = agents.follow(story.submit(time_limit=LIMIT), lambda ran: min(ran // 60, 4) / 8)
    story.wait(400)
    assert (row(story, job).stalled, sent(story)) == (False, [])
    story.wait(40)
    assert row(story, job).stalled


def test_a_new_leader_sees_at_once_that_a_job_has_stalled_and_a_silent_agent_leaves_it_unknown():
    story, agents = watched()
    job = agents.follow(story.submit(), lambda ran: min(ran, 30) / 300)
    story.wait(90)
    story.restart_service(wait=12)
    assert row(story, job).stalled is True
    agents.is_alive = False
    story.wait(12)
    assert (row(story, job).stalled, row(story, job).done, gauges(story)) == (None, None, {})


def using(gpus, idle=0):
    return lambda ran: {"gpus": gpus, IDLE_GPUS: idle} if gpus else {}


@pytest.mark.parametrize(
    ("readings", "node", "idle"),
    [
        (using(2), {STRAY_GPUS: 0}, 0),
        (using(0), {STRAY_GPUS: 0}, 2),
        (using(1), {STRAY_GPUS: 0}, 1),
        (using(2, idle=2), {STRAY_GPUS: 0}, 2),
        (lambda ran: using(2, idle=2 * (ran % 60 > 10))(ran), {STRAY_GPUS: 0}, None),  # in bursts
        (using(0), {STRAY_GPUS: 2}, None),  # it may work through a daemon
        (using(0), {}, None),  # the GPUs are not read
        (lambda ran: {"gpus": 2}, {STRAY_GPUS: 0}, None),  # nor is their activity
    ],
)
def test_gpus_that_a_job_holds_and_does_not_use_are_idle(readings, node, idle):
    story, agents = watched(gpu("gpu1", "a100", 2))
    agents.on_nodes["gpu1"] = node
    job = agents.follow(story.submit(gpus=2, time_limit=LIMIT), readings=readings)
    story.wait(100)
    assert (bool(row(story, job).gpu_idle), sent(story)) == (False, [])
    story.wait(50)
    assert row(story, job).gpu_idle is (None if idle is None else bool(idle))
    assert (sent(story), gauges(story).get("gpu1", 0)) == ([(job, IDLE, "mail")] * bool(idle), idle or 0)
    assert not idle or f"has left {idle} of its 2 GPUs idle for 2 min" in only_notice(story)[1].subject


def test_a_wide_job_is_told_only_of_a_node_on_which_it_uses_no_gpu():
    job = Job(1, "1", USER, State.RUNNING, ("gpu",), Resources(1, gres=(Gres("gpu", None, 2),)), node_count=2)
    assert [outlook.idle_gpus(job, using(count)(0), {STRAY_GPUS: 0}) for count in (0, 1, 2)] == [2, None, 0]


@pytest.mark.parametrize(
    ("mode", "notices", "marked", "channels"),
    [
        ("on", {}, False, []),
        ("shadow", {}, True, []),
        ("on", {"mail": "none"}, True, []),
        ("on", {"mail": "all"}, False, ["mail"]),
        ("shadow", {"command": ["tell"]}, False, ["command"]),
        ("on", {"command": ["tell"]}, True, ["command", "mail"]),
    ],
)
def test_the_site_says_who_is_told_and_how(mode, notices, marked, channels):
    story, agents = watched(mode=mode, notices=notices)
    job = agents.follow(story.submit(marked=marked, time_limit=LIMIT), at_a_pace(2 * LIMIT))
    story.wait(120)
    assert (row(story, job).misses_limit, [channel for *_, channel in sent(story)]) == (True, channels)


def test_an_array_gets_one_notice():
    story, agents = watched()
    array = story.sweep("app", 3, None, time_limit=LIMIT, wait=15)
    tasks = [agents.follow(f"{array}_{index}", at_a_pace(2 * LIMIT)) for index in range(3)]
    story.wait(120)
    assert ([row(story, each).misses_limit for each in tasks], len(story.all_told(SendNotice))) == ([True] * 3, 1)


def test_no_notice_goes_while_the_switch_is_off_and_one_that_gets_no_answer_is_asked_for_again():
    story, agents = watched()
    job = agents.follow(story.submit(time_limit=LIMIT), at_a_pace(2 * LIMIT))
    story.switch(off=True)
    story.wait(120)
    assert story.all_told(SendNotice) == []
    story.switch(off=False)
    story.hanging, story.allowed_faults = SendNotice, {"SendNotice got no answer"}
    story.wait(20)
    assert story.decision(story.submit(wait=6))
    story.hanging = ()
    story.wait(220)
    assert (len(story.all_told(SendNotice)), sent(story)) == (2, [(job, LATE, "mail")])
