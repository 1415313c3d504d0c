"""Which numbers in a line could be progress, going by the words around them. How they behave settles it later."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

STEP_WORD = (
    r"[a-z]{0,6}(?:step|batch|epoch|cycle)|[a-z]?iter|iteration|itr|it|i?scf|i?scc|cyc|tsnumber|update|frame|fra"
    "|generation|gen|sweep|round|episode|trial|event|sample|draw|replicate|trajectory|increment|chunk|loop|pass|tick"
)
_AMOUNTS = (
    rf"(?:{STEP_WORD})e?s|tokens|reads|sequences|records|rows|lines|examples|images|items|files|particles|variants"
)
_DONE = "processed|completed|finished|done"
_FILLER = r"(?: ?(?:number|num|no|nr|id|idx|index|count)| n| train)?$"
_STEP, _AMOUNT = (re.compile(rf"\b({words}){_FILLER}") for words in (STEP_WORD, f"{_AMOUNTS}|{_DONE}"))
_STEP_AFTER = re.compile(r"it\b|(?:st|nd|rd|th) (?:record|event|step|iter|epoch)")
_AMOUNT_AFTER = re.compile(rf" (?:{_AMOUNTS}|(?:[a-z-]+ ){{1,2}}(?:{_DONE}))\b")
_PHASE = re.compile(r"\b(?:phase|stage|part|fold|run|repeat|repetition|experiment)$")
_TIME = re.compile(r"\b(?:(?:sim)?time|t|date)(?: (?:[fpnu]?s|sec|days?|years?|yr))?$")
_CLOCK = re.compile(r"\b(?:wall|cpu|clock|elapsed|total|remaining|run|real|user|sys|system|current|execution|up)\b")
_SIMULATED = re.compile(r"domain|model|simul|forecast")
_PERCENT_DONE = re.compile(rf"^\W*$|[|~]|complet|progress|{_DONE}")
_OF = re.compile(r" ?(?:/|of|out of|\]/\[) ?")
_SIZE = re.compile(r" ?(?:[kmgt]i?b|b|bytes|[kmg])\b")
_DURATION = re.compile(r" ?(?:m?s|sec|second|min|minute|h|hr|hour)s?\b")
_MEASURE = re.compile(r"loss|err|rms|resid|energy|learn|reward|likel|logl|\bobj|valid|train")
_NOT_A_COUNT = re.compile(
    r"\b(?:rank|member|gpu|cuda|device|cpu|core|node|host|worker|thread|task|process|proc|pid|port|socket|line|layer"
    r"|atom|type|band|point|version|seed|id|mem|memory|rss|vram|ram|usage|used|heap|accuracy|acc|correct|score|top"
    r"|size|uptime|temp\w*|job|free|available|from|am)s?$"
)
# These say that the whole line is no work. The next two say so only in front of the number.
_IDLE = re.compile(r"\bwait|\bretr(?:y|ies)|\battempt|\bsleep|heartbeat|still alive|b/s|\] building |\bcompiling ")
_SETTING_UP = re.compile(
    r"load(?:ing|ed)?\b(?<!workload)|fetch|pulling|receiving|resolving|unpack|extracting|install|copying|sanity|initiali[sz]"
    r"|deseriali[sz]|\bfound\b"
)
_NOT_THE_LATEST = re.compile(r"\b(?:every|max|maximum|interval|frequency|skipped)\b|\b(?:per|best|avg)(?: [a-z]+)?$")
_ASIDE = re.compile(
    r"\b(?:val|valid\w*|eval\w*|test\w*|map|filter\w*|tokeni\w+|saving|saved|writing|checkpoint\w*"
    r"|scanning|building|caching|capturing|split|preprocess\w*)\b"
)
STAMP = "\0"  # stands for a date or a time of day


class Kind(float, Enum):
    """Each value is the weight of a rise."""

    STEP = 1.0  # `step 7`, or `7/90`
    TIME = 0.9  # simulated time. Steps vary in length and not in cost, so each value counts as one.
    AMOUNT = 0.8  # `tokens 9000`
    PERCENT = 0.7
    BATCH = 0.6  # `processed 9000 reads in 3.2 s`, where each line gives its own amount and not the sum
    BARE = 0.0  # a line's first number. It counts only where nothing else does.


class Label(NamedTuple):
    key: tuple[object, ...]  # the same for each value of one count
    kind: Kind
    unit: str = ""  # `step`, `iter`, `epoch` or `time`, if it is one of those
    has_total: bool = False  # the next number
    is_aside: bool = False  # validation, say, which is the work only if nothing else is
    leads: bool = False  # no number stands before it
    is_bar: bool = False
    is_named: bool = False  # as a step of some kind, or by the measurements beside it
    is_phase: bool = False  # the parts that it counts need not be of one length
    is_alone: bool = False  # the only number in its line
    is_fractional: bool = False


@functools.lru_cache(maxsize=512)
def labels_in(texts: tuple[str, ...]) -> tuple[tuple[int, Label], ...]:
    """`texts` are what stands around a line's numbers, in lower case. Each label comes with its number's index."""
    line = " ".join(texts)
    return () if _IDLE.search(line) and "loss" not in line else tuple(_labels(texts, line))


def has_simulated_date(before: str, line: str) -> bool:
    """Whether a date after this text is the model's, and not the clock's."""
    words = _words(before)
    is_other = _CLOCK.search(words) or _SETTING_UP.search(words) or _IDLE.search(line)
    return bool(_TIME.search(words) and _SIMULATED.search(line) and not is_other)


def unit_of(word: str) -> str:
    return next((unit for unit in ("step", "iter", "epoch") if unit in word), "")


def _labels(texts: Sequence[str], line: str) -> Iterator[tuple[int, Label]]:
    fractions = {index for index in range(len(texts) - 2) if _OF.fullmatch(texts[index + 1])}
    front, first = "", 0
    for index, (before, after) in enumerate(itertools.pairwise(texts)):
        words = _words(before)
        front = f"{front} {words}"[-80:]
        if _SETTING_UP.search(front if index < 3 else words) or _NOT_THE_LATEST.search(words) or index - 1 in fractions:
            continue
        if before.rpartition(" ")[2].count("/") > 1:  # in a path
            continue
        step, following = _STEP.search(words), texts[index + 1 + (index in fractions)]
        is_done = words.endswith("task") and index in fractions and _PERCENT_DONE.search(line)
        if (_NOT_A_COUNT.search(words) and not (step or is_done)) or _SIZE.match(following):
            first += index == first
            continue
        key = tuple(words.split()[-4:])
        label = Label(key, Kind.STEP, unit_of(step[1]) if step else "", False, bool(_ASIDE.search(front)), index == 0)
        label = label._replace(is_named=bool(step), is_alone=len(texts) == 2, is_phase=bool(_PHASE.search(words)))
        if index in fractions:
            if _TIME.search(words) and not _CLOCK.search(words):
                label = label._replace(unit="time")
            if label.unit == "time" or not _DURATION.match(following):  # or it is the time spent, over an estimate
                yield index, _of_a_fraction(label, sum(each < index for each in fractions), before, front)
        elif after.lstrip().startswith("%"):
            if not fractions and _PERCENT_DONE.search(line) and not re.search(r"acc|mem|util|usage|[cg]pu", line):
                yield index, label._replace(key=("%", label.is_aside), kind=Kind.PERCENT)
        elif step or _STEP_AFTER.match(after):
            yield index, label
        elif _AMOUNT.search(words) or _AMOUNT_AFTER.match(after):
            yield index, label._replace(key=(*key, after[:8]), kind=Kind.AMOUNT)
            if re.search(_DONE, words) and after.endswith(" in "):
                yield index, label._replace(kind=Kind.BATCH)
        elif _TIME.search(words):
            if not (_CLOCK.search(words) or re.search(r"mem|util", line)):
                yield index, label._replace(kind=Kind.TIME)
        elif index == first and after[:1] in " ]:,|." and not (_DURATION.match(after) or _CLOCK.search(words[-8:])):
            is_marked = before.rstrip().endswith((":", "=")) or _MEASURE.search(line) or STAMP in line
            is_named = bool(is_marked) and len(texts) > index + 2
            yield index, label._replace(key=(*key, after[:1] if key else after[:3]), kind=Kind.BARE, is_named=is_named)


def _of_a_fraction(label: Label, place: int, before: str, front: str) -> Label:
    """It is known by its place and its total, since the words beside it often name the item at hand."""
    is_bar = before.rstrip().endswith("|") and "%" in before
    return label._replace(
        key=(place, label.is_aside),
        unit=label.unit or ("epoch" if is_bar and "epochs" in front else ""),
        has_total=True,
        leads=label.leads or is_bar,
        is_bar=is_bar,
    )


def _words(text: str) -> str:
    """`globalStep` has lost its capital by now, but `global_step` is two words."""
    return " ".join(re.findall(r"[a-z]+", text.rpartition(STAMP)[2]))
