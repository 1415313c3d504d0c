"""Sends updates with scontrol, each as the user who should make it."""

import itertools
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from slurm_hetero.model.job import GATE_SECONDS, Job, Update
from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.slurm.groups import Account, account_of
from slurm_hetero.slurm.jobs import read_fields
from slurm_hetero.slurm.updates import refusal_from, update_command

Change = tuple[Job, Update]
_RETRY_SECONDS = 0.02
_TRIES = 40  # Slurm 26.05 without accounting refuses a change of partition at random
_FROZEN = (
    "it excludes a node that has left slurm.conf, so any update would make Slurm drop its owner's exclusions. "
    "Put that node back as State=FUTURE, or have the job submitted again"
)


def send(commands: Commands, changes: Sequence[Change]) -> list[str | None]:
    """Returns why each was refused."""
    lost = _lost_nodes(commands, [job for job, _ in changes])
    # From 23.02, Slurm refuses every update of such a job, and from then on ignores its exclusions.
    frozen = {
        job.id for job, _ in changes if lost.get(job.id) and job.excluded - lost[job.id] and commands.version >= (23, 2)
    }
    sendable = ((job, _without(update, lost.get(job.id))) for job, update in changes if job.id not in frozen)
    refusals: list[str | None] = []
    for by_owner, group in itertools.groupby(sendable, key=_is_owners):
        refusals += (_send_as_owner if by_owner else _send_as_admin)(commands, list(group))
    answers = map(refusal_from, refusals)
    return [_FROZEN if job.id in frozen else next(answers) for job, _ in changes]


def _is_owners(change: Change) -> bool:
    """An administrator's change of a job's time or size exempts it from those limits. But only one can write a mark."""
    _, update = change
    return update.needs is not None and update.mark is None


def _send_as_admin(commands: Commands, changes: Sequence[Change]) -> list[str | None]:
    lines = [_line(commands, *change) for change in changes]
    # A task must be split off before the rest of its array is updated.
    in_order = any(job.is_whole_array for job, _ in changes)
    refusals = (commands.scontrol_each if in_order else commands.scontrol_at_once)(lines)
    return [_insist(commands, line, refusal, None) for line, refusal in zip(lines, refusals, strict=True)]


def _send_as_owner(commands: Commands, changes: Sequence[Change]) -> list[str | None]:
    asked = ((_line(commands, job, update), account_of(job.user, job.group)) for job, update in changes)
    return [_insist(commands, line, commands.scontrol(line, as_user=owner), owner) for line, owner in asked]


def _line(commands: Commands, job: Job, update: Update) -> list[str]:
    shown = read_fields(commands, job, ["tres-per-task"]) if update.needs and update.needs.cpus else {}
    return update_command(job, update, shown.get("tres-per-task", ""))


def _insist(commands: Commands, line: Sequence[str], refusal: str | None, user: Account | None) -> str | None:
    for _ in range(_TRIES):
        if "temporarily unavailable" not in (refusal or ""):
            break
        time.sleep(_RETRY_SECONDS)
        refusal = commands.scontrol(line, as_user=user)
    return refusal


def _without(update: Update, lost: frozenset[str] | None) -> Update:
    """Slurm takes no list that names such a node."""
    if not (lost and update.excluded):
        return update
    return replace(update, excluded=replace(update.excluded, own=update.excluded.own - lost))


def _lost_nodes(commands: Commands, jobs: Sequence[Job]) -> dict[str, frozenset[str]]:
    """Those that have left slurm.conf, among the exclusions of each job whose owner made some of them."""
    at_risk = [job for job in jobs if job.excluded and (job.submitted or 0) < time.time() - GATE_SECONDS]
    if not at_risk:
        return {}
    listed = words.host_set(",".join(commands.run("sinfo", "--all", "--noheader", "--format=%N").split()))

    def excluded(job: Job) -> frozenset[str]:
        if not (job.mark and job.mark.excludes):
            return job.excluded
        lines = commands.run("squeue", "--all", "--noheader", f"--jobs={job.raw_id}", "--format=%A %x", check=False)
        return words.host_set(dict(each.partition(" ")[::2] for each in lines.splitlines()).get(str(job.raw_id), ""))

    unlisted = {job.id: excluded(job) - listed for job in at_risk}
    # sinfo leaves out future nodes, and those in no partition.
    names = words.host_list(frozenset[str]().union(*unlisted.values()))
    shown = names and commands.run("scontrol", "--all", "--future", "show", "node", names, check=False)
    return {job: own - set(re.findall(r"^NodeName=(\S+)", shown, flags=re.MULTILINE)) for job, own in unlisted.items()}
