from dataclasses import replace

from builders import NOW, job
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.model.job import Mark, State
from slurm_hetero.model.resources import Gres
from slurm_hetero.place import steering
from slurm_hetero.place.steering import Phase
from slurm_hetero.slurm.comment import read_comment, write_comment

GPU = Gres("gpu", None, 1)
NODES = st.frozensets(st.sampled_from(["n1", "n2", "n3", "n10"]))


def applied(before, update):
    """What Slurm would show after the update. The mark goes through its text form, as it does there."""
    if update is None:
        return before
    changes = {name: getattr(update, name) for name in ("excluded", "partitions") if getattr(update, name) is not None}
    if update.mark:
        changes["mark"] = read_comment(write_comment(update.mark, ""))[0]
    if update.add_gres:
        changes["request"] = replace(before.request, gres=(update.add_gres,))
    return replace(before, **changes)


@given(own=NODES, steps=st.lists(st.tuples(st.booleans(), NODES), max_size=5))
def test_any_steering_keeps_the_owners_exclusions_and_its_first_expiry_and_can_be_undone(own, steps):
    now_shown = job(excluded=own)
    expiries = set()
    for step, (moves, avoid) in enumerate(steps):
        if moves:
            update = steering.begin_move(now_shown, "gpu", avoid, NOW + step, 60)
        else:
            update = steering.narrow(now_shown, avoid, NOW + step, 60)
        now_shown = applied(now_shown, update)
        assert own <= now_shown.excluded
        expiries.add(now_shown.mark.until)
    assert len(expiries - {None}) <= 1
    assert steering.release(now_shown, NOW + 59, everything=False) is None
    released = applied(now_shown, steering.release(now_shown, NOW + 65, everything=False))
    assert (released.excluded, released.partitions) == (own, ("cpu",))
    assert not steering.is_steered(released)


def test_a_finished_move_keeps_its_partition_when_released():
    half = applied(job(), steering.begin_move(job(), "gpu", frozenset({"g2"}), NOW, 60))
    assert steering.phase(half, NOW) is Phase.HALF_MOVED
    moved = applied(half, steering.finish_move(half, GPU))
    assert steering.phase(moved, NOW) is Phase.STEERED
    released = applied(moved, steering.release(moved, NOW, everything=True))
    assert (released.partitions, released.excluded, steering.phase(released, NOW)) == (("gpu",), set(), Phase.SPENT)


def test_no_device_is_added_unless_the_partition_reads_back():
    half = applied(job(), steering.begin_move(job(), "gpu", frozenset(), NOW, 60))
    assert steering.finish_move(replace(half, partitions=("debug",)), GPU) is None
    assert steering.finish_move(replace(half, state=State.RUNNING), GPU) is None


def test_only_our_own_begin_time_is_a_gate():
    gated = job(mark=Mark(gate=NOW + 5), eligible=NOW + 5)
    assert steering.is_gated(gated, NOW)
    assert not steering.is_gated(gated, NOW + 5)
    assert not steering.is_gated(replace(gated, eligible=NOW + 900), NOW)


def test_a_job_that_slurm_cannot_place_is_put_back_for_good_and_a_held_one_for_now():
    steered = applied(job(), steering.narrow(job(), frozenset({"n1"}), NOW, 60))
    for state, after in ((State.STUCK, Phase.SPENT), (State.BLOCKED, Phase.READY)):
        shown = replace(steered, state=state)
        assert steering.phase(shown, NOW) is Phase.DUE_BACK
        back = replace(applied(shown, steering.put_back(shown, NOW)), state=State.WAITING)
        assert (back.excluded, steering.phase(back, NOW)) == (set(), after)


def test_unmarked_jobs_are_never_released():
    assert steering.release(job(mark=None, excluded=frozenset({"n1"})), NOW, everything=True) is None
