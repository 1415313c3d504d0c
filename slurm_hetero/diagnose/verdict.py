"""What a diagnosis says. These models are the output of `--json`: see docs/reference/json.md."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from slurm_hetero.diagnose.units import listed
from slurm_hetero.model.base import Message

Basis = Literal["measured", "predicted"]
Topic = Literal[
    "neighbours", "roofline", "devices", "numa", "threads", "gpu-traffic", "cache", "communication", "data", "openmp"
]
LEAST_COST = 0.1  # less than this is no finding
_MOST_LINES = 6


class Place(Message):
    """In a program. Without debug information it has no file and no line."""

    function: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}" if self.file else self.function


def lines_of(places: Sequence[Place]) -> str:
    """Such as `solve.c:10, 12 and 14`."""
    if places and all(each.file and each.file == places[0].file for each in places):
        first, *rest = sorted(places[:_MOST_LINES], key=lambda each: each.line or 0)
        return listed([first, *(each.line for each in (*rest, *places[_MOST_LINES:]))], _MOST_LINES)
    return listed(places)


class Note(Message):
    """A topic that was measured, and gave no finding."""

    topic: Topic
    evidence: str
    basis: Basis = "measured"
    figures: dict[str, float] = Field(default_factory=dict)


class Finding(Note):
    kind: str
    cost: float | None  # the most of its run time that a fix could save
    advice: str
    objects: tuple[str, ...] = ()  # the data that it is about
    places: tuple[Place, ...] = ()  # the code to change, most costly first


class Unmeasured(Message):
    topic: Topic
    reason: str


Remark = Note | Unmeasured


class Verdict(Message):
    findings: tuple[Finding, ...]  # most costly first
    notes: tuple[Note, ...]
    not_measured: tuple[Unmeasured, ...]


def verdict_of(remarks: Iterable[Remark]) -> Verdict:
    made = list(remarks)
    return Verdict(
        findings=tuple(
            sorted((each for each in made if isinstance(each, Finding)), key=lambda each: -(each.cost or 0))
        ),
        notes=tuple(each for each in made if type(each) is Note),
        not_measured=tuple(each for each in made if isinstance(each, Unmeasured)),
    )
