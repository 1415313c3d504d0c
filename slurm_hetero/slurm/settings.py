"""The cluster's settings and its users' rights, from scontrol."""

import re
from typing import Literal

Rights = Literal["administrator", "operator", "user"]


def settings_from(text: str) -> dict[str, str]:
    """From `scontrol show config`."""
    return {name: value.strip() for name, value in re.findall(r"^(\w+)[ \t]*=(.*)$", text, flags=re.MULTILINE)}


def rights_from(settings: dict[str, str], users: str) -> dict[int, Rights]:
    """Those above a plain user's, from `scontrol show assoc_mgr flags=users`."""
    levels = re.findall(r"^UserName=\S*\((\d+)\) .*AdminLevel=(Operator|Administrator)", users, flags=re.MULTILINE)
    rights: dict[int, Rights] = {
        int(uid): "operator" if level == "Operator" else "administrator" for uid, level in levels
    }
    for uid in (0, *map(int, re.findall(r"\((\d+)\)", settings.get("SlurmUser", "")))):
        rights[uid] = "administrator"
    return rights
