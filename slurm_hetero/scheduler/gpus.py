"""Which GPUs each running job is on. squeue does not say, so Slurm is asked once for each job where it matters."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from cachetools import FIFOCache

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.job import Job, State
from slurm_hetero.model.node import Node
from slurm_hetero.place.gpus import deal
from slurm_hetero.scheduler.instructions import FetchGpus, Steps
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.tracked import TrackedJob

_MOST_KEPT = 200_000
_ASKED_A_POLL = 50  # until its turn comes, a job is taken to be where Slurm's rule would have put it


class Gpus:
    def __init__(self, outbox: Outbox, on_learned: Callable[[Iterable[str]], None]) -> None:
        """`on_learned` gets the job's nodes."""
        self._outbox, self._on_learned = outbox, on_learned
        self._to_ask, self._asking = deque[TrackedJob](), 0
        # By raw id and node. A neighbour can end, and Slurm forget it, days before the job that it slowed.
        self._dealt = FIFOCache[tuple[int, str], tuple[int, ...]](_MOST_KEPT)

    def note_started(self, started: Iterable[TrackedJob], nodes: Mapping[str, Node]) -> None:
        """Call it after each poll."""
        self._to_ask += (
            each for each in started if any(_in_doubt(each.job, nodes[n]) for n in each.job.nodes if n in nodes)
        )
        while self._to_ask and self._asking < _ASKED_A_POLL:
            if (tracked := self._to_ask.popleft()).job.state is State.RUNNING:
                self._asking += 1
                self._outbox.run(self._ask(tracked), "gpus", line=FetchGpus)

    def deal(self, node: Node, jobs: Sequence[TrackedJob]) -> list[tuple[int, ...]]:
        """For a node's running jobs, oldest first."""
        if not node.gpus:
            return [()] * len(jobs)
        known = [(each.gpus or {}).get(node.name) or None for each in jobs]
        dealt = deal(node, [each.job.request.accelerator for each in jobs], known)
        self._dealt.update({(each.job.raw_id, node.name): own for each, own in zip(jobs, dealt, strict=True) if own})
        return dealt

    def known(self, raw_id: int, node: Node, job: Job | None) -> tuple[int, ...]:
        """A job that came and went between two polls is known only where there was no choice."""
        only_one = len(node.gpus) == 1 and job is not None and job.request.accelerator is not None
        return self._dealt.get((raw_id, node.name), (0,) if only_one else ())

    def _ask(self, tracked: TrackedJob) -> Steps[None]:
        try:
            tracked.gpus = yield from FetchGpus(tracked.job).ask()
            self._on_learned(tracked.job.nodes)
        finally:
            self._asking -= 1


def _in_doubt(job: Job, node: Node) -> bool:
    """Whole GPUs of one model are alike, and the node's own record says which are taken."""
    wanted = job.request.accelerator
    if wanted is None or len(node.gpus) < 2:
        return False
    return wanted.name in SHARE_NAMES or len({gpu for gpu in node.gpus if wanted.model in (None, gpu.model)}) > 1
