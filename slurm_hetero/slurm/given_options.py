"""The options with which a waiting job's owner would submit it again. The mark names them, and Slurm has values."""

import math
import re

from slurm_hetero.model.job import Job, Mark
from slurm_hetero.model.shape import Per
from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.slurm.jobs import read_fields

Options = dict[str, object]  # of sbatch. One that is True takes no value, and one that is false is left out.

_IN_SQUEUE = {
    "job-name": "Name",
    "comment": "Comment",
    "wckey": "WCKey",
    "nice": "Nice",
    "container": "Container",
    "chdir": "WorkDir",
    "input": "StdIn",
    "output": "StdOut",
    "error": "StdErr",
    "mincpus": "MinCPUs",
    "ntasks-per-node": "NTPerNode",
    "tasks-per-node": "NTPerNode",
    "tres-bind": "tres-bind",
}
_IN_SCONTROL = {"mail-user": "MailUser", "mail-type": "MailType", "time-min": "TimeMin"}
_ALWAYS_SENT = ("job-name", "chdir")
_IF_UNTOLD = ("time", "account", "qos", "constraint", "tmp", "exclusive", "ntasks", "nodes", "cpus-per-task")
# Their values are not kept as they were given, so a rule is shown only that there was one.
_STAND_INS: Options = {"begin": "now", "dependency": "singleton", "acctg-freq": "task=30", "cpu-freq": "high"}
_STAND_INS |= {"gpu-bind": "closest", "gpu-freq": "high", "kill-on-invalid-dep": "yes", "hint": "nomultithread"}
_STAND_INS |= dict.fromkeys(("hold", "requeue", "no-requeue"), True)


def given_options(commands: Commands, job: Job) -> Options:
    """But for its partition and devices. What Slurm or the site filled in is left out: a rule may fill in another."""
    mark, shape = job.mark or Mark(), job.shape
    given = {*_ALWAYS_SENT, *(_IF_UNTOLD if mark.options is None else mark.options)}
    given |= {"time"} if any(each.needs.seconds for each in mark.variants) else set()
    given |= set() if shape.default_cpus else {"cpus-per-task"}
    given |= {"ntasks"} if "ntasks-per-gpu" in given else set()
    shown = read_fields(commands, job, sorted({field for name, field in _IN_SQUEUE.items() if name in given}))
    if job.raw_id and not given.isdisjoint(_IN_SCONTROL):
        text = commands.run("scontrol", "show", "job", str(job.raw_id))
        shown |= re.findall(rf"\b({'|'.join(_IN_SCONTROL.values())})=(\S+)", text)
    known: Options = {
        **_STAND_INS,
        **{name: shown.get(field) for name, field in (_IN_SQUEUE | _IN_SCONTROL).items()},
        "array": job.tasks and str(job.tasks.indexes[0][0]),
        "nodes": job.node_count,
        "ntasks": job.node_count * shape.tasks,
        "cpus-per-task": shape.cpus_per_task,
        "ntasks-per-core": shape.tasks_per_core,
        "threads-per-core": "hint" not in given and shape.threads_per_core,
        "time": job.time_limit and math.ceil(job.time_limit / 60),
        "account": job.account,
        "qos": job.qos,
        "constraint": words.constraint(job.features),
        "exclude": words.host_list(job.excluded),
        "tmp": shape.disk_mb,
        "exclusive": job.exclusive,
    }
    options = {name: value for name, value in known.items() if name in given}
    if shape.memory and not shape.default_memory:
        options["mem" if shape.memory.per is Per.NODE else f"mem-per-{shape.memory.per}"] = str(shape.memory.megabytes)
    return options
