"""From the jobs in accounting to a warm start, in the service's own terms: its devices, and users' ids."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from slurm_hetero.accounting.export import INTERACTIVE, Accounted, LeftOut, left_out_notes
from slurm_hetero.model.device import CPU
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.run import NEAR_LIMIT
from slurm_hetero.model.text import counted
from slurm_hetero.model.warm_start import Ended, WarmStart
from slurm_hetero.warm.habits import Habits
from slurm_hetero.warm.speeds import Batches

_SEEN = "that started after the service had begun to learn"
_NO_LENGTH = "of which the time says nothing: interactive, preempted, out of memory or on a failed node"
_NO_DEVICE = "on several models, or on nodes or GPUs that Slurm no longer has"
_NO_USER = "of users whom this host does not know, except for the speeds"


class Read(NamedTuple):
    warm: WarmStart
    notes: list[str]


def warm_start_of(
    jobs: Iterable[Accounted | LeftOut],
    nodes: Mapping[str, Node],
    uid_of: Callable[[str], int | None],
    before: float = math.inf,
) -> Read:
    """`nodes` are as the service names them. It has seen for itself the jobs that did not start `before`."""
    batches, habits, unread, unused = Batches(), Habits(), Counter[LeftOut](), Counter[str]()
    uid_of, shows_requests = functools.cache(uid_of), False

    @functools.lru_cache(maxsize=100_000)
    def device_on(name: str, unit: str, device: str) -> str | None:
        return _device(nodes[name], unit, device) if name in nodes else None

    for job in jobs:
        if isinstance(job, LeftOut) or job.end is None:
            unread[job if isinstance(job, LeftOut) else LeftOut.UNFINISHED] += 1
            continue
        seconds, held = max(1, round(job.end - job.start - job.suspended)), job.allocation
        device, *others = {device_on(name, held.unit, held.device) for name in job.nodes}
        if job.start >= before:
            unused[_SEEN] += 1
        elif (ended := _ended(job, seconds)) is None or INTERACTIVE.match(job.app):
            unused[_NO_LENGTH] += 1
        elif device is None or others:
            unused[_NO_DEVICE] += 1
        else:
            shows_requests |= bool(job.submit and job.demands)
            if ":" in device:
                is_typed = any(each.model and each.name == held.unit for each in nodes[job.nodes[0]].total.gres)
                batches.add(job, device, seconds, ended, hides_type=is_typed and ":" not in held.device)
            if (user := uid_of(job.user)) is None:
                unused[_NO_USER] += 1
            else:
                habits.add(user, job, device, seconds, ended)
    devices, kept = habits.kept()
    notes = [*left_out_notes(unread), *(f"Left out: {counted(count, 'job')} {why}." for why, count in unused.items())]
    if kept and not shows_requests:
        notes.append("To compare models, the export needs the columns Eligible, ReqTRES and Constraints.")
    return Read(WarmStart(speeds=tuple(batches.speeds()), devices=devices, habits=kept), notes)


def _device(node: Node, unit: str, accounted: str) -> str | None:
    if unit == CPU:
        return node.device_for(Resources(1))
    wanted = Gres(unit, None, 1)
    if model := accounted.partition(":")[2]:  # the export's reader has put it in lower case
        types = (each.model for each in node.total.gres if each.model and each.model.lower() == model)
        wanted = wanted._replace(model=next(types, model))
    has_it = any(each.serves(wanted) for each in node.total.gres)
    return node.device_for(Resources(1, gres=(wanted,))) if has_it else None


def _ended(job: Accounted, seconds: int) -> Ended | None:
    if not job.state:
        return Ended.TIMEOUT if seconds >= NEAR_LIMIT * (job.limit or math.inf) else Ended.COMPLETED
    return Ended.__members__.get(job.state.split()[0].removesuffix("+"))  # CANCELLED by 1000
