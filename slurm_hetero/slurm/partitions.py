"""Partitions and reservations, from the lines of scontrol and the cluster's settings."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from slurm_hetero.model.node import Access, Partition, Reservation
from slurm_hetero.model.shape import Memory, Per
from slurm_hetero.slurm import setting_classes, words

Fields = Mapping[str, str]


def partition_from_line(line: str, settings: Fields) -> Partition:
    fields = words.fields(line)
    select = words.names(settings.get("SelectTypeParameters", "CR_CORE_MEMORY").upper())
    own_select = [each for each in words.names(fields.get("SelectTypeParameters", "").upper()) if each != "NONE"]
    per_gpu = words.fields(f"{settings.get('JobDefaults', '')},{fields.get('JobDefaults', '')}".replace(",", " "))
    most = _memory("Max", fields, settings)
    preemption = settings.get("PreemptType", "").rpartition("/")[2].lower()
    return Partition(
        name=fields["PartitionName"],
        nodes=words.host_set(fields["Nodes"]),
        open=fields["State"] == "UP" and "YES" not in (fields["RootOnly"], fields["ReqResv"]),
        max_seconds=words.seconds(fields["MaxTime"]),
        default_seconds=words.seconds(fields.get("DefaultTime", "")) or words.seconds(fields["MaxTime"]),
        overtime=_overtime(fields, settings),
        min_nodes=int(fields["MinNodes"]),
        max_nodes=words.number(fields.get("MaxNodes", "")) or math.inf,
        max_memory_mb=most.megabytes if most and most.per is Per.NODE else math.inf,
        max_memory_mb_per_core=most.megabytes if most and most.per is Per.CPU else math.inf,
        accounts=_access(fields, "Accounts"),
        qos=_access(fields, "Qos"),
        groups=_access(fields, "Groups"),
        from_any_host=fields.get("AllocNodes", "ALL") == "ALL",
        own_qos=words.present(fields.get("QoS", "")),
        billing_weights=_billing_weights(fields.get("TRESBillingWeights", "")),
        billed_by_largest=_billed_by_largest(settings.get("PriorityFlags", "")),
        default_memory=_memory("Def", fields, settings) or Memory(0, Per.NODE),
        default_cpus_per_gpu=int(per_gpu.get("DefCpuPerGPU", 0)),
        default_memory_mb_per_gpu=int(per_gpu.get("DefMemPerGPU", 0)),
        counts_memory=any(each.endswith("MEMORY") for each in (*select, *own_select)),
        whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE"
        or fields.get("Exclusive") == "NODE"
        or "linear" in settings.get("SelectType", ""),
        spreads=fields.get("LLN") == "YES" or "CR_LLN" in select,
        has_topology=_is_on(fields.get("Topology", "")) or _is_on(settings.get("TopologyPlugin", "")),
        tier=int(fields.get("PriorityTier", 1)),
        preempts=_is_on(preemption) and preemption != "partition_prio",
        preemptible=preemption == "partition_prio" and fields.get("PreemptMode") != "OFF",
        unmodelled=_unmodelled(fields, settings, [*select, *own_select]),
    )


def _overtime(fields: Fields, settings: Fields) -> float:
    own = fields.get("OverTimeLimit", "NONE")
    minutes = (settings.get("OverTimeLimit", "0") if own == "NONE" else own).removesuffix(" min")
    return 60 * int(minutes) if minutes.isdecimal() else math.inf


def with_preemption(partitions: Sequence[Partition]) -> list[Partition]:
    """By partition, a job is preempted only for one in a higher tier that can use its node."""
    pairs = [
        (high.name, low.name)
        for low in partitions
        for high in partitions
        if low.preemptible and high.tier > low.tier and not high.nodes.isdisjoint(low.nodes)
    ]
    above, below = {high for high, _ in pairs}, {low for _, low in pairs}
    return [
        replace(each, preempts=each.preempts or each.name in above, preemptible=each.name in below)
        for each in partitions
    ]


def with_subaccounts(partition: Partition, under: Callable[[frozenset[str]], frozenset[str]]) -> Partition:
    """From Slurm 23.02, AllowAccounts and DenyAccounts cover the accounts under those that they name."""
    allowed, denied = partition.accounts.allowed, partition.accounts.denied
    return replace(partition, accounts=Access(allowed and under(allowed), denied and under(denied)))


def reservation_from_line(line: str) -> Reservation:
    fields = words.fields(line)
    return Reservation(words.host_set(fields["Nodes"]), int(fields["StartTime"]), int(fields["EndTime"]))


def _unmodelled(fields: Fields, settings: Fields, select: Sequence[str]) -> str | None:
    if re.fullmatch(r"FORCE:(?!1$)\d+", fields.get("OverSubscribe", "")):
        return f"OverSubscribe={fields['OverSubscribe']}"
    if fields.get("Exclusive", "NO") not in ("NO", "NODE"):
        return f"Exclusive={fields['Exclusive']}"
    if _is_on(settings.get("MCSPlugin", "")) and "noselect" not in settings.get("MCSParameters", ""):
        return f"MCSPlugin={settings['MCSPlugin']}"
    by_select = setting_classes.SELECT_TYPE_PARAMETERS.unmodelled(dict.fromkeys(select, ""))
    return by_select or setting_classes.PARTITION.unmodelled(fields)


def _is_on(plugin: str) -> bool:
    return plugin.rpartition("/")[2].lower() not in ("", "(null)", "none", "default", "flat")


def _memory(which: str, *layers: Fields) -> Memory | None:
    """From the first of them that sets it."""
    for fields in layers:
        for name, per in (("CPU", Per.CPU), ("Node", Per.NODE)):
            if megabytes := words.number(fields.get(f"{which}MemPer{name}", "")):
                return Memory(megabytes, per)
    return None


def _access(fields: Fields, what: str) -> Access:
    allowed, denied = fields.get(f"Allow{what}", "ALL"), fields.get(f"Deny{what}", "")
    return Access(None if allowed == "ALL" else frozenset(words.names(allowed)), frozenset(words.names(denied)))


def _billed_by_largest(priority_flags: str) -> tuple[str, ...]:
    if "MAX_TRES" not in priority_flags:
        return ()
    return ("cpu", "mem", "node") if "MAX_TRES_GRES" in priority_flags else ("cpu", "mem", "node", "gres/")


def _billing_weights(text: str) -> dict[str, float]:
    weights = {}
    for name, weight, unit in re.findall(r"([^=,]+)=([\d.]+)([kmgtp]?)", text.lower()):
        # `Mem=0.25G` is the weight of a gigabyte.
        weights[name] = float(weight) / (1024.0 ** ("kmgtp".index(unit) - 1) if unit and name == "mem" else 1)
    return weights
