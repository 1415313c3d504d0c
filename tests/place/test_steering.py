from dataclasses import replace

from builders import NOW, job
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.model.job import Mark, State
from slurm_hetero.model.policy import Canary
from slurm_hetero.model.resources import Gres
from slurm_hetero.place import steering
from slurm_hetero.scheduler.phases import Phase, phase_of
from slurm_hetero.slurm import words
from slurm_hetero.slurm.comment import read_comment
from slurm_hetero.slurm.host_digest import digest
from slurm_hetero.slurm.updates import update_command

GPU = Gres("gpu", None, 1)
ALL = frozenset({"n1", "n2", "n3", "n10"})
NODES = st.frozensets(st.sampled_from(sorted(ALL)), max_size=2)


class Record:
    """A job as Slurm keeps it. Updates go through their text form, as they do there."""

    def __init__(self, own=frozenset()):
        self.fields = {
            "ExcNodeList": words.host_list(own),
            "ReqNodeList": "",
            "Partition": "cpu",
            "AdminComment": "hetero1:",
        }

    def apply(self, update):
        if update:
            self.fields |= dict(word.split("=", 1) for word in update_command(self.shown, update)[2:])
        return self.shown

    @property
    def excluded(self):
        return words.host_set(self.fields["ExcNodeList"])

    @property
    def shown(self):
        mark = read_comment(self.fields["AdminComment"])[0]
        ours = mark.excluded_digest == digest(self.fields["ExcNodeList"])
        return job(
            gres=words.gres_list(self.fields.get("Gres", "")),
            partitions=(self.fields["Partition"],),
            excluded=mark.excluded_before if ours else self.excluded,
            edited=bool(mark.to) and not ours,
            pinned=mark.pinned and mark.to == {self.fields["ReqNodeList"]},
            mark=mark,
        )


@given(own=NODES, steps=st.lists(st.tuples(st.sampled_from(["narrow", "wait", "move"]), st.integers(0, 1)), max_size=6))
def test_any_steering_keeps_the_owners_exclusions_and_can_be_undone(own, steps):
    record = Record(own)
    for kind, index in steps:
        node = sorted(ALL - own)[index]
        if kind == "move":
            record.apply(steering.begin_move(record.shown, "gpu", node, ALL, NOW + 48))
        else:
            record.apply(steering.narrow(record.shown, frozenset([node]), ALL, NOW + 60, yields=kind == "wait"))
        assert own <= record.excluded and ALL - record.excluded == (set() if kind == "move" else {node})
        assert record.fields["ReqNodeList"] == "", "the job would fail if that node left slurm.conf"
    assert steering.release(record.shown, NOW + 59, everything=False) is None
    released = record.apply(steering.release(record.shown, NOW + 60, everything=False))
    assert (record.excluded, record.fields["ReqNodeList"], released.partitions) == (own, "", ("cpu",))
    assert not steering.is_steered(released)


def test_a_finished_move_keeps_its_partition_when_released():
    record = Record()
    half = record.apply(steering.begin_move(job(), "gpu", "n1", ALL, NOW))
    assert (phase_of(half, NOW), record.excluded) == (Phase.HALF_MOVED, ALL)
    moved = record.apply(steering.finish_move(half, ALL, NOW + 60, GPU))
    assert (phase_of(moved, NOW + 59), record.excluded) == (Phase.STEERED, ALL - {"n1"})
    released = record.apply(steering.release(moved, NOW, everything=True))
    assert (released.partitions, record.excluded, phase_of(released, NOW)) == (("gpu",), set(), Phase.SPENT)


def test_no_device_is_added_unless_the_partition_reads_back():
    half = Record().apply(steering.begin_move(job(), "gpu", "n1", ALL, NOW + 60))
    assert steering.finish_move(replace(half, partitions=("debug",)), ALL, NOW, GPU) is None
    assert steering.finish_move(replace(half, state=State.RUNNING), ALL, NOW, GPU) is None


def test_an_expiry_is_moved_only_when_it_is_near():
    record = Record()
    steered = record.apply(steering.narrow(job(), frozenset({"n1"}), ALL, NOW + 60))
    assert steering.renew(steered, NOW + 70, NOW + 10, 60) is None
    renewed = record.apply(steering.renew(steered, NOW + 110, NOW + 50, 60))
    assert (renewed.mark.until, renewed.edited) == (NOW + 110, False)


def test_only_our_own_begin_time_is_a_gate():
    gated = job(mark=Mark(gate=NOW + 5), eligible=NOW + 5)
    assert steering.is_gated(gated, NOW)
    assert not steering.is_gated(gated, NOW + 5)
    assert not steering.is_gated(replace(gated, eligible=NOW + 900), NOW)


def test_a_job_that_slurm_cannot_place_is_put_back_for_good_and_a_held_one_for_now():
    for state, after in ((State.STUCK, Phase.SPENT), (State.BLOCKED, Phase.READY)):
        record = Record()
        shown = replace(record.apply(steering.narrow(job(), frozenset({"n1"}), ALL, NOW + 60)), state=state)
        assert phase_of(shown, NOW) is Phase.DUE_BACK
        back = record.apply(steering.put_back(shown, NOW))
        assert (record.excluded, phase_of(back, NOW)) == (set(), after)


def test_unmarked_jobs_are_never_released():
    assert steering.release(job(mark=None, excluded=frozenset({"n1"})), NOW, everything=True) is None


def test_a_canarys_share_is_about_right_and_raising_it_only_adds_jobs():
    jobs = [job(raw_id=number, id=str(number)) for number in range(1, 2001)]
    tenth, half = ({each.id for each in jobs if Canary(share=share).takes(each)} for share in (0.1, 0.5))
    assert 160 < len(tenth) < 240 and 900 < len(half) < 1100 and tenth < half


def test_a_canary_goes_by_the_partitions_that_the_owner_gave():
    canary, moving = Canary(partitions=("cpu",)), job(partitions=("gpu",), mark=Mark(partitions_before=("cpu",)))
    assert [canary.takes(each) for each in (job(), moving, job(partitions=("cpu", "gpu")))] == [True, True, False]
