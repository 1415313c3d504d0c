"""Jobs that cannot start when they are submitted are steered ahead of time, and keep their turn."""

from dataclasses import replace
from itertools import pairwise

import pytest
from slurm_kit import REQUEUE_SECONDS
from story_kit import UNDO_TIMER_SECONDS, Story, cpu, gpu, two_gpus

from slurm_hetero.model.job import GATE_SECONDS, Blocker, Mark, State
from slurm_hetero.model.node import Ageing
from slurm_hetero.scheduler.instructions import CheckAdmission, CountAddedWait, ReadJob, UpdateJob

ANY = ("cpu", "gpu")


def site(**settings):
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a"), poll_seconds=4, **settings)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60), ("solver", "cpu", 4000, "noisy"))
    story.teach(("noisy", "cpu", 30000), ("brief", "cpu", 100))
    return story


def updates(story, job):
    return [each.update for each in story.all_told(UpdateJob) if each.job.id.partition("_")[0] == job]


def test_each_job_of_a_chain_gets_the_idle_gpu():
    story = site()
    chain = [story.submit("solver", ANY, seconds=50)]
    for _ in range(3):
        chain.append(story.submit("solver", ANY, seconds=50, depends_on=(int(chain[-1]),)))
    story.wait(250)
    assert [story.node_of(job) for job in chain] == ["gpu1"] * 4
    assert all(story.job(after).start - story.job(job).end <= 5 for job, after in pairwise(chain))
    assert max(each.seconds for each in story.all_told(CountAddedWait)) <= GATE_SECONDS
    assert len(updates(story, chain[-1])) <= 2 + 50 / 8 + 2, "it has a gate only while the job before it runs"


@pytest.mark.parametrize("noisy_node", ["cpu1", "cpu2"])
def test_the_choice_follows_the_cluster_while_the_job_is_blocked(noisy_node):
    story = site()
    first = story.occupy("gpu1", "brief")
    second = story.submit("solver", depends_on=(int(first),), wait=60)
    story.occupy(noisy_node, "noisy", cores=1)
    story.wait(300)
    assert [(bool(each.excluded), each.gate) for each in updates(story, second) if each.mark] == [(True, None)]
    story.end(first, wait=0.2)
    assert story.steered_to(second) == ({"cpu1", "cpu2"} - {noisy_node}).pop()


def test_a_dependent_job_is_kept_to_the_fast_gpu_that_the_job_before_it_frees():
    story = two_gpus()
    story.slurm.nodes["fast1"] = replace(story.slurm.nodes["fast1"], weight=9)
    second = story.submit("keen", gpus=1, depends_on=(int(first := story.occupy("fast1", "brief")),), wait=200)
    story.end(first, wait=0.2)
    assert story.steered_to(second) == "fast1"


@pytest.mark.parametrize("devices", [(), ANY])
@pytest.mark.parametrize("seconds", [5, 60])
def test_a_dependent_job_on_a_full_cluster_keeps_its_turn(devices, seconds):
    story = site()
    first, *_ = (story.occupy(node, "brief") for node in ("cpu1", "cpu2", "gpu1"))
    second = story.submit("solver", devices, cores=2, depends_on=(int(first),), wait=0)
    later = story.submit(marked=False, cores=2, wait=seconds)
    story.end(first, wait=0.2)
    assert (story.node_of(second), story.node_of(later)) == ("cpu1", None)
    assert not any(each.gate or each.excluded for each in updates(story, second))


@pytest.mark.parametrize("devices", [(), ANY])
def test_a_blocked_job_is_let_go_once_another_waits_for_room(devices):
    story = site()
    first = story.occupy("gpu1", "brief")
    story.occupy("cpu1", "noisy", cores=1)
    job = story.submit("solver", devices, depends_on=(int(first),), wait=30)
    assert story.is_gated(job) if devices else story.slurm.allowed_nodes(job) == {"cpu2"}
    story.submit(marked=False, cores=2, on="cpu1", wait=5)
    assert (story.is_gated(job), story.slurm.allowed_nodes(job)) == (False, {"cpu1", "cpu2"})


def test_a_job_that_is_about_to_start_takes_no_blocked_jobs_gate_away():
    story = site()
    job = story.submit("solver", ANY, depends_on=(int(story.occupy("gpu1", "brief")),), wait=30)
    story.slurm.secretly_full = {"cpu1", "cpu2"}
    story.submit(marked=False, wait=6)
    assert story.is_gated(job)


@pytest.mark.parametrize(("taken", "gated"), [(2, True), (3, False)])
def test_a_listed_job_keeps_a_gate_only_while_there_is_ample_room(taken, gated):
    story = site()
    first = story.occupy("gpu1", "brief")
    for _ in range(taken):
        story.submit("brief", marked=False, wait=0)
    assert story.is_gated(story.submit("solver", ANY, depends_on=(int(first),), wait=30)) == gated


@pytest.mark.parametrize("devices", [(), ANY])
@pytest.mark.parametrize("held", [False, True])
def test_a_blocked_job_keeps_its_turn_among_those_that_come_free_with_it(devices, held):
    story = site()
    first = story.occupy("gpu1", "brief")
    story.occupy("cpu1", "noisy", cores=1)
    blocked = {"blocker": Blocker.HOLD} if held else {"depends_on": (int(first),)}
    job = story.submit("solver", devices, **blocked, wait=0)
    story.sweep("other", 4, None, marked=False, **blocked, wait=30)
    assert (story.is_gated(job), story.slurm.allowed_nodes(job)) == (False, {"cpu1", "cpu2"})


def test_no_job_is_kept_back_for_a_device_that_a_stranger_holds():
    story = site()
    story.occupy("gpu1", "noisy")
    first = story.submit("brief", marked=False)
    assert not story.is_gated(story.submit("solver", ANY, depends_on=(int(first),), wait=30))


def test_a_blocked_job_whose_best_node_keeps_changing_gets_few_updates():
    story = site()
    job = story.submit("solver", depends_on=(int(story.occupy("gpu1", "brief")),))
    for node in ("cpu1", "cpu2") * 10:
        story.end(story.occupy(node, "noisy", cores=1, wait=6), wait=0)
    assert 4 <= len(updates(story, job)) <= 2 * 120 / 30 + 1


@pytest.mark.parametrize(("ageing", "gated"), [(Ageing.FIXED, True), (Ageing.FIRST_BEGIN, False)])
def test_a_held_job_has_no_gate_where_that_would_give_it_age(ageing, gated):
    story = site()
    story.ageing = ageing
    story.wait(5)
    assert story.is_gated(story.submit("solver", ANY, blocker=Blocker.HOLD, wait=30)) == gated


@pytest.mark.parametrize("outage", ["kill_service", "lose_store"])
def test_with_no_service_a_dependent_job_loses_no_more_than_a_gate(outage):
    story = site()
    first = story.occupy("gpu1", "brief")
    second = story.submit("solver", ANY, depends_on=(int(first),), wait=61)
    assert story.is_gated(second)
    getattr(story, outage)()
    story.end(first, wait=GATE_SECONDS + 1)
    assert story.job(second).state is State.RUNNING


def test_a_held_job_is_placed_as_it_is_released():
    story = site()
    job = story.submit("solver", ANY, wait=0)
    story.slurm.hold(job)
    story.wait(600)
    story.slurm.release(job)
    story.wait(6)
    assert story.node_of(job) == "gpu1"


def test_a_long_hold_and_a_far_off_end_cost_no_more_updates():
    story = site()
    held, long = story.submit("solver", ANY, wait=0), story.submit("noisy", marked=False, wait=0)
    story.slurm.hold(held)
    after = story.submit("solver", ANY, depends_on=(int(long),), wait=3700)
    before = len(story.all_told(UpdateJob))
    story.wait(100)
    assert len(story.all_told(UpdateJob)) == before
    assert all(any(each.gate for each in updates(story, job)) for job in (after, held))


def test_only_so_many_jobs_have_a_gate_and_users_take_turns():
    story = Story(cpu("cpu1", 20), gpu("gpu1", "a"), max_gated_jobs=3)
    first = int(story.occupy("gpu1", "brief"))
    jobs = [story.submit("solver", ANY, depends_on=(first,), user=user, wait=0) for user in (1, 1, 1, 1, 2)]
    story.wait(60)
    assert [story.is_gated(job) for job in jobs] == [True, True, False, False, True]


def test_the_owners_begin_time_is_never_replaced_by_a_gate():
    story = site()
    first, begin = story.occupy("gpu1", "brief"), int(story.now) + 300
    edited, other = (story.submit("solver", ANY, depends_on=(int(first),), wait=0) for _ in range(2))
    story.slurm.edit(edited, eligible=begin)
    story.wait(200)
    assert (story.job(edited).eligible, story.is_gated(other)) == (begin, True)


@pytest.mark.parametrize(("ageing", "resets"), [(Ageing.FIRST_BEGIN, 1), (Ageing.LAST_BEGIN, 0)])
def test_a_gate_gives_a_dependent_job_no_age_that_it_has_not_earned(ageing, resets):
    story = site()
    story.ageing, first = ageing, story.occupy("gpu1", "brief")
    second = story.submit("solver", depends_on=(int(first),), mark=Mark(ANY, options=("dependency",)), wait=30)
    assert story.is_gated(second)
    story.end(first, wait=10)
    assert sum(each.reset_age for each in updates(story, second)) == resets


def test_a_requeued_job_is_placed_anew_however_long_it_ran():
    story = site(patience_seconds=60)
    noisy = story.occupy("cpu1", "noisy", cores=1, wait=10)
    job = story.submit("solver", wait=200)
    assert story.node_of(job) == "cpu2"
    story.requeue(job)
    story.end(noisy)
    story.occupy("cpu2", "noisy", cores=1, wait=REQUEUE_SECONDS)
    assert (story.node_of(job), story.decision(job).chosen.node) == ("cpu1", "cpu1")


def tasks_of(story, array, count):
    return [story.job(f"{array}_{index}") for index in range(count)]


def is_kept_back(story, task):
    """By the service: every new job has a first gate."""
    return (story.is_gated(task) and story.job(task).mark.late_gate) or story.job(task).yields


@pytest.mark.parametrize("ageing", list(Ageing))
@pytest.mark.parametrize("at_once", [1, 2])
def test_each_task_of_a_sweep_gets_a_free_gpu(ageing, at_once):
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a", 2), poll_seconds=4)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    story.ageing = ageing
    if ageing is Ageing.LAST_BEGIN:
        story.occupy("cpu2", wait=5)
    array = story.sweep("solver", 8, at_once, devices=ANY, seconds=10, wait=150)
    assert [task.batch_node for task in tasks_of(story, array, 8)] == ["gpu1"] * 8
    assert len(updates(story, array)) <= 8 * 4
    if ageing is Ageing.LAST_BEGIN:
        assert not any(each.gate for each in updates(story, array)), "that would erase its age"
        assert len(updates(story, array)) <= 8 * 2 + 2


@pytest.mark.parametrize("parked", [False, True])
@pytest.mark.parametrize("start_delay", [0, 9], ids=["at once", "a poll later"])
def test_the_last_task_is_kept_back_for_as_long_as_the_one_before_it_takes(parked, start_delay):
    story = site(patience_seconds=60)
    if parked:
        story.occupy("cpu2", wait=5)
    story.slurm.secretly_full = {"gpu1"}
    array = story.sweep("solver", 2, 1, devices=ANY, wait=0.4 + start_delay)
    story.slurm.make_room()
    story.wait(200)
    story.end(f"{array}_0", wait=6)
    assert [task.batch_node for task in tasks_of(story, array, 2)] == ["gpu1"] * 2


@pytest.mark.parametrize("parked", [False, True])
def test_the_last_task_is_kept_back_before_slurm_shows_it_as_throttled(parked):
    story = site()
    if parked:
        story.occupy("cpu2", wait=5)
    story.slurm.reasons_are_stale = True
    array = story.sweep("solver", 3, 1, devices=ANY, seconds=20, wait=80)
    assert [task.batch_node for task in tasks_of(story, array, 3)] == ["gpu1"] * 3


def test_the_last_task_follows_a_throttle_that_its_owner_has_raised():
    story = site()
    array = story.sweep("solver", 3, 1, devices=ANY, wait=10)
    story.end(f"{array}_0", wait=6)
    assert is_kept_back(story, f"{array}_2")
    story.slurm.raise_throttle(f"{array}_2", 2)
    story.wait(60)
    assert [task.state for task in tasks_of(story, array, 3)[1:]] == [State.RUNNING] * 2


def test_a_task_that_starts_between_a_polls_two_reads_costs_the_next_no_gpu():
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a", 2), poll_seconds=4)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    array = story.sweep("solver", 6, 2, devices=ANY, wait=10)
    story.slurm.secretly_full = {"gpu1"}
    story.end(f"{array}_0", wait=0)
    while not story.job(f"{array}_2").request.gres:
        story.wait(0.1)
    story.end(f"{array}_1", wait=0)
    story.slurm.start_after_next_read_of_jobs()
    story.wait(15)
    assert [task.batch_node for task in tasks_of(story, array, 4)] == ["gpu1"] * 4


@pytest.mark.parametrize("parked", [False, True])
def test_nor_do_tasks_that_start_between_them_on_the_last_gpus(parked):
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a", 2), poll_seconds=4)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    if parked:
        story.occupy("cpu2", wait=5)
    story.slurm.secretly_full = {"gpu1"}
    array = story.sweep("solver", 6, 2, devices=ANY, seconds=2, wait=2)
    story.slurm.start_after_next_read_of_jobs()
    story.wait(40)
    assert [task.batch_node for task in tasks_of(story, array, 4)] == ["gpu1"] * 4


@pytest.mark.parametrize("parked", [False, True])
@pytest.mark.parametrize(("tasks", "age"), [(3, 20), (6, 20), (6, 3)], ids=["the last", "one of several", "first gate"])
@pytest.mark.parametrize("moment", ["before the poll", CheckAdmission, UpdateJob])
def test_the_short_epilog_of_one_task_costs_the_next_no_gpu(parked, tasks, moment, age):
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a", 2))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    if parked:
        story.occupy("cpu2", wait=5)
    array = story.sweep("solver", tasks, 2, devices=ANY, wait=age)
    story.told.clear()
    story.end(f"{array}_0", wait=0)
    while isinstance(moment, type) and not story.all_told(moment):
        story.wait(0.001)
    story.slurm.epilog_seconds = 2
    story.end(f"{array}_1", wait=10)
    assert story.node_of(f"{array}_2") == "gpu1"


def test_a_long_epilog_keeps_no_task_waiting():
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a", 2))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    story.occupy("cpu2", wait=5)
    array = story.sweep("solver", 6, 2, devices=ANY, wait=20)
    story.end(f"{array}_0", wait=0)
    story.slurm.epilog_seconds = 100
    story.end(f"{array}_1", wait=10)
    assert story.node_of(f"{array}_2") == "cpu1"


@pytest.mark.parametrize("event", ["no node is full", "switched off", "no service", "no store"])
def test_a_last_task_that_will_not_be_placed_is_let_go(event):
    story = site()
    story.ageing, full = Ageing.LAST_BEGIN, story.occupy("cpu2", wait=5)
    array = story.sweep("solver", 2, 1, devices=ANY, wait=20)
    assert story.slurm.allowed_nodes(f"{array}_1") == {"cpu2"}
    {
        "no node is full": lambda: story.end(full),
        "switched off": lambda: setattr(story, "is_off", True),
        "no service": story.kill_service,
        "no store": story.lose_store,
    }[event]()
    story.wait(UNDO_TIMER_SECONDS)
    assert story.slurm.allowed_nodes(f"{array}_1") == {"cpu1", "cpu2"}


@pytest.mark.parametrize(("ageing", "gated"), [(Ageing.LAST_BEGIN, False), (Ageing.FIXED, True)])
def test_a_sweep_that_could_wait_only_at_the_cost_of_its_age_does_not(ageing, gated):
    story = site()
    story.ageing = ageing
    array = story.sweep("solver", 6, 2, devices=ANY, seconds=10, wait=100)
    assert all(task.finished for task in tasks_of(story, array, 6))
    assert (story.node_of(f"{array}_0"), any(each.gate for each in updates(story, array))) == ("gpu1", gated)


@pytest.mark.parametrize("parked", [False, True])
def test_a_sweep_goes_on_without_the_service(parked):
    story = site()
    if parked:
        story.occupy("cpu2", wait=5)
    array = story.sweep("solver", 6, 2, devices=ANY, seconds=5, wait=GATE_SECONDS + 1)
    assert is_kept_back(story, array)
    story.kill_service()
    story.wait(70)
    assert all(task.finished for task in tasks_of(story, array, 6))


def test_a_sweep_leaves_a_node_on_which_a_noisy_job_has_started():
    story = site()
    array = story.sweep("solver", 6, 1, wait=5)
    node = story.node_of(f"{array}_0")
    story.occupy(node, "noisy", cores=1, wait=10)
    story.end(f"{array}_0")
    assert story.node_of(f"{array}_1") not in (node, None)


def test_a_job_without_a_gate_never_starts_half_moved():
    story = site()
    taken = [story.occupy(node, "brief") for node in ("cpu1", "cpu2", "gpu1")]
    job = story.submit("solver", ANY, wait=30)
    with story.slow(ReadJob):
        story.end(taken[2], wait=4.5)
        assert (story.job(job).partitions, story.node_of(job)) == (("gpu",), None)
    assert (story.node_of(job), bool(story.job(job).request.gres)) == ("gpu1", True)


def test_slurm_is_asked_for_a_pass_once_a_jobs_own_begin_time_has_come():
    story = site()
    story.occupy("cpu1", "noisy", cores=1, wait=10)
    begin = int(story.now) + 20
    job = story.submit("solver", eligible=begin, mark=Mark(options=("begin",)), wait=19)
    before, story.slurm.secretly_full = len(updates(story, job)), {"cpu2"}
    story.wait(6)
    assert (len(updates(story, job)) - before, story.job(job).eligible) == (1, begin)
