"""A job that has not been submitted, from its options as Slurm's commands print them."""

from collections.abc import Mapping

from slurm_hetero.model.draft import Draft
from slurm_hetero.naming.script import Reading
from slurm_hetero.slurm import words
from slurm_hetero.slurm.option_classes import unmodelled_option
from slurm_hetero.slurm.requests import gpus_named, request_of
from slurm_hetero.slurm.sbatch import Tested


def why_left(options: Mapping[str, str], node_count: int) -> str | None:
    if option := unmodelled_option(tuple(options), node_count > 1, gpus_named(options) > 0):
        return f"it has --{option}"
    if (sharing := options.get("exclusive")) in ("user", "mcs", "topo"):
        return f"it has --exclusive={sharing}"
    if words.feature_sets(options.get("constraint", "")) is None:
        return "its --constraint has counts, brackets, or & and | without parentheses"
    return "it takes a range of nodes" if len(set(options.get("nodes", "1").split("-"))) > 1 else None


def draft_of(
    tested: Tested,
    default_seconds: float | None,
    reading: Reading,
    devices: tuple[str, ...],
    app: str | None,
    size: float | None,
) -> Draft:
    """Raises ValueError."""
    given, nodes = tested.options, tested.node_count
    request, shape = request_of(given, nodes)
    partitions = tuple(given.get("partition", "").split(","))
    return Draft(
        partitions=partitions if len(partitions) > 1 else (tested.partition,),
        own_partition="partition" in given,
        node_count=nodes,
        cores=request.cores,
        memory_mb=request.memory_mb,
        shape=shape,
        gres=",".join(map(words.gres_text, request.gres)),
        time_limit=words.seconds(given["time"]) or None if "time" in given else default_seconds,
        constraint=given.get("constraint", ""),
        exclude=given.get("exclude", ""),
        exclusive="exclusive" in given,
        account=given.get("account"),
        qos=given.get("qos"),
        devices=devices,
        claimed=app,
        command=reading.name,
        script_kind=reading.kind,
        size=size,
    )
