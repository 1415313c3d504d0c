"""One contract for the simulated Slurm and the real one: each case is played on both."""

import re
from dataclasses import replace

import pytest
from story_kit import cpu, gpu
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.job import Job, Mark, State, Update
from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place import steering
from slurm_hetero.simulate.slurm import SimulatedSlurm, packing
from slurm_hetero.simulate.timeline import Timeline

EAGER = "batch_sched_delay=0,sched_interval=1,sched_min_interval=0"
LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0),
        NodeLayout("cpu2", "cpu", core=1),
        NodeLayout("gpu1", "gpu", core=0, slots=1, gres="gpu:a:1"),
    ),
    undo_timer=False,
    slurm_conf={"SchedulerParameters": f"{EAGER},bf_interval=1"},
)
CPUS, NEVER = frozenset({"cpu1", "cpu2"}), 2**31


class Simulated:
    def __init__(self, backfills):
        partitions = {"cpu": Partition("cpu", CPUS), "gpu": Partition("gpu", frozenset({"gpu1"}))}
        self._timeline, nodes = Timeline(), [cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a")]
        self._slurm = SimulatedSlurm(self._timeline, nodes, partitions, packing, 1 if backfills else None)
        self.job = self._slurm.job

    def submit(self, marked=False, cores=1, exclude=(), minutes=60, begins_in=None, nodes=1):
        job = Job(
            0, "", 0, State.WAITING, ("cpu",), Resources(cores), excluded=frozenset(exclude), time_limit=60 * minutes
        )
        begin = begins_in and int(self._timeline.now) + begins_in
        return self._slurm.submit(
            replace(job, mark=Mark() if marked else None, eligible=begin, node_count=nodes), ""
        ).id

    def update(self, job, update):
        return self._slurm.update(job, update) is None

    def cancel(self, job):
        self._slurm.end(job, State.FAILED)

    def let_it_schedule(self):
        self._timeline.run_for(2)

    def until(self, condition):
        self._timeline.run_for(15)
        assert condition()


class Real:
    def __init__(self, site):
        self._site, self.job, self.until = site, site.cluster.slurm.job, eventually

    def submit(self, marked=False, cores=1, exclude=(), minutes=60, begins_in=None, nodes=1):
        options = [f"--cpus-per-task={cores}", f"--time={minutes}", f"--nodes={nodes}", *["--hetero-auto"] * marked]
        options += [f"--exclude={','.join(exclude)}"] * bool(exclude) + [f"--begin=now+{begins_in}"] * bool(begins_in)
        return self._site.submit(*options)

    def update(self, job, update):
        return self._site.cluster.slurm.update([(job, update)]) == [None]

    def cancel(self, job):
        self._site.run("scancel", job)

    def let_it_schedule(self):
        """Until the main scheduler has made a whole pass that began after this call."""

        def passes():
            return int(re.search(r"Total cycles:\s*(\d+)", self._site.run("sdiag").stdout)[1])

        before = passes()
        eventually(lambda: passes() >= before + 2)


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


@pytest.fixture(params=["simulated", pytest.param("real", marks=[pytest.mark.cluster, pytest.mark.every_slurm])])
def slurm(request):
    """A case that takes `backfills` gets a Slurm that does."""
    backfills = "backfills" in request.fixturenames
    if request.param == "simulated":
        yield Simulated(backfills)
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
    return slurm.update(job, replace(steering.narrow(job, frozenset({node}), CPUS, NEVER), open_gate=True))


def waiting_for_cpu1(slurm):
    """Returns the job that fills cpu1, and a marked one that waits for it. cpu2 is empty."""
    blocker = slurm.submit(cores=2, exclude=["cpu2"])
    assert node_of(slurm, blocker) == "cpu1"
    head = slurm.submit(marked=True, begins_in=3600)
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
    later = slurm.submit(marked=True, begins_in=3600)
    assert node_of(slurm, slurm.submit()) and waits(slurm, later) and slurm.job(later).mark.gate is None


def test_an_exclusion_is_obeyed_and_cannot_be_changed_once_the_job_runs(slurm):
    job = slurm.submit(marked=True, begins_in=3600)
    before = slurm.job(job)
    assert steer(slurm, job, "cpu2") and node_of(slurm, job) == "cpu2"
    assert not slurm.update(before, steering.narrow(before, frozenset({"cpu1"}), CPUS, NEVER))


def test_the_main_scheduler_stops_at_the_first_blocked_job(slurm):
    blocker, head = waiting_for_cpu1(slurm)
    assert waits(slurm, later := slurm.submit())
    slurm.cancel(blocker)
    assert node_of(slurm, head) == "cpu1" and node_of(slurm, later)


def test_a_move_changes_the_partition_and_then_adds_the_device(slurm):
    job, among = slurm.job(slurm.submit(marked=True, begins_in=3600)), frozenset({"gpu1"})
    assert slurm.update(job, steering.begin_move(job, "gpu", "gpu1", among, NEVER))
    finish = steering.finish_move(job := slurm.job(job.id), among, NEVER, Gres("gpu", "a", 1))
    assert slurm.update(job, replace(finish, open_gate=True)) and node_of(slurm, job.id) == "gpu1"
    assert steering.is_moved(slurm.job(job.id)) and slurm.job(job.id).request.gres == (Gres("gpu", "a", 1),)


def test_an_update_opens_the_gate(slurm):
    job = slurm.job(slurm.submit(marked=True, begins_in=3600))
    assert slurm.update(job, Update(open_gate=True)) and node_of(slurm, job.id)
