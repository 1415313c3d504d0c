"""The calls to pyslurm, as its own process makes them."""

from collections.abc import Iterable
from typing import Any

import pyslurm


def version() -> str:
    return str(pyslurm.__version__)


def scripts(jobs: Iterable[int]) -> list[str | None] | None:
    """None if one of them is not UTF-8."""
    try:
        return list(map(_script, jobs))
    except UnicodeError:
        return None


def update(changes: Iterable[tuple[int, dict[str, Any]]]) -> list[str | None]:
    return [_update(*each) for each in changes]


def _script(job: int) -> str | None:
    try:
        return str(pyslurm.Job(job).get_batch_script())[: 64 * 1024]
    except pyslurm.RPCError:
        return None


def _update(job: int, changes: dict[str, Any]) -> str | None:
    try:
        pyslurm.Job(job).modify(pyslurm.JobSubmitDescription(**changes))
    except pyslurm.RPCError as error:
        return str(error)
    return None
