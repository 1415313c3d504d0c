"""Jobs, from the rows of squeue."""

import math
from collections.abc import Mapping
from dataclasses import replace

from slurm_hetero.model.job import ArrayTasks, Job, Mark, State
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm import words
from slurm_hetero.slurm.comment import read_comment

_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "UserID", "GroupID", "Account", "QOS"),
    *("State", "Reason", "PriorityLong", "Dependency", "RestartCnt", "BatchFlag", "admin_comment"),
    *("Partition", "Reservation", "ReqNodes", "Feature", "Prefer", "OverSubscribe"),
    *("NumNodes", "MaxNodes", "NumCPUs", "NumTasks", "tres-alloc"),
    *("tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket"),
    *("TimeLimit", "EligibleTime", "StartTime", "EndTime", "Deadline", "NodeList", "BatchHost"),
)
Row = Mapping[str, str]

_FAILED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_WAITING_REASONS = ("None", "Resources", "Priority", "BeginTime", "Nodes required", "ReqNodeNotAvail, May be")
_STUCK_REASONS = ("BadConstraints", "ReqNodeNotAvail", "PartitionConfig", "PartitionNodeLimit")


def fields(version: tuple[int, ...]) -> tuple[str, ...]:
    """Slurm 26.05 split --exclusive off from OverSubscribe, where NO now means something else."""
    return (*_FIELDS, "Exclusive") if version >= (26, 5) else _FIELDS


def job_from_row(row: Row) -> Job:
    """Raises ValueError for a row that makes no sense. A row does not hold the excluded nodes."""
    mark, site_comment = read_comment(words.present(row["admin_comment"]) or "")
    features = words.feature_sets(row["Feature"])
    tasks = ArrayTasks(int(row["ArrayJobID"]), *words.array_indexes(row["ArrayTaskID"]))
    return Job(
        id=int(row["JobID"]),
        name=_name(row),
        user=int(row["UserID"]),
        state=_state(row),
        partitions=tuple(row["Partition"].split(",")),
        request=_request(row),
        group=int(row["GroupID"]),
        account=words.present(row["Account"]),
        qos=words.present(row["QOS"]),
        priority=int(row["PriorityLong"]),
        tasks=tasks if tasks.indexes else None,
        features=features or (),
        exclusive=row["Exclusive"] != "NO" if "Exclusive" in row else row["OverSubscribe"] not in ("OK", "YES"),
        batch=row["BatchFlag"] != "0",
        unsteerable=_why_unsteerable(row, mark, features is not None),
        time_limit=words.seconds(row["TimeLimit"]),
        eligible=words.number(row["EligibleTime"]),
        start=words.number(row["StartTime"]),
        end=words.number(row["EndTime"]),
        restarts=int(row["RestartCnt"]),
        nodes=words.hosts(row["NodeList"]),
        batch_node=words.present(row["BatchHost"]),
        mark=mark,
        site_comment=site_comment,
    )


def _name(row: Row) -> str:
    if words.number(row["HetJobID"]):
        return f"{row['HetJobID']}+{row['HetJobOffset']}"
    return f"{row['ArrayJobID']}_{row['ArrayTaskID']}" if row["ArrayTaskID"].isdecimal() else row["JobID"]


def _state(row: Row) -> State:
    if row["State"] != "PENDING":
        known = {"RUNNING": State.RUNNING, "COMPLETED": State.SUCCEEDED}
        return State.FAILED if row["State"] in _FAILED else known.get(row["State"], State.BETWEEN)
    if row["Reason"].startswith(_WAITING_REASONS) and row["PriorityLong"] != "0":
        return State.BLOCKED if words.present(row["Dependency"]) else State.WAITING
    return State.STUCK if row["Reason"].startswith(_STUCK_REASONS) else State.BLOCKED


def _request(row: Row) -> Resources:
    nodes = max(1, int(row["NumNodes"]))
    totals = dict(entry.split("=", 1) for entry in row["tres-alloc"].split(",") if "=" in entry)
    shares = {
        "tres-per-node": 1,
        "tres-per-socket": 1,
        "tres-per-job": 1 / nodes,
        "tres-per-task": (words.number(row["NumTasks"]) or 1) / nodes,
    }
    gres: dict[tuple[str, str | None], Gres] = {}
    for field, share in shares.items():
        for entry in words.gres_list(row[field]):
            count = math.ceil(entry.count * share)
            if count > gres.get((entry.name, entry.model), replace(entry, count=0)).count:
                gres[entry.name, entry.model] = replace(entry, count=count)
    return Resources(
        cores=math.ceil(int(row["NumCPUs"]) / nodes),
        memory_mb=words.megabytes(totals.get("mem", "0")) // nodes,
        gres=tuple(gres.values()),
    )


def _why_unsteerable(row: Row, mark: Mark | None, features_understood: bool) -> str | None:
    reasons = {
        "heterogeneous jobs are not steered": words.number(row["HetJobID"]),
        "interactive jobs are not steered": row["BatchFlag"] == "0",
        "it has a deadline, which any wait could make it miss": words.number(row["Deadline"]),
        "it names its own nodes": words.present(row["ReqNodes"]),
        "it runs in a reservation": words.present(row["Reservation"]),
        "it has a preference of its own (--prefer or --batch)": words.present(row["Prefer"])
        or (mark and mark.own_batch_node),
        "its --constraint has counts, brackets, or & and | without parentheses": not features_understood,
        "jobs on several nodes are not steered": max(int(row["NumNodes"]), words.number(row["MaxNodes"]) or 0) > 1,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
