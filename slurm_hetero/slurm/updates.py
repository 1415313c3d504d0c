"""An update, in the words of `scontrol update`."""

import math
import re
from dataclasses import replace

from slurm_hetero.model.job import STALE, Job, Update
from slurm_hetero.model.shape import Per
from slurm_hetero.model.variant import Needs
from slurm_hetero.slurm import words
from slurm_hetero.slurm.comment import write_comment
from slurm_hetero.slurm.host_digest import digest
from slurm_hetero.slurm.host_lists import fold_without

# Slurm turns a past time into the present. It reads `now` as a local time, which is ambiguous as clocks go back.
_AT_ONCE = 1_000_000
# hetero.lua refuses an update whose wait-for-switch is this plus any other revision than the job's, in these words.
_IF_REVISION, _NOT_NOW = 1_000_000_000, "Job can not be altered now"


def update_command(job: Job, update: Update, tres_per_task: str = "") -> list[str]:
    fields, mark = [], update.mark
    if update.partitions is not None:
        fields.append(f"Partition={','.join(update.partitions)}")
    if (excluded := update.excluded) is not None:
        lists = words.host_list(excluded.own), fold_without(excluded.among, excluded.but | excluded.own)
        text = ",".join(filter(None, lists))
        fields.append(f"ExcNodeList={text}")
        if mark and mark.excludes:
            mark = replace(mark, excluded_digest=digest(text))
    # For a task that runs, Slurm refuses an empty list, and the rest of the update with it.
    reaches_all_tasks = job.tasks and job.is_whole_array and not job.tasks.can_be_named and mark
    if update.unpin or reaches_all_tasks:
        fields.append("ReqNodeList=")
    if update.add_gres is not None:
        fields.append(f"Gres={','.join(map(words.gres_text, (*job.request.gres, update.add_gres)))}")
    if update.needs is not None:
        fields += _needs(job, update.needs, tres_per_task)
    if mark is not None:
        fields.append(f"AdminComment={write_comment(mark, job.site_comment)}")
    if update.open_gate or update.gate is not None:
        fields.append(f"StartTime=uts{_AT_ONCE if update.open_gate else update.gate}")
    if update.reset_age:
        fields.append("ResetAccrueTime")
    if job.revision is not None:
        fields.append(f"wait-for-switch={_IF_REVISION + job.revision % _IF_REVISION}")
    return ["update", f"JobId={_target(job)}", *fields]


def refusal_from(complaint: str | None) -> str | None:
    return STALE if _NOT_NOW in (complaint or "") else complaint


def _needs(job: Job, needs: Needs, tres_per_task: str) -> list[str]:
    fields = []
    if needs.cpus:  # by itself, CPUsPerTask leaves the job with as many CPUs as before
        total = job.shape.tasks * needs.cpus
        fields += [f"CPUsPerTask={needs.cpus}", f"NumCPUs={total}-{total}", f"MinCPUsNode={needs.cpus}"]
        # From Slurm 23.11, srun gives up if this says another number.
        if (in_step := re.sub(r"\b(cpu[:=])\d+", rf"\g<1>{needs.cpus}", tres_per_task)) != tres_per_task:
            fields.append(f"TresPerTask={in_step}")
    if needs.memory:
        fields.append(f"MinMemory{'CPU' if needs.memory.per is Per.CPU else 'Node'}={needs.memory.megabytes}")
    if needs.seconds:
        fields.append(f"TimeLimit={'UNLIMITED' if math.isinf(needs.seconds) else round(needs.seconds / 60)}")
    return fields


def _target(job: Job) -> str:
    """An array's bare id would also reach the tasks that have records, and steering, of their own."""
    if not (job.tasks and job.is_whole_array):
        return job.id
    if not job.tasks.can_be_named:  # so none of its tasks is given a record of its own before it starts
        return str(job.tasks.array)
    spans = (f"{each[0]}-{each[-1]}" if each.step == 1 else ",".join(map(str, each)) for each in job.tasks.indexes)
    return f"{job.tasks.array}_[{','.join(spans)}]"
