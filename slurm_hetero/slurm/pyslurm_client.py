"""The pyslurm back end, for the calls that each job costs: its script, and most updates.

Reads go by squeue. A poll is no cheaper with pyslurm, which also cannot ask for one user's jobs, and gives only one
record of an array. pyslurm runs in a process of its own, since its calls hold the interpreter's lock and take
no timeout.
"""

import contextlib
import importlib.util
import logging
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from slurm_hetero.model.job import Job, Update
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import TIMEOUT_SECONDS, SlurmError
from slurm_hetero.slurm.updates import refusal_from, update_command
from slurm_hetero.worker_process import WorkerProcess

log = logging.getLogger(__name__)
_ARGUMENTS: dict[str, Callable[[str], dict[str, object]]] = {  # for each field of scontrol's that pyslurm can set
    "ExcNodeList": lambda nodes: {"excluded_nodes": nodes},
    "AdminComment": lambda text: {"admin_comment": text},
    "StartTime": lambda _: {"begin_time": int(time.time())},
    # Its `switches` raises NameError. hetero.lua also takes the value from this field, which an update ignores.
    "wait-for-switch": lambda seconds: {"accounting_gather_frequency": {"hetero.wait4switch": f"{seconds};"}},
}
_MOST_AT_ONCE = 24  # beyond this, several scontrol side by side are quicker with a busy slurmctld


class PySlurm(Slurm):
    def __init__(self, environment: Mapping[str, str] | None = None, calls_a_second: float | None = None) -> None:
        super().__init__(environment, calls_a_second)
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        module = "slurm_hetero.slurm.pyslurm_worker"
        self._worker = WorkerProcess(module, TIMEOUT_SECONDS, env=self._commands.environment, **quiet)
        self.pyslurm_version = self._call("version")

    def _call(self, function: str, *batches: Sequence[object]) -> Any:
        self._commands.wait_for_turn(sum(map(len, batches)))
        try:
            return self._worker.call(function, *batches)
        except ChildProcessError as error:
            raise SlurmError(f"pyslurm {error}. Is slurmctld up?") from error

    def scripts(self, wanted: Sequence[Job]) -> list[str | None]:
        if 0 < len(wanted) <= _MOST_AT_ONCE:
            with contextlib.suppress(SlurmError):
                if scripts := self._call("scripts", [job.raw_id for job in wanted]):
                    return list(scripts)
        return super().scripts(wanted)

    def update(self, changes: Sequence[tuple[Job, Update]]) -> list[str | None]:
        """pyslurm cannot empty a field, or name some of an array's tasks."""
        fields = [dict(word.partition("=")[::2] for word in update_command(*change)[2:]) for change in changes]
        simple = all(
            name in _ARGUMENTS and value and value.isascii() for each in fields for name, value in each.items()
        )
        if (
            not simple
            or not 0 < len(changes) <= _MOST_AT_ONCE
            or any(job.id != str(job.raw_id) or job.tasks or job.excluded or update.gate for job, update in changes)
        ):
            return super().update(changes)
        calls = [
            (
                job.raw_id,
                {key: given for name, value in each.items() for key, given in _ARGUMENTS[name](value).items()},
            )
            for (job, _), each in zip(changes, fields, strict=True)
        ]
        return list(map(refusal_from, self._call("update", calls)))


def best_back_end(calls_a_second: float | None = None) -> Slurm:
    """pyslurm if it imports. It does only beside the Slurm that it was built for."""
    if importlib.util.find_spec("pyslurm"):
        try:
            slurm = PySlurm(calls_a_second=calls_a_second)
        except SlurmError as error:
            log.warning("using Slurm's commands, since pyslurm does not start: %s", error)
        else:
            log.info("using pyslurm %s", slurm.pyslurm_version)
            return slurm
    return Slurm(calls_a_second=calls_a_second)
