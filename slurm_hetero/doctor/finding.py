"""What one check found."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "fault"]
    what: str
    fix: str = ""
