"""A partition's AllowGroups. Without EnforcePartLimits, Slurm 24.11 takes a job that it will never start there."""

import contextlib
import grp
import os
import pwd

from slurm_hetero.model.node import Access


def is_admitted(user: int, groups: Access) -> bool:
    if user == 0 or groups == Access():
        return True
    with contextlib.suppress(KeyError):  # a user that this host does not know
        entry = pwd.getpwuid(user)
        numbers = os.getgrouplist(entry.pw_name, entry.pw_gid)
        return any(groups.admits(name) for number in numbers for name in (str(number), _name(number)))
    return False


def _name(group: int) -> str | None:
    with contextlib.suppress(KeyError):
        return grp.getgrgid(group).gr_name
    return None
