"""One contract for the simulated Slurm and the real one: each case is played on both."""

import re
from dataclasses import replace

import contract_kit
import pytest
from contract_kit import CPUS, Real, Simulated
from waiting import eventually

from slurm_hetero.model.job import STALE, ArrayTasks, Blocker, Exclusion, State, Update
from slurm_hetero.model.resources import Gres
from slurm_hetero.place import steering
from slurm_hetero.simulate.slurm import REQUEUE_SECONDS

LAYOUT, NEVER = contract_kit.LAYOUT, 2**31
VERSIONS = {"simulated 22.05": (22, 5), "simulated 24.11": (24, 11), "simulated 26.05": (26, 5)}
LATER = {"marked": True, "begins_in": 3600}


def set_backfill(site, seconds):
    """Switching it on takes up to 30 s, so the cases that need it come first."""
    path = site.folder / "slurm.conf"
    if f"bf_interval={seconds}" in path.read_text():
        return
    path.write_text(re.sub(r"bf_interval=-?\d+", f"bf_interval={seconds}", path.read_text()))
    site.run("scontrol", "reconfigure")
    eventually(lambda: f"bf_interval={seconds}" in site.run("scontrol", "show", "config", check=False).stdout)


@pytest.fixture(scope="module")
def without_service(shared_site):
    shared_site.kill("service")


@pytest.fixture(params=[*VERSIONS, pytest.param("real", marks=[pytest.mark.cluster, pytest.mark.every_slurm])])
def slurm(request):
    """A case that takes `backfills` gets a Slurm that does."""
    backfills = "backfills" in request.fixturenames
    if request.param in VERSIONS:
        yield Simulated(backfills, VERSIONS[request.param])
        return
    request.getfixturevalue("without_service")
    site = request.getfixturevalue("site")
    set_backfill(site, 1 if backfills else -1)
    yield Real(site)


@pytest.fixture
def backfills():
    return True


def node_of(slurm, job):
    slurm.until(lambda: not slurm.job(job).pending)
    return slurm.job(job).batch_node


def waits(slurm, job):
    slurm.let_it_schedule()
    return slurm.job(job).pending


def steer(slurm, job, node):
    job = slurm.job(job)
    return slurm.update(job, replace(steering.narrow(job, frozenset({node}), CPUS, NEVER), open_gate=True)) is None


def narrowed(slurm, job, node):
    """Its begin time stays."""
    job = slurm.job(job)
    assert not slurm.update(job, steering.narrow(job, frozenset({node}), CPUS, NEVER))
    return slurm.job(job.id)


def blocked_by(slurm, job):
    slurm.until(lambda: slurm.job(job).state is State.BLOCKED)
    return slurm.job(job).blocker


def indexes_of(job):
    return [index for span in job.tasks.indexes for index in span]


def waiting_for_cpu1(slurm):
    """Returns the job that fills cpu1, and a marked one that waits for it. cpu2 is empty."""
    blocker = slurm.submit(cores=2, exclude=["cpu2"])
    assert node_of(slurm, blocker) == "cpu1"
    head = slurm.submit(**LATER)
    assert steer(slurm, head, "cpu1") and waits(slurm, head)
    return blocker, head


def test_backfill_starts_a_later_job_on_a_node_that_the_first_cannot_use(slurm, backfills):
    _, head = waiting_for_cpu1(slurm)
    assert node_of(slurm, slurm.submit()) == "cpu2" and waits(slurm, head)


def test_backfill_starts_only_a_job_that_will_not_delay_the_first(slurm, backfills):
    on_cpu1 = {"exclude": ["cpu2"]}
    assert node_of(slurm, slurm.submit(**on_cpu1)) == "cpu1"
    _, long, short = (slurm.submit(**on_cpu1, **each) for each in ({"cores": 2}, {"minutes": 600}, {"minutes": 5}))
    assert node_of(slurm, short) == "cpu1" and waits(slurm, long)


def test_backfill_keeps_every_node_for_a_job_on_several(slurm, backfills):
    blocker = slurm.submit(exclude=["cpu2"])
    assert node_of(slurm, blocker) == "cpu1"
    wide, long, short = (slurm.submit(**each) for each in ({"nodes": 2, "cores": 2}, {"minutes": 600}, {"minutes": 5}))
    assert node_of(slurm, short) and waits(slurm, long)
    slurm.until(lambda: set(slurm.job(wide).planned_nodes) == CPUS)
    slurm.cancel(short)
    slurm.cancel(blocker)
    assert node_of(slurm, wide) and set(slurm.job(wide).nodes) == CPUS


def test_a_marked_job_is_gated_and_starts_by_itself_when_the_gate_lapses(slurm):
    job = slurm.job(slurm.submit(marked=True))
    assert job.mark.gate == job.eligible and job.eligible - job.submitted in (9, 10)
    assert node_of(slurm, job.id) and slurm.job(job.id).start >= job.mark.gate


def test_a_job_with_a_begin_time_is_not_gated_and_holds_up_no_other(slurm):
    later = slurm.submit(**LATER)
    assert node_of(slurm, slurm.submit()) and waits(slurm, later) and slurm.job(later).mark.gate is None


def test_an_exclusion_is_obeyed_and_cannot_be_changed_once_the_job_runs(slurm):
    job = slurm.submit(**LATER)
    before = slurm.job(job)
    assert steer(slurm, job, "cpu2") and node_of(slurm, job) == "cpu2"
    assert slurm.update(slurm.job(job), steering.narrow(before, frozenset({"cpu1"}), CPUS, NEVER)) not in (None, STALE)


def test_the_main_scheduler_stops_at_the_first_blocked_job(slurm):
    blocker, head = waiting_for_cpu1(slurm)
    assert waits(slurm, later := slurm.submit())
    slurm.cancel(blocker)
    assert node_of(slurm, head) == "cpu1" and node_of(slurm, later)


def test_a_move_changes_the_partition_and_then_adds_the_device(slurm):
    job, among = slurm.job(slurm.submit(**LATER)), frozenset({"gpu1"})
    assert not slurm.update(job, steering.begin_move(job, "gpu", "gpu1", among, NEVER))
    finish = steering.finish_move(job := slurm.job(job.id), among, NEVER, Gres("gpu", "a", 1))
    assert not slurm.update(job, replace(finish, open_gate=True)) and node_of(slurm, job.id) == "gpu1"
    assert steering.is_moved(slurm.job(job.id)) and slurm.job(job.id).request.gres == (Gres("gpu", "a", 1),)


def test_an_update_opens_the_gate(slurm):
    job = slurm.job(slurm.submit(**LATER))
    assert not slurm.update(job, Update(open_gate=True)) and node_of(slurm, job.id)


def test_an_array_keeps_to_its_throttle_and_its_last_task_keeps_its_record(slurm):
    array = slurm.submit(tasks=3, at_once=1)
    assert node_of(slurm, f"{array}_0") and slurm.job(f"{array}_0").raw_id == int(array) + 1
    assert blocked_by(slurm, array) is Blocker.THROTTLE
    rest = slurm.job(f"{array}_2")
    assert (rest.id, indexes_of(rest), rest.tasks.most_running, rest.eligible) == (array, [1, 2], 1, None)
    slurm.cancel(f"{array}_0")
    assert node_of(slurm, f"{array}_1") and blocked_by(slurm, array) is Blocker.THROTTLE
    last = slurm.job(array)
    assert (last.raw_id, indexes_of(last)) == (int(array), [2])
    assert (last.id, last.tasks.most_running) == ((array, 1) if slurm.version >= (26, 5) else (f"{array}_2", None))
    slurm.raise_throttle(array, 2)
    assert node_of(slurm, f"{array}_2") and slurm.job(f"{array}_1").state is State.RUNNING
    assert slurm.job(f"{array}_2").raw_id == int(array)


def test_a_task_that_is_updated_alone_gets_a_record_and_goes_before_the_rest(slurm):
    array = slurm.job(slurm.submit(**LATER, tasks=4, at_once=1))
    task = replace(array, id=f"{array.id}_2", tasks=ArrayTasks(array.raw_id, (range(2, 3),)))
    rest = replace(array, tasks=replace(array.tasks, indexes=(range(2), range(3, 4))))
    for job, node in ((task, "cpu2"), (rest, "cpu1")):
        assert not slurm.update(job, steering.narrow(job, frozenset({node}), CPUS, NEVER))
    assert [slurm.job(each).mark.to for each in (task.id, array.id)] == [{"cpu2"}, {"cpu1"}]
    assert not slurm.job(task.id).edited
    assert (indexes_of(slurm.job(array.id)), slurm.job(array.id).tasks.most_running) == ([0, 1, 3], 1)
    assert slurm.update(array, Update(open_gate=True)) == STALE
    slurm.edit(array.id, "eligible", array.submitted)
    assert node_of(slurm, task.id) == "cpu2"
    slurm.until(lambda: slurm.job(array.id).eligible is None)
    assert (slurm.job(array.id).state, slurm.job(array.id).tasks.most_running) == (State.WAITING, 1)


def test_a_held_job_has_no_gate_and_holds_up_no_other(slurm):
    held = slurm.job(slurm.submit(marked=True, held=True, nodes=2))
    shown = held.state, held.blocker, held.priority, held.eligible, held.mark.gate
    assert shown == (State.BLOCKED, Blocker.HOLD, 0, None, None)
    assert node_of(slurm, slurm.submit()) and slurm.job(held.id).pending
    slurm.release(held.id)
    assert node_of(slurm, held.id) and slurm.job(held.id).eligible >= held.submitted


def test_a_dependent_job_keeps_its_turn_and_nothing_starts_during_an_epilog(slurm):
    all_of_cpu1 = {"cores": 2, "exclude": ["cpu2"]}
    first = slurm.submit(**all_of_cpu1)
    assert node_of(slurm, first)
    dependent, later = slurm.submit(**all_of_cpu1, after=first), slurm.submit(**all_of_cpu1)
    with slurm.long_epilog():
        slurm.cancel(first)
        assert waits(slurm, later) and slurm.job(first).state is State.BETWEEN
        assert (blocked_by(slurm, dependent), slurm.job(dependent).eligible) == (Blocker.DEPENDENCY, None)
        node = slurm.node("cpu1")
        assert (node.completing, node.available, node.free.cores) == (True, True, 2)
    assert node_of(slurm, dependent) and slurm.job(later).pending
    assert slurm.job(first).state is State.FAILED and not slurm.node("cpu1").completing


def test_a_requeued_job_keeps_its_steering_and_its_dependents(slurm):
    job = slurm.submit(**LATER)
    assert steer(slurm, job, "cpu2") and node_of(slurm, job)
    before, dependent = slurm.job(job), slurm.submit(**LATER, after=job)
    slurm.requeue(job)
    slurm.until(lambda: slurm.job(job).pending)
    again = slurm.job(job)
    assert (again.state, again.restarts, again.nodes, again.revision) == (State.WAITING, 1, (), before.revision)
    assert (again.mark, again.edited) == (before.mark, False)
    assert again.eligible - again.submitted == pytest.approx(REQUEUE_SECONDS, abs=2)
    assert (blocked_by(slurm, dependent), slurm.job(dependent).depends_on) == (Blocker.DEPENDENCY, (int(job),))


def test_a_requeued_job_keeps_its_owners_edit(slurm):
    job = narrowed(slurm, slurm.submit(**LATER), "cpu1")
    slurm.edit(job.id, "excluded", "cpu1")
    slurm.edit(job.id, "eligible", job.submitted)
    assert node_of(slurm, job.id) == "cpu2"
    slurm.requeue(job.id)
    slurm.until(lambda: slurm.job(job.id).pending)
    assert (slurm.job(job.id).edited, slurm.job(job.id).excluded) == (True, {"cpu1"})


def test_a_dependent_job_is_gated_only_if_its_list_may_move_it(slurm):
    first, forms = slurm.submit(held=True), ({}, {"marked": ("cpu",)}, {"marked": ("cpu", "gpu")})
    forms += ({"marked": ("cpu", "gpu"), "partition": "gpu", "gres": "gpu:1"},)
    jobs = [slurm.job(slurm.submit(**{"marked": True} | form, after=first)) for form in forms]
    assert [job.mark.gate is not None for job in jobs] == [False, False, True, False]


def test_an_update_is_refused_whole_once_anyone_has_changed_the_job(slurm):
    job = slurm.submit(**LATER)
    changes = (
        lambda: slurm.edit(job, "eligible", slurm.job(job).eligible + 1),
        lambda: slurm.edit(job, "excluded", "cpu1"),
        lambda: slurm.hold(job),
        lambda: slurm.release(job),
        lambda: slurm.update(slurm.job(job), Update(mark=slurm.job(job).mark)),
    )
    for change in changes:
        seen = slurm.job(job)
        change()
        assert slurm.update(seen, replace(steering.narrow(seen, frozenset({"cpu1"}), CPUS, NEVER), gate=NEVER)) == STALE
        assert not slurm.job(job).mark.to and slurm.job(job).eligible < NEVER


def test_an_edit_that_needs_other_nodes_takes_our_exclusion_off_and_leaves_the_owners(slurm):
    edits = {"node_count": 2, "features": "new", "cores": 2, "excluded": "cpu1", "eligible": NEVER - 1}
    jobs = {field: narrowed(slurm, slurm.submit(**LATER, exclude=["gpu1"]), "cpu1").id for field in edits}
    for field, job in jobs.items():
        slurm.edit(job, field, edits[field])
    shown = {field: (slurm.job(job).edited, *slurm.job(job).excluded) for field, job in jobs.items()}
    assert shown == dict.fromkeys(edits, (True, "gpu1")) | {"excluded": (True, "cpu1"), "eligible": (False, "gpu1")}
    assert all(slurm.job(job).mark.to == {"cpu1"} for job in jobs.values())
    for field in ("features", "node_count"):
        assert not slurm.update(slurm.job(jobs[field]), Update(open_gate=True))
    assert node_of(slurm, jobs["features"]) == "cpu2" and node_of(slurm, jobs["node_count"])


def test_an_owners_begin_time_is_kept_apart_from_the_gate(slurm):
    job = slurm.job(slurm.submit(marked=True))
    slurm.edit(job.id, "eligible", job.mark.gate)
    assert slurm.job(job.id).eligible == job.mark.gate + 1


def test_an_edit_takes_a_half_moved_job_back_to_its_partition(slurm):
    job = slurm.job(slurm.submit(**LATER))
    assert not slurm.update(job, steering.begin_move(job, "gpu", "gpu1", frozenset({"gpu1"}), NEVER))
    slurm.hold(job.id)
    assert slurm.job(job.id).partitions == ("gpu",)
    slurm.edit(job.id, "eligible", NEVER - 1)
    shown = slurm.job(job.id)
    assert (shown.partitions, shown.edited, shown.mark.moved_to) == (("cpu",), True, "gpu")


def test_a_job_can_be_left_with_no_node_which_shows_only_once_slurm_tries_it(slurm):
    with_gpu, kept_off = (slurm.job(slurm.submit(**LATER)) for _ in range(2))
    assert not slurm.update(with_gpu, Update(partitions=("cpu",), add_gres=Gres("gpu", "a", 1), open_gate=True))
    assert not slurm.update(kept_off, Update(excluded=Exclusion(CPUS)))
    slurm.until(lambda: slurm.job(with_gpu.id).state is State.STUCK)
    assert (slurm.job(with_gpu.id).priority, slurm.job(kept_off.id).state) == (0, State.WAITING)
    assert not slurm.update(slurm.job(with_gpu.id), Update(partitions=("gpu",)))
    assert node_of(slurm, with_gpu.id) == "gpu1"


def test_a_job_whose_nodes_are_drained_holds_up_no_other(slurm):
    slurm.drain("cpu1")
    try:
        stuck, later, wide = slurm.submit(exclude=["cpu2"]), slurm.submit(), slurm.submit(nodes=2)
        assert node_of(slurm, later) == "cpu2" and not slurm.node("cpu1").available
        state = State.WAITING if slurm.version >= (24, 11) else State.STUCK
        assert [slurm.job(job).state for job in (stuck, wide)] == [state, State.WAITING]
        assert slurm.job(stuck).priority
    finally:
        slurm.resume("cpu1")
    assert node_of(slurm, stuck) == "cpu1"


def test_a_gpu_is_held_whole_or_in_shares(slurm):
    jobs = [slurm.submit(partition="mixed", gres=gres) for gres in ("shard:1", "gpu:1", "shard:1", "shard:1")]
    assert node_of(slurm, jobs[2]) and waits(slurm, jobs[3])
    assert [slurm.gpus(slurm.job(job)) for job in jobs] == [*({"mixed1": (gpu,)} for gpu in (0, 1, 0)), {}]
    node = slurm.node("mixed1")
    assert ([each.count for each in node.free.gres], node.whole_gpus) == ([1, 0, 2, 2], (1,))


def test_learned_limits_outlast_steering_are_not_the_owners_and_make_way_for_an_edit(slurm):
    job, old = slurm.submit(**LATER), frozenset({"cpu1"})

    def after(update):
        assert slurm.update(slurm.job(job), update) is None
        shown = slurm.job(job)
        return shown.mark.barred, shown.excluded, shown.edited

    assert after(steering.with_bars(slurm.job(job), None, old)) == (old, frozenset(), False)
    assert after(steering.narrow(slurm.job(job), frozenset({"cpu2"}), CPUS, NEVER)) == (old, frozenset(), False)
    assert after(steering.undo(slurm.job(job))) == (old, frozenset(), False)
    slurm.edit(job, "features", "new")
    assert (slurm.job(job).excluded, slurm.job(job).edited) == (frozenset(), True)
    assert after(steering.with_bars(slurm.job(job), None, old)) == (old, frozenset(), False)


@pytest.mark.parametrize("is_steered", [False, True])
def test_an_edit_of_its_size_leaves_a_job_its_learned_limits(slurm, is_steered):
    job = slurm.submit(**LATER)
    assert slurm.update(slurm.job(job), steering.with_bars(slurm.job(job), None, frozenset({"cpu1"}))) is None
    if is_steered:
        assert slurm.update(slurm.job(job), steering.narrow(slurm.job(job), frozenset({"cpu2"}), CPUS, NEVER)) is None
    slurm.edit(job, "cores", 2)
    assert (slurm.job(job).excluded, slurm.job(job).edited) in ((frozenset(), False), (frozenset(), is_steered))
    slurm.edit(job, "eligible", slurm.job(job).submitted)
    assert node_of(slurm, job) == "cpu2"
