"""The cluster's settings and its users' rights, from scontrol."""

import math
import re
from collections.abc import Mapping
from typing import Literal

from slurm_hetero.model.node import Ageing, Pace
from slurm_hetero.model.sight import Sight
from slurm_hetero.slurm import words

Rights = Literal["administrator", "operator", "user"]
_SLACK_SECONDS, _LONGEST_BACKFILL = 2, 60


def settings_from(text: str) -> dict[str, str]:
    """From `scontrol show config`."""
    return {name: value.strip() for name, value in re.findall(r"^(\w+)[ \t]*=(.*)$", text, flags=re.MULTILINE)}


def pace_from(settings: Mapping[str, str]) -> Pace:
    """A job's update asks for a pass of the main scheduler, unless Slurm is told to defer those."""
    given = dict(each.partition("=")[::2] for each in words.names(settings.get("SchedulerParameters", "").lower()))

    def value(name: str, default: int) -> int:
        return int(given[name]) if given.get(name, "").isdecimal() else default

    main = max(1, value("batch_sched_delay", 3), value("sched_min_interval", 0) / 1e6)
    if given.keys() & {"defer", "defer_batch"}:
        main = max(main, value("sched_interval", 60))
    has_backfill = "builtin" not in settings.get("SchedulerType", "") and given.get("bf_interval") != "-1"
    interval = value("bf_interval", 30) if has_backfill else math.inf
    backfill = max(main, min(interval, _LONGEST_BACKFILL)) if has_backfill else main
    return Pace(2 * main + _SLACK_SECONDS, 2 * backfill + _SLACK_SECONDS, interval)


def ageing_from(settings: Mapping[str, str]) -> Ageing:
    if settings.get("PriorityWeightAge", "0") == "0" or "ACCRUE_ALWAYS" in settings.get("PriorityFlags", ""):
        return Ageing.FIXED
    return Ageing.LAST_BEGIN if "limits" in settings.get("AccountingStorageEnforce", "") else Ageing.FIRST_BEGIN


def min_job_age_from(settings: Mapping[str, str]) -> float:
    """For how many seconds Slurm shows a job that has ended. To Slurm, 0 is for ever."""
    return words.number(settings.get("MinJobAge", "").removesuffix(" sec")) or math.inf


def limits_rate(settings: Mapping[str, str], user: int | None = None) -> bool:
    """Whether slurmctld limits this user's RPCs, or else a plain user's."""
    is_exempt = user == 0 or f"({user})" in settings.get("SlurmUser", "")
    return "rl_enable" in settings.get("SlurmctldParameters", "").lower() and not is_exempt


def sight_from(settings: Mapping[str, str]) -> Sight:
    """A plain user's. `events` and `cloud` hide nothing that slurm-hetero knows."""
    if "PrivateData" not in settings:
        return Sight()
    private = set(words.names(settings["PrivateData"].lower()))
    return Sight(
        jobs=private.isdisjoint({"jobs", "usage"}),
        nodes="nodes" not in private,
        partitions="partitions" not in private,
        reservations="reservations" not in private,
        accounts=private.isdisjoint({"accounts", "users"}),
    )


def rights_from(settings: dict[str, str], users: str) -> dict[int, Rights]:
    """Those above a plain user's, from `scontrol show assoc_mgr flags=users`."""
    levels = re.findall(r"^UserName=\S*\((\d+)\) .*AdminLevel=(Operator|Administrator)", users, flags=re.MULTILINE)
    rights: dict[int, Rights] = {
        int(uid): "operator" if level == "Operator" else "administrator" for uid, level in levels
    }
    for uid in (0, *map(int, re.findall(r"\((\d+)\)", settings.get("SlurmUser", "")))):
        rights[uid] = "administrator"
    return rights
