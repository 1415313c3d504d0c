"""Picks the lines of a failed job's log that say why. It is for the job's owner, and never runs in a daemon."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from slurm_hetero.model.failure import CANNOT_RUN
from slurm_hetero.model.text import printable
from slurm_hetero.printed import crash
from slurm_hetero.printed.crash import any_of

_MOST_LINES, _HALF_A_LINE, _MOST_SHOWN = 1000, 200, 3
_MOST_WORK_LINES = 2  # after an error that the job did not get over
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\0+")
_ERROR = any_of(
    r"(?:error|exception|fatal|severe)(?:\W{0,3}[:!\]>*]|\W*$| in | on | at | - | #?\(?\d+\W+[a-z])",
    r"^\W*(?:error|fatal)\b|undefined (?:sym|ref)|corrupt|double free|\*\*\* no ",
    r"\bfailed\b|\bcannot\b|\bcan't\b|\bcould ?n.t\b|\bunable to\b|not found|no such|not exist|denied|\binvalid\b",
    r"unrecogni[sz]ed|unknown (?:option|argument|command)|^usage:|\bassertion\b|what\(\):|\bpanic",
    r"no space left|quota exceeded|out of memory|\bkilled\b|segmentation|(?:script|\bsh|bash): (?:line )?\d+: ",
)
_NO_ERROR = any_of(
    r"\b(?:0|no|without) (?:error|fail)|(?:error|failed)s?\W+[-+]?\d[\d.e+-]*%?(?:$|[,;\s]+\w+\W+\d)",
    r"^wandb|^\s*(?:raise|file \"|at |frame #|#\d)|script: line \d+: `",
)
# These pass on that something else has failed.
_RELAY = any_of(
    r"srun: error: .*tasks? [\d,-]+: (?:exited|terminated|killed|aborted)|cancelled at|^execution halted|\baborted\b",
    r"exit(?:ed)?.{0,12}(?:code|status)|non-?zero|return ?code|mpi_abort|bad termination|^make.*\* \[|^error stop",
    r"childfailed|calledprocess|signalexc|torch.distributed.elastic|^\[(?:mpiexec|proxy)|^\S+ failed$|error_file",
    r"error in rule|job execution failed|workflowerror|error termination|backtrace for|end of error|error message",
    r"processes failed to start",
)
_NAMES_AN_EXCEPTION = re.compile(r"[a-z_][\w.]*(?::|$)")
_GOES_ON = any_of(r":\W*$|^terminate called|error in routine|^error in .*: *$")
_FRAME = re.compile(r'\s+File "(.*)", line \d+')
_LIBRARY = re.compile(r"-packages/|/lib/python|^<")


class Weight(IntEnum):
    NONE = 0  # the lines are only the log's last
    PASSED = 1  # work follows it
    RELAYED = 2
    ERROR = 3
    EXCEPTION = 4  # later errors most often come of it
    DEVICE = 5


class Excerpt(NamedTuple):
    weight: Weight
    lines: tuple[str, ...]  # fit for a terminal


def last_error(text: str) -> Excerpt:
    """The last of the weightiest errors since the job last showed work."""
    lines = _lines(text)
    weights, best, work = list(_weights(lines)), (Weight.NONE, 0), 0
    if Weight.DEVICE in weights and crash.crash_in(text, has_failed=True) not in CANNOT_RUN:  # it got over that
        weights = [Weight.ERROR if each is Weight.DEVICE else each for each in weights]
    for at in reversed(range(len(lines))):
        if weights[at]:
            weight = weights[at] if work <= _MOST_WORK_LINES else Weight.PASSED
            best = (weight, at) if weight > best[0] else best
        else:
            work += _is_work(lines[at].lower())
    weight, at = best
    return Excerpt(weight, tuple(map(str.strip, _around(lines, weights, at)))) if weight else last_lines(text)


def last_lines(text: str) -> Excerpt:
    lines = [] if _is_binary(text[-_MOST_LINES:]) else _lines(text)
    return Excerpt(Weight.NONE, tuple(map(str.strip, lines[-_MOST_SHOWN:])))


def _is_binary(text: str) -> bool:
    return text.count("\ufffd") > len(text) / 5


def _lines(text: str) -> list[str]:
    """Without rules, blank lines and binary data."""
    whole = (_ESCAPES.sub("", line).expandtabs(4).rstrip() for line in text.splitlines()[-_MOST_LINES:])
    cut = (line if len(line) <= 2 * _HALF_A_LINE else f"{line[:_HALF_A_LINE]}…{line[-_HALF_A_LINE:]}" for line in whole)
    lines = (crash.RANK.sub("", line) for line in cut if not _is_binary(line))
    return [line if line.isprintable() else printable(line) for line in lines if re.search(r"\w", line)]


def _weights(lines: Sequence[str]) -> Iterator[Weight]:
    before, in_traceback, is_harmless = "", False, False
    for line in map(str.lower, lines):
        if crash.TRACEBACK in line:
            in_traceback, is_harmless = True, bool(crash.HARMLESS_TRACEBACK.search(before))
            yield Weight.NONE
        elif in_traceback and line[0].isspace():
            yield Weight.NONE
        elif in_traceback and _NAMES_AN_EXCEPTION.match(line):
            in_traceback = False
            yield Weight.NONE if is_harmless else _weight(line, Weight.EXCEPTION)
        elif crash.DEATH.search(line) or crash.NOT_STARTED.search(line):
            yield _weight(line, Weight.ERROR)
        elif crash.WARNING.search(line) or crash.HARMLESS_TRACEBACK.match(line) or _NO_ERROR.search(line):
            yield Weight.NONE
        else:
            yield _weight(line, Weight.ERROR if _ERROR.search(line) else Weight.NONE)
        before = line


def _weight(line: str, by_its_form: Weight) -> Weight:
    if crash.device_failure(line):
        return Weight.DEVICE
    return Weight.RELAYED if by_its_form and _RELAY.search(line) else by_its_form


def _is_work(line: str) -> bool:
    return bool(crash.WORK.search(line) and ("%|" in line or not crash.AFTERMATH.search(line)))


def _is_a_launchers(line: str) -> bool:
    return bool(crash.AFTERMATH.search(line) or line.startswith(("primary job", "=")))


def _around(lines: Sequence[str], weights: Sequence[Weight], at: int) -> Sequence[str]:
    """The error, with the place that raised it, or the errors just before it, or the rest of its sentence."""
    last = at + (_MOST_SHOWN if _GOES_ON.search(lines[at].lower()) else 1)
    rest = [line for line, weight in zip(lines[at + 1 : last], weights[at + 1 : last], strict=True) if not weight]
    frames, first = list[re.Match[str]](), at
    while first and lines[first - 1][0].isspace():
        first -= 1
        frames += filter(None, [_FRAME.match(lines[first])])
    if frames:
        own = next((each for each in frames if not _LIBRARY.search(each[1])), frames[0])
        return [own.string, lines[at], *rest]
    if weights[at] is Weight.RELAYED:  # a program's last words need not look like an error
        plain = (line for line, weight in zip(lines[:at], weights, strict=False) if not weight)
        return [*[line for line in plain if not _is_a_launchers(line.lower())][-2:], lines[at]]
    first = at
    while first and at - first + len(rest) < _MOST_SHOWN - 1 and weights[first - 1] is Weight.ERROR:
        first -= 1
    return list(dict.fromkeys([*lines[first : at + 1], *rest]))
