"""What loses a job is learned, and then holds as a limit. Slurm's node weights prefer the old model throughout."""

from dataclasses import replace

import pytest
from builders import finished
from story_kit import UNDO_TIMER_SECONDS, USER, Story, cpu, gpu

from slurm_hetero.cli.app_tables import print_app
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Blocker, State
from slurm_hetero.model.node import Reservation
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.sight import Sight
from slurm_hetero.place import limits
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.losses import Loss
from slurm_hetero.place.request import Request
from slurm_hetero.predict.attempts import attempt_of
from slurm_hetero.predict.bars import bars_on
from slurm_hetero.scheduler.instructions import Fit
from slurm_hetero.service.api.own_apps import app_list
from slurm_hetero.service.overview import Overview

MEMORY, ARCHITECTURE = Failure.GPU_MEMORY, Failure.ARCHITECTURE
SIZES = {"tiny1": 8_000, "old1": 16_000, "new1": 80_000}


def site(count=1, models=("old", "new"), sizes=SIZES, **policy):
    nodes = (replace(gpu(f"{model}1", model, count), weight=weight) for weight, model in enumerate(models, 1))
    return Story(*nodes, gpu_mib=sizes, **{"patience_seconds": 20} | policy)


def run(story, app="train", **fields):
    """One job, to its end. Returns its node."""
    job = story.submit(app, **{"gpus": 1, "seconds": 30} | fields)
    while not story.job(job).finished:
        story.wait(5)
    story.wait(3)
    return story.node_of(job)


def burnt(failure=MEMORY, **settings):
    """A site at which the app has just lost a job on the old model."""
    story = site(**settings)
    story.fails_on["train", "gpu:old"] = failure
    assert run(story) == "old1"
    return story


def allowed(story, job):
    return set(story.slurm.allowed_nodes(job))


@pytest.mark.parametrize("failure", [MEMORY, ARCHITECTURE])
def test_one_failure_bars_the_device_for_a_new_leader_too(failure):
    story = burnt(failure, sizes={})
    assert [run(story), run(story), run(story)] == ["new1"] * 3
    story.restart_service(wait=10)
    job = story.submit("train", gpus=1)
    assert story.node_of(job) == "new1"
    assert any(reason.startswith("job 1 ") for reason in story.reasons(job))
    assert run(story, "other") == "old1"


@pytest.mark.parametrize(("sight", "devices"), [(Sight(nodes=True), ["gpu:old", "gpu:tiny"]), (Sight(), ["gpu:old"])])
def test_apps_shows_each_bar_with_its_reason(sight, devices, capsys):
    story = burnt(models=("old", "tiny", "new"))
    run(story)
    scheduler = story.service.scheduler
    (app,) = app_list(USER, [f"{USER}/train"], scheduler.knowledge, sight, Overview(scheduler.view, {})).apps
    assert {each.device: each.barred_for for each in app.devices} == dict.fromkeys(devices, MEMORY) | {"gpu:new": None}
    print_app(app)
    assert "Your jobs keep off gpu:old: job 1 of this app ran out of GPU memory on gpu:old." in capsys.readouterr().out


def test_running_out_of_memory_on_a_shared_gpu_may_be_a_neighbours_doing():
    lost = finished("a", "gpu:a").model_copy(update={"succeeded": False, "failure": MEMORY})
    attempts = (attempt_of(lost.model_copy(update={"shared_its_gpu": each})) for each in (False, True))
    assert [any(bars_on({"gpu:a": 60}, [each], {}, {}, lambda *_: None, 10)) for each in attempts] == [True, False]


def test_each_cpu_model_is_barred_by_itself():
    story = Story(cpu("old1", model="ivy"), replace(cpu("new1", model="rome"), weight=2))
    story.fails_on["train", "cpu:ivy"] = ARCHITECTURE
    assert [run(story, gpus=0) for _ in range(3)] == ["old1", "new1", "new1"]


def test_another_users_failure_bars_nothing():
    assert run(burnt(), user=USER + 1) == "old1"


@pytest.mark.parametrize(("failure", "node"), [(MEMORY, "new1"), (ARCHITECTURE, "tiny1")])
def test_a_lack_of_memory_bars_all_with_less(failure, node):
    assert run(burnt(failure, models=("old", "tiny", "new"))) == node


def test_a_crash_behind_an_echo_bars_as_well():
    story = site()
    story.fail(story.submit("train", gpus=1), MEMORY, hidden=True)
    assert story.job("1").state is State.SUCCEEDED
    assert run(story) == "new1"


def test_a_bar_holds_past_patience_while_later_jobs_pass_and_the_timer_runs():
    story = burnt()
    holder, job = story.occupy("new1"), story.submit("train", gpus=1)
    passing = story.submit("other", gpus=1, seconds=5, time_limit=60, wait=200)
    assert (story.node_of(passing), story.node_of(job), allowed(story, job)) == ("old1", None, {"new1"})
    story.end(holder)
    assert story.node_of(job) == "new1"


@pytest.mark.parametrize("how", ["dead", "switched off", "released"])
def test_a_bar_is_undone_with_the_service_gone_and_the_owners_exclusions_are_not(how):
    story = burnt(models=("old", "tiny", "new"))
    story.occupy("new1"), story.occupy("old1")
    job = story.submit("train", gpus=1, excluded=frozenset(["tiny1"]), wait=60)
    assert allowed(story, job) == {"new1"}
    story.switch(off=True) if how == "switched off" else story.kill_service()
    story.release_all() if how == "released" else story.wait(UNDO_TIMER_SECONDS)
    assert allowed(story, job) == {"old1", "new1"}


@pytest.mark.parametrize("waits_as", ["jobs", "array", "held"])
def test_a_failure_reaches_all_that_already_wait(waits_as):
    story = site(count=3)
    story.occupy("new1")
    first = [story.submit("train", gpus=1) for _ in range(3)]
    if waits_as == "array":
        waiting = [story.sweep("train", 200, None, gpus=1)]
    else:
        held = {"blocker": Blocker.HOLD} if waits_as == "held" else {}
        waiting = [story.submit("train", gpus=1, wait=0, **held) for _ in range(80)]
    story.wait(15)
    story.fails_on["train", "gpu:old"] = MEMORY
    story.fail(first[0], MEMORY, wait=150)
    assert all(allowed(story, job) == {"new1"} for job in waiting[-70:])
    assert sum(job.batch_node == "old1" for job in story.slurm.jobs()) <= len(first) + 1


def test_a_running_jobs_gpu_memory_keeps_the_next_off_too_small_a_gpu_even_while_it_waits():
    story = site()
    story.submit("train", gpus=1, on="new1", gpu_mib=30_000, wait=40)
    job = story.submit("train", gpus=1, wait=60)
    assert (story.node_of(job), allowed(story, job)) == (None, {"new1"})
    assert any("more memory than gpu:old has" in reason for reason in story.reasons(job))


@pytest.mark.parametrize(("there", "node"), [(14_400, "old1"), (9_000, "new1")])
def test_an_app_that_takes_most_of_any_gpu_does_not_need_it(there, node):
    story = site()
    run(story, gpu_mib=there)
    run(story, on="new1", gpu_mib=72_000), run(story, on="new1", gpu_mib=72_000)
    assert run(story) == node


def test_a_bar_for_memory_heals_once_two_later_jobs_would_have_fitted():
    story = burnt()
    del story.fails_on["train", "gpu:old"]
    assert run(story, gpu_mib=4_000) == "new1"
    second, third = story.submit("train", gpus=1, gpu_mib=4_000), story.submit("train", gpus=1, wait=60)
    assert (story.node_of(second), story.node_of(third)) == ("new1", None)
    story.wait(600)
    assert story.node_of(third) == "old1"


@pytest.mark.parametrize("how", ["forgotten", "works there"])
def test_a_bar_for_architecture_heals_when_the_app_changes(how):
    story = burnt(ARCHITECTURE)
    story.fails_on.clear()
    story.occupy("new1")
    job = story.submit("train", gpus=1, wait=5)
    assert story.node_of(job) is None
    story.forget("train") if how == "forgotten" else run(story, on="old1", marked=False, time_limit=60)
    story.wait(5)
    assert story.node_of(job) == "old1"


def test_a_limit_yields_when_no_device_is_left_and_says_so():
    story = burnt()
    story.slurm.drain("new1")
    story.wait(25)
    assert story.node_of(job := story.submit("train", gpus=1)) == "old1"
    assert "No other device is left, though job 1" in story.decision(job).why
    story = burnt(ARCHITECTURE)
    story.fails_on["train", "gpu:new"] = ARCHITECTURE
    assert run(story) == "new1"
    assert "No other device is left, though job" in story.decision(story.submit("train", gpus=1)).why


def test_a_waiting_jobs_limit_yields_once_its_last_node_has_been_drained_for_the_patience():
    story = burnt()
    story.occupy("new1")
    job = story.submit("train", gpus=1, wait=60)
    story.slurm.drain("new1")
    story.wait(15)
    assert story.node_of(job) is None
    story.wait(15)
    assert story.node_of(job) == "old1"


def test_its_limit_yields_though_another_node_leaves_just_as_its_own_is_given_up():
    story = burnt(models=("old", "new", "tiny"))
    story.slurm.drain("new1")
    job = story.submit("train", gpus=1, wait=20)
    story.slurm.drain("tiny1")
    story.wait(10)
    assert story.node_of(job) == "old1"


def test_a_job_that_starts_the_moment_that_its_limit_yields_is_told_why():
    story = burnt()
    story.slurm.drain("new1")
    job = story.submit("train", gpus=1, wait=10)
    assert story.decision(job).kept_off
    story.wait(25)
    assert story.node_of(job) == "old1"
    assert "No other device is left, though job 1" in story.decision(job).why and not story.decision(job).kept_off


def test_a_dry_run_names_the_bars_that_the_job_would_get():
    asks = {"partitions": ("gpu",), "request": Resources(1, gres=(Gres("gpu", None, 1),))}
    story = burnt()
    assert [bool(story.dry_run(app, **asks).kept_off) for app in ("train", "other")] == [True, False]


def test_a_short_outage_of_the_good_model_loses_no_job():
    story = burnt(patience_seconds=1800)
    story.slurm.drain("new1")
    job = story.submit("train", gpus=1, wait=600)
    assert (story.node_of(job), story.job(job).mark.barred) == (None, {"old1"})
    story.slurm.resume("new1")
    story.wait(10)
    assert story.node_of(job) == "new1"


@pytest.mark.parametrize(("days", "waited_days", "kept"), [(2, 0, True), (30, 0, False), (2, 8, False)])
def test_a_job_waits_out_a_reservation_of_the_good_model_for_up_to_a_week(days, waited_days, kept):
    story = burnt()
    story.occupy("new1"), story.occupy("old1")
    job, view = story.submit("train", gpus=1, time_limit=3600, wait=5), story.service.scheduler.view
    now = view.cluster.now
    reservation = Reservation(frozenset(["new1"]), int(now + 60), int(now + days * 86400))
    view.take_poll(replace(view.jobs.poll, reservations=(reservation,)))
    view.start_pass()
    request = Request(replace(story.job(job), eligible=int(now - waited_days * 86400)), f"{USER}/train")
    assert bool(limits.limits_on(request, view.cluster, filter_nodes(request, view.cluster)).barred) is kept


def test_an_owner_who_excludes_the_good_model_gets_the_other():
    story = burnt()
    story.occupy("new1")
    job = story.submit("train", gpus=1, wait=60)
    story.slurm.edit(job, excluded=frozenset(["new1"]))
    story.wait(5)
    assert story.node_of(job) == "old1"


@pytest.mark.parametrize("wait", [3, 60])
def test_an_edit_of_its_size_never_lets_a_job_onto_a_barred_device(wait):
    story = burnt(count=2)
    story.occupy("new1")
    job = story.submit("train", gpus=1, wait=wait)
    story.slurm.edit(job, cores=2)
    story.wait(60)
    assert (story.node_of(job), allowed(story, job), story.job(job).excluded) == (None, {"new1"}, frozenset())


def test_a_waiting_job_keeps_its_limits_while_a_new_service_reads_its_history():
    story = burnt()
    story.wait(400)  # Slurm forgets the lost job
    story.occupy("new1")
    job = story.submit("train", gpus=1)
    with story.slow(Fit):
        story.restart_service(wait=10)
        assert story.node_of(job) is None
    story.wait(60)
    assert (story.node_of(job), allowed(story, job)) == (None, {"new1"})


def test_a_job_keeps_its_limits_while_slurm_shows_its_nodes_as_unavailable_for_anothers_sake():
    story = burnt()
    story.occupy("new1")
    job = story.submit("train", gpus=1, wait=60)
    shown = story.slurm.jobs
    story.slurm.jobs = lambda: [replace(each, state=State.STUCK) if each.id == job else each for each in shown()]
    story.wait(10)
    assert (story.node_of(job), allowed(story, job)) == (None, {"new1"})


def test_an_owners_new_constraint_costs_the_job_its_limit_only_until_the_next_poll():
    story = burnt()
    story.occupy("new1"), story.occupy("old1")
    job = story.submit("train", gpus=1, wait=60)
    story.slurm.edit(job, features=(frozenset(),))
    assert allowed(story, job) == {"old1", "new1"}
    story.wait(3)
    assert (allowed(story, job), story.job(job).excluded) == ({"new1"}, frozenset())


def test_a_bug_bars_nothing_and_an_app_that_has_never_worked_tries_its_other_devices():
    story = site()
    story.crashes_on = {("train", "old1"), ("train", "new1")}
    assert [run(story) for _ in range(7)] == ["old1"] * 2 + ["new1"] * 2 + ["old1"] * 2 + ["new1"]
    story.crashes_on.clear()
    assert run(story) == "new1"
    assert {story.node_of(story.submit("train", gpus=1)) for _ in range(2)} == {"old1", "new1"}


def test_an_app_that_only_ever_crashes_on_the_cpu_is_moved_to_a_device_on_its_list():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"))
    story.crashes_on = {("train", "cpu1")}
    assert [run(story, gpus=0, devices=("cpu", "gpu")) for _ in range(3)] == ["cpu1", "cpu1", "gpu1"]


def slow_on_old(**settings):
    story = site(**settings)
    story.enforces_limits, story.speeds["train", "gpu:new"] = True, 10
    return story


def test_a_timeout_bars_its_device_for_that_limit_and_not_for_a_longer_one():
    story = slow_on_old()
    assert [run(story, seconds=300, time_limit=60) for _ in range(4)] == ["old1"] + ["new1"] * 3
    story.occupy("new1")
    short, long = (story.submit("train", gpus=1, time_limit=limit, wait=40) for limit in (60, 86400))
    story.wait(40)
    assert (story.node_of(short), story.node_of(long)) == (None, "old1")


def test_an_app_that_runs_into_its_limit_everywhere_keeps_every_device():
    story = slow_on_old()
    assert [run(story, seconds=1e6, time_limit=60) for _ in range(2)] == ["old1", "new1"]
    assert {story.node_of(story.submit("train", gpus=1, time_limit=60)) for _ in range(2)} == {"old1", "new1"}


@pytest.mark.parametrize(("limit", "node"), [(600, None), (60_000, "old1")])
def test_a_device_on_which_its_last_jobs_would_have_timed_out_is_barred_before_any_has(limit, node):
    story = slow_on_old()
    story.teach(("other", "gpu:old", 100), ("other", "gpu:new", 10), ("third", "gpu:old", 90), ("third", "gpu:new", 9))
    assert [run(story, seconds=2000, time_limit=600, on="new1") for _ in range(2)] == ["new1"] * 2
    story.occupy("new1")
    assert story.node_of(story.submit("train", gpus=1, time_limit=limit, wait=90)) == node


@pytest.mark.parametrize(("others", "barred"), [(0, set()), (10, {"old1"})])
def test_a_new_app_is_barred_only_once_the_sites_apps_have_shown_that_they_need_their_limits(others, barred):
    story = Story(gpu("old1", "old"), gpu("new1", "new", 10), poll_seconds=20)
    story.teach(*((app, device, seconds) for app in "ab" for device, seconds in (("gpu:old", 100), ("gpu:new", 10))))
    for number in range(others):
        story.submit(f"app{number}", gpus=1, on="new1", seconds=300, time_limit=600, wait=0)
    story.wait(4000)
    job = story.submit("train", gpus=1, time_limit=600, blocker=Blocker.HOLD, wait=60)
    assert story.job(job).mark.barred == barred


@pytest.mark.parametrize(
    ("chance", "slowness", "wait", "is_barred"),
    [
        *((0.09, 2, 0, False), (0.11, 2, 0, True), (0.05, 5, 0, True), (0.015, 20, 0, False)),
        *((0.19, 2, 7200, False), (0.19, 5, 7200, True), (0.49, 20, 90_000, False), (0.51, 2, 90_000, True)),
    ],
)
def test_the_risk_that_is_taken_is_as_the_manual_says(chance, slowness, wait, is_barred):
    loss = limits._with_risk_barred(Loss(overrun=chance, slowness=slowness), "gpu:old", wait, 86400)
    assert bool(loss.bar) is is_barred


@pytest.mark.parametrize(("cores", "node"), [(1, "fast1"), (8, "slow1")])
def test_a_wide_job_leaves_a_busy_fast_model_to_narrow_ones(cores, node):
    story = Story(cpu("fast1", 32, "fast"), replace(cpu("slow1", 32, "slow"), weight=2))
    story.teach(*((app, device, seconds) for app in "ab" for device, seconds in (("cpu:fast", 100), ("cpu:slow", 180))))
    for _ in range(24):
        story.submit("b", on="fast1", marked=False, wait=0)
    story.wait(5)
    assert story.steered_to(story.submit("a", cores=cores)) == node


@pytest.mark.parametrize(("waiting", "node"), [(0, "new1"), (6, "old1")])
def test_a_job_with_a_choice_leaves_a_device_to_those_that_wait_for_it_alone(waiting, node):
    story = site(count=3, models=("new", "old"), sizes={})
    story.teach(*((app, device, seconds) for app in "ab" for device, seconds in (("gpu:new", 100), ("gpu:old", 200))))
    story.occupy("new1", gpus=1, cores=1)
    for _ in range(waiting):
        story.submit("pinned", gpus=3, on="new1", marked=False, wait=0)
    story.wait(5)
    assert (
        story.dry_run("a", partitions=("gpu",), request=Resources(1, gres=(Gres("gpu", None, 1),))).chosen.node == node
    )
