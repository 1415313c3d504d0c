"""What a job asks of each node, from the words that squeue has for it."""

import functools
import math
import sys
from collections.abc import Mapping

from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.shape import Memory, Per, Shape
from slurm_hetero.slurm import words
from slurm_hetero.slurm.gres_options import accelerators_asked

FIELDS = (
    *("NumNodes", "MaxNodes", "NumCPUs", "MinCPUs", "NumTasks", "cpus-per-task", "NTPerCore", "SCT", "cpus-per-tres"),
    *("NTPerNode", "tres-alloc", "MinMemory", "mem-per-tres", "MinTmpDisk", "Licenses"),
    *("tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket"),
)
_MEMORY_OPTIONS = frozenset(["mem", "mem-per-cpu", "mem-per-gpu"])


def node_count(row: Mapping[str, str]) -> int:
    """For a waiting job, NumNodes is Slurm's guess, which can be above the most that it will give."""
    return max(1, min(int(row["NumNodes"]), words.number(row["MaxNodes"]) or sys.maxsize))


def with_fewest_nodes(row: Mapping[str, str]) -> Mapping[str, str]:
    """With --ntasks-per-gpu and --cpus-per-task, Slurm guesses at several nodes for a job that it then gives one."""
    return {**row, "NumNodes": words.fields(row["tres-alloc"].replace(",", " ")).get("node", row["NumNodes"])}


@functools.lru_cache(maxsize=4096)
def request_from(values: tuple[str, ...], options: tuple[str, ...] | None, waits: bool) -> tuple[Resources, Shape]:
    """`values` are those of FIELDS, and `options` the names of those that its owner gave, if known."""
    row = dict(zip(FIELDS, values, strict=True))
    nodes, cpus, tasks = node_count(row), int(row["NumCPUs"]), words.number(row["NumTasks"]) or 1
    per_task = words.number(row["cpus-per-task"]) or 1
    totals = words.fields(row["tres-alloc"].replace(",", " "))
    memory_mb = words.megabytes(totals.get("mem", "0"))
    request = Resources(math.ceil(cpus / nodes), memory_mb // nodes, _gres(row, nodes))
    if not waits:
        return request, Shape()
    on_each = words.number(row["NTPerNode"]) or 1  # a task stays on one node
    whole_tasks = (
        max(math.ceil(tasks / nodes), min(on_each, tasks if "ntasks" in (options or ()) else on_each)) * per_task
    )
    cores = max(request.cores, whole_tasks, words.number(row["MinCPUs"]) or 0)
    divisible = tasks > nodes or any(each.count > nodes for each in words.gres_list(row["tres-per-job"]))
    return request._replace(cores=cores), Shape(
        cpus_per_task=per_task,
        tasks_per_core=words.number(row["NTPerCore"]) or None,
        threads_per_core=words.number(row["SCT"].rpartition(":")[2]) or None,
        cpus_per_gpu=_per_gpu(row["cpus-per-tres"]),
        memory=_memory(row, memory_mb // int(totals.get("node", nodes)), cpus > nodes, options or ()),
        default_memory=options is None or _MEMORY_OPTIONS.isdisjoint(options),
        default_cpus=options is None or "cpus-per-task" not in options,
        disk_mb=words.megabytes(row["MinTmpDisk"]),
        may_span=divisible and "nodes" not in (options or ()),
        licensed=words.present(row["Licenses"]) is not None,
        tasks=whole_tasks // per_task,
    )


def request_of(given: Mapping[str, str], nodes: int) -> tuple[Resources, Shape]:
    """For a job that has not been submitted, from its options as sbatch prints them."""
    per_node = int(given.get("ntasks-per-node") or given.get("tasks-per-node") or 1)
    tasks, per_task = int(given.get("ntasks", nodes * per_node)), int(given.get("cpus-per-task", 1))
    if "ntasks-per-gpu" in given:
        tasks = int(given["ntasks-per-gpu"]) * gpus_named(given) or tasks
    cpus = tasks * per_task
    one_thread = given.get("hint") == "nomultithread"
    memory = words.megabytes(given.get("mem") or given.get("mem-per-cpu") or "0")

    def gpus(option: str) -> str:
        amounts = words.names(given.get(option, ""))
        return ",".join(f"gpu:{words.megabytes(each) if 'mem' in option else each}" for each in amounts)

    row = {
        "NumNodes": nodes,
        "MaxNodes": nodes,
        "NumCPUs": cpus,
        "MinCPUs": given.get("mincpus", 1),
        "NumTasks": tasks,
        "cpus-per-task": per_task,
        "NTPerNode": "",
        "NTPerCore": given.get("ntasks-per-core", ""),
        "SCT": given.get("threads-per-core", 1 if one_thread else ""),
        "cpus-per-tres": gpus("cpus-per-gpu"),
        "tres-alloc": f"mem={memory * (nodes if 'mem' in given else cpus)}",
        "MinMemory": memory,
        "mem-per-tres": gpus("mem-per-gpu"),
        "MinTmpDisk": given.get("tmp", 0),
        "Licenses": given.get("licenses", ""),
        "tres-per-node": f"{given.get('gres', '').replace('none', '')},{gpus('gpus-per-node')}",
        "tres-per-job": gpus("gpus"),
        "tres-per-task": f"{given.get('tres-per-task', '')},{gpus('gpus-per-task')}",
        "tres-per-socket": "",
    }
    request, shape = request_from(tuple(str(row[field]) for field in FIELDS), tuple(given), True)
    return request, shape._replace(memory=None) if shape.default_memory else shape


def gpus_named(given: Mapping[str, str]) -> int:
    """By the options of a job on one node."""
    asked = (gres for option, gres in accelerators_asked(given) if option != "ntasks-per-gpu")
    return sum(gres.count for gres in asked if gres.name == "gpu")


def _gres(row: dict[str, str], nodes: int) -> tuple[Gres, ...]:
    shares = {
        "tres-per-node": 1,
        "tres-per-socket": 1,
        "tres-per-job": 1 / nodes,
        "tres-per-task": math.ceil((words.number(row["NumTasks"]) or 1) / nodes),
    }
    gres: dict[tuple[str, str | None], Gres] = {}
    for field, share in shares.items():
        for entry in words.gres_list(row[field]):
            count = math.ceil(entry.count * share)
            if count > gres.get((entry.name, entry.model), entry._replace(count=0)).count:
                gres[entry.name, entry.model] = entry._replace(count=count)
    return tuple(gres.values())


def _per_gpu(text: str) -> int:
    return max((each.count for each in words.gres_list(text) if each.name == "gpu"), default=0)


def _memory(row: dict[str, str], node_mb: int, has_several_cpus: bool, options: tuple[str, ...]) -> Memory:
    """squeue does not say whether MinMemory is for each node or each CPU. Where in doubt, it is for each CPU."""
    # It shows a partition's DefMemPerGPU even for a job that has asked for its memory in another way.
    if (per_gpu := _per_gpu(row["mem-per-tres"])) and {"mem", "mem-per-cpu"}.isdisjoint(options):
        return Memory(per_gpu, Per.GPU)
    megabytes = words.megabytes(row["MinMemory"])
    is_all_of_it = megabytes == node_mb and (has_several_cpus or "mem" in options)
    return Memory(megabytes, Per.NODE if not megabytes or (is_all_of_it and "mem-per-cpu" not in options) else Per.CPU)
