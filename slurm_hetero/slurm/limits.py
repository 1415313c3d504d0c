"""Whether a job fits under its QOS and association limits, from `scontrol show assoc_mgr`.

Slurm accepts an admin's update that takes a job past a limit, and then never starts the job. Every limit that could
apply is checked, even one that another overrides: a wrong refusal only leaves the job where it was.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_hetero.model.allocation import Allocation
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition, trackable

_LIMITED_AMOUNTS = ("GrpTRES", "MaxTRESPJ", "MaxTRESPN", "MaxTRESPU", "MaxTRESPA")
_LIMITED_MINUTES = ("GrpTRESMins", "GrpTRESRunMins", "MaxTRESMinsPJ", "MaxTRESRunMinsPU", "MaxTRESRunMinsPA")
_LIMITED_JOBS = ("GrpJobs", "MaxJobs", "MaxJobsPU", "MaxJobsPA")
_FOR_ONE_JOB = ("PJ", "PN")
_SCALED = ("GrpTRES", "MaxTRESPJ")  # an association's, by a QOS's LimitFactor
FACTOR_COLUMNS = "Name,LimitFactor,UsageFactor,Flags"


class Factors(NamedTuple):
    """Those of a QOS, which only slurmdbd shows."""

    limit: float | None = None
    minutes: float = 1.0  # of a job's time limit, where UsageFactorSafe is set


class Limits(NamedTuple):
    state: str
    factors: Mapping[str, Factors]


def factors_from(text: str) -> dict[str, Factors]:
    rows = re.findall(r"^([^|\n]+)\|([\d.]*)\|([\d.]*)\|(.*)$", text, flags=re.MULTILINE)
    return {
        name: Factors(float(limit or 0) or None, float(usage or 1) if "UsageFactorSafe" in flags else 1.0)
        for name, limit, usage, flags in rows
    }


def _minutes(allocation: Allocation) -> float:
    return math.inf if allocation.job.time_limit is None else allocation.job.time_limit / 60


def _amount(allocation: Allocation, resource: str, limit: str, minutes_factor: float = 1.0) -> float:
    """In the unit of that limit."""
    amounts = {**trackable(allocation.request), "billing": allocation.partition.billing_rate(allocation.request)}
    amount = amounts.get(resource.lower(), 0) * (1 if limit == "MaxTRESPN" else allocation.job.node_count)
    return amount * _minutes(allocation) * minutes_factor if amount and limit in _LIMITED_MINUTES else amount


def broken_limit(limits: Limits, allocation: Allocation, about_to_start: Sequence[Allocation] = ()) -> str | None:
    """The first limit that the job would break by starting now. Slurm counts only the jobs that have started."""
    job, partition = allocation.job, allocation.partition
    of_job = [limits.factors.get(name or "", Factors()) for name in job.each_qos]
    of_partition = limits.factors.get(partition.own_qos or "", Factors())
    scale = min((each.limit for each in (*of_job, of_partition) if each.limit), default=1.0)
    minutes_factor = max(each.minutes for each in of_job)
    for text in _applying(limits, job, partition):
        values = dict(re.findall(r"(\w+)=(\S+)", text))
        for name, value in values.items():
            counted = [allocation, *(other for other in about_to_start if _may_share(name, text, job, other.job))]
            if name in ("MaxWallPJ", "GrpWall") and _exceeds(value, _minutes(allocation)):
                return str(name)
            if name in _LIMITED_JOBS and _exceeds(value, len(counted)):
                return str(name)
            for resource, limit in _by_resource(value).items():
                if name == "MinTRESPJ" and limit.isdecimal() and _amount(allocation, resource, name) < int(limit):
                    return f"{name} on {resource}"
                if name not in _LIMITED_AMOUNTS + _LIMITED_MINUTES or not _amount(allocation, resource, name):
                    continue
                wanted = sum(_amount(each, resource, name, minutes_factor) for each in counted)
                if name == "GrpTRESMins":  # with `safe`, what running jobs may still use counts as spent
                    wanted += _in_use(_by_resource(values.get("GrpTRESRunMins", "")).get(resource, ""))
                if _exceeds(limit, wanted, scale if name in _SCALED and text.startswith("ClusterName=") else 1.0):
                    return f"{name} on {resource}"
    return None


def broken_submit_limit(limits: Limits, allocation: Allocation, own_partitions: Sequence[Partition]) -> str | None:
    """One that counts the job only once it has been moved."""
    counting = {text for each in own_partitions for text in _applying(limits, allocation.job, each)}
    for text in (each for each in _applying(limits, allocation.job, allocation.partition) if each not in counting):
        for name, value in re.findall(r"(\w+SubmitJobs\w*)=(\S+)", text):
            if _exceeds(value, 1):
                return str(name)
    return None


def accrue_limit(limits: Limits, job: Job, partitions: Sequence[Partition]) -> str | None:
    """Slurm erases a job's age as its partition changes, and gives it back only where no such limit applies."""
    texts = (text for each in partitions for text in _applying(limits, job, each))
    return next((str(match[1]) for text in texts if (match := re.search(r"(\w+JobsAccrue\w*)=\d", text))), None)


def accounts_under(state: str, accounts: frozenset[str]) -> frozenset[str]:
    """Those, and all their subaccounts."""
    children = defaultdict(list)
    for account, parent in re.findall(
        r"^ClusterName=\S* Account=(\S+) UserName= .*\n(?: .*\n)*? +ParentAccount=([^\s(]*)", state, flags=re.MULTILINE
    ):
        children[parent].append(account)
    found, new = set[str](), set(accounts)
    while new:
        found |= new
        new = {child for each in new for child in children[each]} - found
    return frozenset(found)


def _may_share(limit: str, record: str, job: Job, other: Job) -> bool:
    if limit.endswith("PU") or re.match(r"ClusterName=\S* Account=\S* UserName=\S", record):
        return job.user == other.user and not limit.endswith(_FOR_ONE_JOB)
    return job.account == other.account if limit.endswith("PA") else not limit.endswith(_FOR_ONE_JOB)


def _by_resource(value: str) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in value.split(","))


def _in_use(limit: str) -> float:
    """`limit` is `N(3)` for none, `4` or `4(3)`, with the amount in use in parentheses."""
    return float(match[1]) if (match := re.search(r"\(([\d.]+)\)", limit)) else 0.0


def _exceeds(limit: str, wanted: float, scale: float = 1.0) -> bool:
    most = limit.partition("(")[0]
    return most.isdecimal() and _in_use(limit) + wanted > math.floor(int(most) * scale)


def _applying(limits: Limits, job: Job, partition: Partition) -> list[str]:
    records = re.split(r"^(?=ClusterName=|QOS=)", limits.state, flags=re.MULTILINE)
    return [*_qos_limits(records, job, partition.own_qos), *_association_limits(records, job, partition.name)]


def _qos_limits(records: list[str], job: Job, partition_qos: str | None) -> Iterator[str]:
    for record in records:
        if not record.startswith(tuple(f"QOS={name}(" for name in (*job.each_qos, partition_qos))):
            continue
        shared, *sections = re.split(r"^\s*(?:Account|User) Limits$", record, flags=re.MULTILINE)
        yield shared
        for section, own in zip(
            sections, (rf"{re.escape(job.account or '')}", rf"(\S*\()?{job.user}\)?"), strict=False
        ):
            entries = re.split(r"^\s+(?=[^\s=]+$)", section, flags=re.MULTILINE)
            mine = [entry for entry in entries if re.match(rf"{own}\n", entry)]
            # Slurm lists only those who have used the QOS. The limits are the same for all, less the use.
            yield from mine or [re.sub(r"\(\d+\)", "", each) for each in entries]


def _association_limits(records: list[str], job: Job, partition: str) -> Iterator[str]:
    by_id, own = {}, []
    for record in records:
        header = re.match(
            r"ClusterName=\S* Account=(\S*) UserName=(?:\S*\((\d+)\))? Partition=(\S*) .*?ID=(\d+)", record
        )
        if header:
            by_id[header[4]] = record
            if header[1] == job.account and header[2] == str(job.user) and header[3] in ("", partition):
                own.append(record)
    for record in own:
        for _ in by_id:  # bounded, whatever the parents say
            yield record
            parent = re.search(r"ParentAccount=\S*\((\d+)\)", record)
            if parent and parent[1] in by_id:
                record = by_id[parent[1]]
            elif record in own and (above := _account_record(records, job.account)):
                record = above
            else:
                break


def _account_record(records: list[str], account: str | None) -> str | None:
    header = re.compile(rf"ClusterName=\S* Account={re.escape(account or '')} UserName= ")
    return next((record for record in records if header.match(record)), None)
