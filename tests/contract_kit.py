"""The simulated Slurm and the real one, behind the same methods."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from story_kit import cpu, gpu
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.job import ArrayTasks, Blocker, Job, Mark, State
from slurm_hetero.model.node import Node, Partition, gpus_of
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.simulate.slurm import SimulatedSlurm, packing
from slurm_hetero.simulate.timeline import Timeline
from slurm_hetero.slurm import words

EAGER = "batch_sched_delay=0,sched_interval=1,sched_min_interval=0"
LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0),
        NodeLayout("cpu2", "cpu", core=1, features="new"),
        NodeLayout("gpu1", "gpu", core=0, slots=1, gres="gpu:a:1"),
        NodeLayout("mixed1", "mixed", core=1, slots=4, gres="gpu:a:1,gpu:b:1", shards=4),
    ),
    undo_timer=False,
    slurm_conf={"SchedulerParameters": f"{EAGER},bf_interval=1", "Epilog": Path(__file__).parent / "cluster/epilog.sh"},
)
CPUS = frozenset({"cpu1", "cpu2"})
USUAL = {"marked": False, "cores": 1, "exclude": (), "minutes": 60, "begins_in": None, "nodes": 1, "partition": "cpu"}
USUAL |= {"gres": None, "held": False, "after": None, "tasks": None, "at_once": None}


class Simulated:
    def __init__(self, backfills, version):
        mixed = Resources(4, gres=tuple(Gres(name, m, n) for name, n in (("gpu", 1), ("shard", 2)) for m in "ab"))
        nodes = [cpu("cpu1"), replace(cpu("cpu2"), features=frozenset({"new"})), gpu("gpu1", "a")]
        nodes.append(Node("mixed1", mixed, mixed, gpus=gpus_of(mixed.gres)))
        members = {"cpu": CPUS, "gpu": frozenset({"gpu1"}), "mixed": frozenset({"mixed1"})}
        partitions = {name: Partition(name, own) for name, own in members.items()}
        self._timeline, self.version, backfill = Timeline(), version, 1 if backfills else None
        self._slurm = slurm = SimulatedSlurm(self._timeline, nodes, partitions, packing, backfill, version)
        self.job, self.node, self.gpus, self.update = slurm.job, slurm.nodes.get, slurm.gpus, slurm.update
        self.hold, self.release, self.requeue = slurm.hold, slurm.release, slurm.requeue
        self.raise_throttle, self.drain, self.resume = slurm.raise_throttle, slurm.drain, slurm.resume

    def submit(self, **given):
        own = USUAL | given
        job = Job(
            *(0, "", 0, State.WAITING, (own["partition"],)),
            Resources(own["cores"], gres=words.gres_list(own["gres"] or "")),
            node_count=own["nodes"],
            tasks=own["tasks"] and ArrayTasks(0, (range(own["tasks"]),), own["at_once"]),
            excluded=frozenset(own["exclude"]),
            time_limit=60 * own["minutes"],
            eligible=own["begins_in"] and int(self._timeline.now) + own["begins_in"],
            mark=Mark(own["marked"] if isinstance(own["marked"], tuple) else ()) if own["marked"] else None,
            blocker=Blocker.HOLD if own["held"] else None,
            depends_on=(int(own["after"]),) if own["after"] else (),
        )
        return self._slurm.submit(job, "").id

    def edit(self, job, field, value):
        forms = {"excluded": lambda node: frozenset({node}), "features": lambda name: (frozenset({name}),)}
        self._slurm.edit(job, **{field: forms.get(field, int)(value)})

    def cancel(self, job):
        self._slurm.end(job, Ending("CANCELLED"))

    @contextlib.contextmanager
    def long_epilog(self):
        self._slurm.epilog_seconds = 100
        yield
        self._timeline.run_for(100)

    def let_it_schedule(self):
        self._timeline.run_for(2)

    def until(self, condition):
        self._timeline.run_for(15)
        assert condition()


class Real:
    def __init__(self, site):
        self._site, self._slurm = site, site.cluster.slurm
        self.job, self.gpus, self.until = self._slurm.job, self._slurm.gpus, eventually
        self.version = self._slurm.version

    def node(self, name):
        return self._slurm.nodes(name)[0]

    def submit(self, **given):
        own = USUAL | given
        options = {
            f"--cpus-per-task={own['cores']}": True,
            f"--time={own['minutes']}": True,
            f"--nodes={own['nodes']}": True,
            f"--partition={own['partition']}": "partition" in given,
            "--hetero-auto" + (f"={','.join(own['marked'])}" if isinstance(own["marked"], tuple) else ""): own[
                "marked"
            ],
            f"--exclude={','.join(own['exclude'])}": own["exclude"],
            f"--begin=now+{own['begins_in']}": own["begins_in"],
            f"--gres={own['gres']}": own["gres"],
            "--hold": own["held"],
            f"--dependency=afterany:{own['after']}": own["after"],
            f"--array=0-{(own['tasks'] or 0) - 1}%{own['at_once']}": own["tasks"],
        }
        return self._site.submit(*(option for option, is_given in options.items() if is_given))

    def update(self, job, update):
        return self._slurm.update([(job, update)])[0]

    def edit(self, job, field, value):
        forms = {"eligible": "StartTime=uts{}", "excluded": "ExcNodeList={}", "node_count": "NumNodes={0}-{0}"}
        forms |= {"features": "Features={}", "cores": "CPUsPerTask={0} NumCPUs={0}-{0} MinCPUsNode={0}"}
        self._scontrol("update", f"JobId={job}", *forms[field].format(value).split())

    def hold(self, job):
        self._scontrol("hold", job)

    def release(self, job):
        self._scontrol("release", job)

    def requeue(self, job):
        self._scontrol("requeue", job)

    def raise_throttle(self, job, most):
        """It works, though newer versions complain of the tasks that have finished."""
        self._site.run("scontrol", "update", f"JobId={job}", f"ArrayTaskThrottle={most}", check=False)

    def drain(self, node):
        self._scontrol("update", f"NodeName={node}", "State=drain", "Reason=test")

    def resume(self, node):
        self._scontrol("update", f"NodeName={node}", "State=undrain")

    def cancel(self, job):
        self._site.run("scancel", job)

    @contextlib.contextmanager
    def long_epilog(self):
        (flag := self._site.folder / "epilog-runs").touch()
        try:
            yield
        finally:
            flag.unlink()

    def let_it_schedule(self):
        """Until the main scheduler has made a whole pass that began after this call."""

        def passes():
            return int(re.search(r"Total cycles:\s*(\d+)", self._site.run("sdiag").stdout)[1])

        before = passes()
        eventually(lambda: passes() >= before + 2)

    def _scontrol(self, *arguments):
        """Slurm 26.05 without accounting refuses a change of partition at random."""
        for _ in range(40):
            done = self._site.run("scontrol", *arguments, check=False)
            if "temporarily unavailable" not in done.stderr:
                break
        assert done.returncode == 0, done.stderr
