"""Jobs, from the rows of squeue."""

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.job import ArrayTasks, Blocker, Job, Mark, State
from slurm_hetero.slurm import log_paths, requests, words
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.slurm.comment import PREFIX, read_comment
from slurm_hetero.slurm.host_digest import digest
from slurm_hetero.slurm.option_classes import unmodelled_option

_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "UserID", "GroupID", "Account", "QOS"),
    *("State", "Reason", "PriorityLong", "Dependency", "RestartCnt", "BatchFlag", "admin_comment"),
    *("Partition", "Reservation", "ReqNodes", "Feature", "Prefer", "OverSubscribe", "Contiguous", "ReqSwitch"),
    *("NTPerSocket", "CoreSpec", "BurstBuffer", "Reboot", "Wait4Switch", "SchedNodes", "exit_code", *requests.FIELDS),
    *("TimeLimit", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "Deadline", "NodeList", "BatchHost"),
    *("Requeue", *log_paths.FIELDS),
)
EXCLUDED = "ExcNodes"
Row = Mapping[str, str]

_FAILED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_WAITING_REASONS = ("None", "Resources", "Priority", "BeginTime", "Nodes required", "ReqNodeNotAvail, May be")
# A revision's last digit says what the owner has edited: the exclusions, even to the same nodes, or the partition.
_OWN_EXCLUSIONS, _OWN_PARTITION = (3, 6), (4, 5, 6)
_ENDLESS = "365-00:00:00"  # what backfill makes of UNLIMITED as it starts a job
_shared_int = functools.lru_cache(maxsize=256)(int)  # one object for all the jobs of a user, or of an array
_STUCK_REASONS = ("BadConstraints", "ReqNodeNotAvail", "PartitionConfig", "PartitionNodeLimit")


def fields(version: tuple[int, ...]) -> tuple[str, ...]:
    """Slurm 26.05 split --exclusive off from OverSubscribe, where NO now means something else."""
    return (*_FIELDS, *(EXCLUDED,) * (version >= (24, 11)), *("Exclusive",) * (version >= (26, 5)))


def read_fields(commands: Commands, job: Job, names: Sequence[str]) -> dict[str, str]:
    """Those that are set, of the ones that are too seldom needed for a poll. A draft has none."""
    if not job.raw_id:
        return {}
    table = commands.table(["squeue", "--all", "--states=all", f"--jobs={job.raw_id}"], ["JobID", *names])
    rows = (row for row in map(table.row, table.lines()) if row.pop("JobID") == str(job.raw_id))
    return {name: text for name, text in next(rows, {}).items() if words.present(text)}


def may_be_gated(line: str, now: float) -> bool:
    return any(int(gate) > now for gate in re.findall(r"gate=(\d{1,12})", line))


def needs_exclusions(line: str) -> bool:
    """Whether it may be of a job that is yet to be placed, or rescued."""
    return PREFIX in line and ("PENDING" in line or "retry=" in line)


def gpus_by_node(details: str) -> dict[str, tuple[int, ...]]:
    """From `scontrol --details show job`."""
    lines = re.findall(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)$", details, flags=re.MULTILINE)
    return {
        name: words.gpus_in_use(gres, ("gpu", *SHARE_NAMES)) for names, gres in lines for name in words.hosts(names)
    }


def job_from_row(row: Row) -> Job:
    """Raises ValueError for a row that makes no sense."""
    mark, site_comment = read_comment(words.present(row["admin_comment"]) or "")
    if mark and row["State"] == "PENDING" and "ntasks-per-gpu" in (mark.options or ()):
        row = requests.with_fewest_nodes(row)
    features = words.feature_sets(row["Feature"])
    tasks = ArrayTasks(_shared_int(row["ArrayJobID"]), *words.array_indexes(row["ArrayTaskID"]))
    state, node_count = _state(row, mark), requests.node_count(row)
    pinned = mark is not None and mark.pinned and {row["ReqNodes"]} == mark.to
    # An exclusion is spelled out only for a job that may yet be placed, and ours never: it can be very long.
    excluded, edited, revision = words.host_set(""), False, _revision(row)
    if mark and (row["State"] == "PENDING" or (mark.retry and state is State.RUNNING)):
        mark = replace(mark, own_partition=True) if (digit := (revision or 0) % 10) in _OWN_PARTITION else mark
        ours = mark.excludes and digit not in _OWN_EXCLUSIONS and mark.excluded_digest == digest(row[EXCLUDED])
        excluded, edited = mark.excluded_before if ours else words.host_set(row[EXCLUDED]), mark.excludes and not ours
        if edited and mark.barred and digit not in _OWN_EXCLUSIONS and excluded == mark.excluded_before | mark.barred:
            excluded, edited = mark.excluded_before, bool(mark.to)  # hetero.lua has taken off all but its bars
    values = tuple(row[field] for field in requests.FIELDS)
    request, shape = requests.request_from(values, mark.options if mark else None, row["State"] == "PENDING")
    batch_node = words.present(sys.intern(row["BatchHost"]))
    return Job(
        raw_id=int(row["JobID"]),
        id=_id(row),
        user=_shared_int(row["UserID"]),
        state=state,
        partitions=_partitions(row["Partition"]),
        request=request,
        node_count=node_count,
        shape=shape,
        group=_shared_int(row["GroupID"]),
        account=words.present(sys.intern(row["Account"])),
        qos=words.present(sys.intern(row["QOS"])),
        priority=_shared_int(row["PriorityLong"]),
        tasks=tasks if tasks.indexes else None,
        features=features or (),
        excluded=excluded,
        edited=edited,
        pinned=pinned,
        exclusive=row["Exclusive"] != "NO" if "Exclusive" in row else row["OverSubscribe"] not in ("OK", "YES"),
        batch=row["BatchFlag"] != "0",
        unsteerable=_why_unsteerable(row, mark, features is not None, pinned),
        time_limit=None if row["TimeLimit"] == _ENDLESS else words.seconds(row["TimeLimit"]),
        submitted=words.number(row["SubmitTime"]),
        eligible=words.number(row["EligibleTime"]),
        start=words.number(row["StartTime"]),
        end=words.number(row["EndTime"]),
        has_error=row["State"] in ("FAILED", "OUT_OF_MEMORY"),
        ending=_ending(row) if state in (State.SUCCEEDED, State.FAILED) else None,
        ntasks=words.number(row["NumTasks"]) or 1,
        restarts=int(row["RestartCnt"]),
        may_requeue=row["Requeue"] == "1",
        nodes=words.hosts(row["NodeList"]),
        batch_node=batch_node if row["BatchFlag"] != "0" else None,  # or it is where srun runs
        logs=log_paths.log_paths(row),
        planned_nodes=words.hosts(row["SchedNodes"]) if state is State.WAITING else (),
        mark=mark,
        site_comment=site_comment,
        reason=_reason(row),
        blocker=_blocker(row) if state is State.BLOCKED else None,
        depends_on=tuple(map(int, re.findall(r":(\d+)", row["Dependency"]))),
        revision=revision,
    )


def _ending(row: Row) -> Ending:
    """A job that was refused has the status 1, which reads as SIGHUP."""
    return words.ending(row["State"], row["exit_code"]) if words.present(row["NodeList"]) else Ending(row["State"])


def _reason(row: Row) -> str | None:
    """Without the list of nodes that some have, which can be very long."""
    has_any = not words.present(row["NodeList"]) and row["Reason"] != "None"
    return sys.intern(row["Reason"].partition(", UnavailableNodes")[0]) or None if has_any else None


def _revision(row: Row) -> int | None:
    """hetero.lua keeps it as the time to wait for --switches, in a job that has none."""
    return None if words.number(row["ReqSwitch"]) else int(words.seconds(row["Wait4Switch"]) or 0)


def _id(row: Row) -> str:
    if words.number(row["HetJobID"]):
        return f"{row['HetJobID']}+{row['HetJobOffset']}"
    return f"{row['ArrayJobID']}_{row['ArrayTaskID']}" if row["ArrayTaskID"].isdecimal() else row["JobID"]


@functools.lru_cache(maxsize=1024)
def _partitions(text: str) -> tuple[str, ...]:
    return tuple(text.split(","))


def _state(row: Row, mark: Mark | None) -> State:
    if row["State"] != "PENDING":
        known = {"RUNNING": State.RUNNING, "CONFIGURING": State.RUNNING, "COMPLETED": State.SUCCEEDED}
        return State.FAILED if row["State"] in _FAILED else known.get(row["State"], State.BETWEEN)
    # A throttled array starts its next task the moment that one ends, so its steering has to be in place by then.
    throttled = mark is not None and row["Reason"] == "JobArrayTaskLimit" and not row["ArrayTaskID"].isdecimal()
    if (throttled or row["Reason"].startswith(_WAITING_REASONS)) and row["PriorityLong"] != "0":
        return State.BLOCKED if words.present(row["Dependency"]) else State.WAITING
    return State.STUCK if row["Reason"].startswith(_STUCK_REASONS) else State.BLOCKED


def _blocker(row: Row) -> Blocker | None:
    if row["PriorityLong"] == "0":
        return Blocker.HOLD
    if words.present(row["Dependency"]):
        return None if "(failed)" in row["Dependency"] and "?" not in row["Dependency"] else Blocker.DEPENDENCY
    return Blocker.THROTTLE if row["Reason"] == "JobArrayTaskLimit" else None


def _why_unsteerable(row: Row, mark: Mark | None, features_understood: bool, pinned: bool) -> str | None:
    """A site's rule, or a later edit, can set a field for which the owner gave no option."""
    sockets, cores, _ = row["SCT"].split(":")
    is_wide = requests.node_count(row) > 1
    # Without --nodes, Slurm 26.05 shows the number of tasks as the most nodes.
    has_own_count = mark is None or mark.options is None or "nodes" in mark.options
    reasons = {
        "heterogeneous jobs are not steered": words.number(row["HetJobID"]),
        "an interactive job is steered only as it is submitted, and only to start at once": row["BatchFlag"] == "0",
        "it has a deadline, which any wait could make it miss": words.number(row["Deadline"]),
        "it names its own nodes": words.present(row["ReqNodes"]) and not pinned,
        "it runs in a reservation": words.present(row["Reservation"]),
        "it has a preference of its own (--prefer or --batch)": words.present(row["Prefer"])
        or (mark and mark.own_batch_node),
        "its --constraint has counts, brackets, or & and | without parentheses": not features_understood,
        "it takes a range of nodes": has_own_count and (words.number(row["MaxNodes"]) or 0) > int(row["NumNodes"]),
        "it asks for nodes that are near each other": words.number(row["ReqSwitch"])
        or (is_wide and words.number(row["Contiguous"])),
    }
    if reason := next((reason for reason, applies in reasons.items() if applies), None):
        return reason
    if mark is None or row["State"] != "PENDING":
        return None
    sharing = row.get("Exclusive", row["OverSubscribe"])
    set_fields = {
        "sockets-per-node": words.number(sockets),
        "cores-per-socket": words.number(cores),
        "ntasks-per-socket": words.number(row["NTPerSocket"]),
        "gpus-per-socket": words.present(row["tres-per-socket"]),
        "core-spec": words.present(row["CoreSpec"]),
        "bb": words.present(row["BurstBuffer"]),
        "reboot": words.number(row["Reboot"]),
        f"exclusive={sharing.lower()}": sharing in ("USER", "MCS", "TOPO"),
    }
    given = (*(mark.options or ()), *(name for name, is_set in set_fields.items() if is_set))
    gres = words.gres_list(row["tres-per-node"]) + words.gres_list(row["tres-per-job"])
    option = unmodelled_option(given, is_wide, any(each.name == "gpu" for each in gres))
    return option and sys.intern(f"it has --{option}, which placement does not model")
