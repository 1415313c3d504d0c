"""`python -m slurm_hetero.slurm.pyslurm_worker`: answers each line of JSON on its input with one on its output."""

import json
import sys
from typing import Any

import pyslurm


def _jobs() -> list[str]:
    """Each job in squeue's words, as JSON, so that an unchanged one need not be read again."""
    return [json.dumps(_row(job)) for job in pyslurm.Jobs.load().values()]


def _row(job: Any) -> dict[str, str]:
    throttle = f"%{job.array_tasks_parallel}" if job.array_tasks_parallel else ""
    tasks = job.array_tasks_waiting + throttle if job.array_tasks_waiting else _array_task(job)
    totals = job.allocated_tres or job.requested_tres
    row = {
        "JobID": job.id,
        "ArrayJobID": job.array_id or job.id,
        "ArrayTaskID": tasks,
        "HetJobID": job.heterogeneous_id,
        "HetJobOffset": job.heterogeneous_offset or 0,
        "UserID": job.user_id,
        "GroupID": job.group_id,
        "Account": job.account,
        "QOS": job.qos,
        "State": job.state,
        "Reason": job.state_reason,
        "PriorityLong": job.priority or 0,
        "Dependency": "some" if job.dependencies else None,
        "RestartCnt": job.requeue_count,
        "BatchFlag": int(job.is_batch_job),
        "admin_comment": job.admin_comment,
        "Partition": job.partition,
        "Reservation": job.reservation,
        "ReqNodes": job.required_nodes or "",
        "ExcNodes": job.excluded_nodes or "",
        "Feature": ",".join(job.constraints),
        "Prefer": ",".join(job.preferred_features),
        "OverSubscribe": job.resource_sharing,
        "Contiguous": int(job.requires_contiguous_nodes),
        "ReqSwitch": job.required_switches,
        "NumNodes": job.num_nodes or 1,
        "MaxNodes": job.max_nodes,
        "NumCPUs": job.cpus,
        "NumTasks": job.ntasks,
        "tres-alloc": f"mem={(totals and totals.mem) or 0}",
        **{f"tres-per-{each}": _gres(getattr(job, f"tres_per_{each}")) for each in ("node", "job", "task", "socket")},
        "TimeLimit": f"{job.time_limit}:00" if isinstance(job.time_limit, int) else None,
        "SubmitTime": job.submit_time,
        "EligibleTime": job.eligible_time,
        "StartTime": job.start_time,
        "EndTime": job.end_time,
        "Deadline": job.deadline,
        "NodeList": job.allocated_nodes,
        "BatchHost": job.batch_host,
    }
    return {name: "N/A" if value is None else str(value) for name, value in row.items()}


def _array_task(job: Any) -> int | None:
    return (job.array_task_id or 0) if job.array_id else None  # pyslurm gives None for task 0


def _gres(resources: Any) -> str:
    return ",".join(
        f"gres/{each.name}{f':{each.type}' if each.type else ''}:{each.count}"
        for each in (resources.gres.values() if resources else ())
    )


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


def main() -> None:
    calls: dict[str, Any] = {
        "version": lambda: pyslurm.__version__,
        "jobs": _jobs,
        "script": _script,
        "update": _update,
    }
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            answer = {"answers": [calls[name](*each) for each in arguments]}
        except Exception as error:
            answer = {"error": [repr(error)]}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
