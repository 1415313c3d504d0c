"""A job's life on its node: how each attempt ends, and what Slurm is told of that."""

import math
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.ending import COMPLETED, TIMEOUT, Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Job
from slurm_hetero.simulate.agents import GpuUse, SimulatedAgents
from slurm_hetero.simulate.hardware import Hardware, Outcome
from slurm_hetero.simulate.scenario import FAILS_AFTER_SECONDS, Arrival, Fate, SimNode, Truth
from slurm_hetero.simulate.slurm import SimulatedSlurm
from slurm_hetero.simulate.timeline import Timeline

LINGER_SECONDS = 30  # that a job which its device has failed waits to be requeued, if its owner allows that
_ERROR, _ILLEGAL_INSTRUCTION = Ending("FAILED", 1), Ending("FAILED", 128 + signal.SIGILL)
_ENDINGS = {
    Fate.COMPLETED: Ending(COMPLETED),
    Fate.FAILED: _ERROR,
    Fate.CANCELLED: Ending("CANCELLED"),
    Fate.TIMED_OUT: Ending(TIMEOUT),
}


@dataclass(slots=True, eq=False)
class _Attempt:
    job: Job
    arrival: Arrival


class Slurmd:
    def __init__(
        self,
        timeline: Timeline,
        slurm: SimulatedSlurm,
        nodes: Sequence[SimNode],
        truth: Truth,
        agents: SimulatedAgents | None,
        fails_after: float = FAILS_AFTER_SECONDS,
    ) -> None:
        self._timeline, self._slurm, self._agents, self._fails_after = timeline, slurm, agents, fails_after
        self._hardware = Hardware(timeline, nodes, truth, agents, self.finish)
        self._attempts: dict[int, _Attempt] = {}  # by raw id
        self.result = self._hardware.result
        self.on_end: Callable[[Outcome], None] = lambda _: None
        slurm.on_requeue = lambda job: self._end(job.raw_id, Fate.REQUEUED, None)

    def start(self, job: Job, arrival: Arrival, work: float | Failure, gpu_mib: float | None = None) -> None:
        """In place of its work, a job that cannot use this device has the reason."""
        node, attempt = job.nodes[0], _Attempt(job, arrival)
        self._attempts[job.raw_id] = attempt
        gpus = GpuUse(self._slurm.gpus(job)[node], gpu_mib) if gpu_mib else None
        self._hardware.start(job.raw_id, node, arrival, None if isinstance(work, Failure) else work, gpus)
        if isinstance(work, Failure):
            seconds = min(self._fails_after, job.time_limit or math.inf)
            self._after(seconds, attempt, partial(self.fail, job.raw_id, work))
        elif arrival.ends and job.time_limit:
            self._after(job.time_limit, attempt, partial(self.time_out, job.raw_id))

    def finish(self, raw_id: int) -> None:
        if (fate := self._attempts[raw_id].arrival.ends or Fate.COMPLETED) is Fate.FAILED:
            self.fail(raw_id, Failure.OWN)
        else:
            self._end(raw_id, fate, _ENDINGS[fate])

    def time_out(self, raw_id: int) -> None:
        self._end(raw_id, Fate.TIMED_OUT, _ENDINGS[Fate.TIMED_OUT])

    def fail(self, raw_id: int, failure: Failure, hidden: bool = False) -> None:
        """A `hidden` failure is followed by a line of the script that succeeds."""
        attempt = self._attempts[raw_id]
        job, node = attempt.job, self._hardware.nodes[attempt.job.nodes[0]]
        is_illegal = failure is Failure.ARCHITECTURE and kind_of(node.device) == "cpu"
        ending = _ENDINGS[Fate.COMPLETED] if hidden else _ILLEGAL_INSTRUCTION if is_illegal else _ERROR
        end = partial(self._end, raw_id, Fate.FAILED if failure is Failure.OWN else Fate.UNFIT, ending)
        if self._agents:
            self._agents.note_failure(node.name, raw_id, failure)
        if failure is not Failure.OWN and job.may_be_rescued:
            self._hardware.halt(raw_id, node.name)
            self._after(LINGER_SECONDS, attempt, end)
        else:
            end()

    def _after(self, seconds: float, attempt: _Attempt, call: Callable[[], None]) -> None:
        self._timeline.after(seconds, lambda: call() if self._attempts.get(attempt.job.raw_id) is attempt else None)

    def _end(self, raw_id: int, fate: Fate, ending: Ending | None) -> None:
        """Without an ending, Slurm has stopped the job itself."""
        self._hardware.end(raw_id, self._attempts.pop(raw_id).job.nodes[0], fate)
        if ending:
            self._slurm.end(str(raw_id), ending)
        self.on_end(self.result.outcomes[-1])
