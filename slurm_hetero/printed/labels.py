"""Which numbers in a line could be progress, going by the words around them. How they behave settles it later."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

STEP_WORDS = (
    "step|istep|nstep|timestep|tsnumber|iter|iteration|itr|it|epoch|batch|update|cycle|ncycle|frame|fra|generation|gen"
    "|sweep|round|episode|trial|event|state|sample|draw|replicate|trajectory|increment|chunk|loop|pass|tick"
)
_AMOUNTS = (
    rf"(?:{STEP_WORDS})e?s|tokens|reads|sequences|records|rows|lines|examples|images|items|files|particles|variants"
)
_FILLER = r"(?: (?:number|num|no|nr|n|id|idx|index|count))?$"
_STEP, _AMOUNT = (re.compile(rf"\b({words}){_FILLER}") for words in (STEP_WORDS, f"{_AMOUNTS}|processed|completed"))
_STEP_AFTER, _AMOUNT_AFTER = (
    re.compile(r"it\b|(?:st|nd|rd|th) (?:record|event|step)"),
    re.compile(rf" (?:{_AMOUNTS})\b"),
)
_TIME = re.compile(r"\b(?:time|t|date)(?: (?:[fpnu]?s|sec|days?|years?|yr))?$")
_CLOCK = re.compile(r"\b(?:wall|cpu|clock|elapsed|total|remaining|run|real|user|sys|system|current|execution|up)\b")
_SIMULATED = re.compile(r"elapsed|step|domain|model|simul")
_PERCENT_DONE = re.compile(r"[|~]|complet|done|progress|finished")
_OF = re.compile(r" ?(?:/|of|out of|\]/\[) ?")
_SIZE = re.compile(r" ?(?:[kmgt]i?b|b|bytes|[kmg])\b")
_MEASURE = re.compile(r"loss|err|rms|resid|energy|learn|reward|likel|logl|\bobj|valid|train")
_NOT_A_COUNT = re.compile(
    r"\b(?:rank|member|gpu|cuda|device|cpu|core|node|host|worker|thread|task|process|proc|pid|port|socket|line|layer"
    r"|atom|type|band|point|version|seed|id|mem|memory|rss|vram|ram|usage|used|heap|accuracy|acc|correct|score|top|size|uptime|temp\w*|job)s?$"
)
# These say that the whole line is no work. The next two say so only in front of the number.
_IDLE = re.compile(r"\bwait|\bretr(?:y|ies)|\battempt|\bsleep|heartbeat|still alive|b/s|\b(?:building|compiling) ")
_SETTING_UP = re.compile(
    r"load(?:ing)?\b(?<!workload)|fetch|pulling|receiving|resolving|unpack|extracting|install|copying|sanity|initiali[sz]"
    r"|\b(?:every|max|maximum|interval|frequency|skipped)\b"
)
_ASIDE = re.compile(r"\b(?:val|valid\w*|eval\w*|test\w*|map|filter|tokeni\w+|saving|saved|writing|checkpoint\w*)\b")
STAMP = "\0"  # stands for a date or a time of day


class Kind(Enum):
    """Each value is the weight of a rise."""

    STEP = 1.0  # `step 7`, or `7/90`
    TIME = 0.9  # simulated time. Steps vary in length and not in cost, so each value counts as one.
    AMOUNT = 0.8  # `tokens 9000`
    PERCENT = 0.7
    BARE = 0.0  # a line's first number. It counts only where nothing else does.


class Label(NamedTuple):
    key: tuple[object, ...]  # the same for each value of one count
    kind: Kind
    unit: str = ""  # `step`, `iter` or `epoch`, if it is one of those
    has_total: bool = False  # the next number
    is_aside: bool = False  # validation, say, which is the work only if nothing else is
    leads: bool = False  # no number stands before it
    is_bar: bool = False
    needs_stride: bool = False  # if it rises by one, it may be the row number of a list


@functools.lru_cache(maxsize=512)
def labels_in(texts: tuple[str, ...]) -> tuple[tuple[int, Label], ...]:
    """`texts` are what stands around a line's numbers, in lower case. Each label comes with its number's index."""
    line = " ".join(texts)
    return () if _IDLE.search(line) else tuple(_labels(texts, line))


def has_simulated_date(before: str, line: str) -> bool:
    """Whether a date after this text is the model's, and not the clock's."""
    words = _words(before)
    return bool(_TIME.search(words) and _SIMULATED.search(line) and not (_CLOCK.search(words) or _IDLE.search(line)))


def unit_of(word: str) -> str:
    return next((unit for unit in ("step", "iter", "epoch") if unit in word), "")


def _labels(texts: Sequence[str], line: str) -> Iterator[tuple[int, Label]]:
    fractions = {index for index in range(len(texts) - 2) if _OF.fullmatch(texts[index + 1])}
    is_bar, front = "%" in line and "|" in line, ""
    for index, (before, after) in enumerate(itertools.pairwise(texts)):
        words = _words(before)
        front = f"{front} {words}"[-80:]
        if _SETTING_UP.search(front if index < 3 else words) or index - 1 in fractions:
            continue
        step, amount = _STEP.search(words), _AMOUNT.search(words)
        is_done = words.endswith("task") and index in fractions and _PERCENT_DONE.search(line)
        if (_NOT_A_COUNT.search(words) and not (step or is_done)) or _SIZE.match(
            texts[index + 1 + (index in fractions)]
        ):
            continue
        key = tuple(words.split()[-4:])
        label = Label(key, Kind.STEP, unit_of(step[1]) if step else "", False, bool(_ASIDE.search(front)), index == 0)
        if index in fractions:
            place = sum(each < index for each in fractions)
            unit = label.unit or ("epoch" if is_bar and "epochs" in front else "")
            label = label._replace(key=(place, label.is_aside), unit=unit, has_total=True, is_bar=is_bar)
            yield index, label._replace(leads=label.leads or is_bar)
        elif after.lstrip().startswith("%"):
            if not fractions and _PERCENT_DONE.search(line) and not re.search(r"acc|mem|util|usage|[cg]pu", line):
                yield index, label._replace(key=("%", label.is_aside), kind=Kind.PERCENT)
        elif step or _STEP_AFTER.match(after):
            yield index, label
        elif amount or _AMOUNT_AFTER.match(after):
            yield index, label._replace(key=(*key, after[:8]), kind=Kind.AMOUNT)
        elif _TIME.search(words):
            if not (_CLOCK.search(words) or re.search(r"mem|util", line)):
                yield index, label._replace(kind=Kind.TIME)
        elif index == 0 and len(texts) > 2 and after[:1] in " ]:,|":
            is_telling = before.rstrip().endswith(":") or _MEASURE.search(line)
            yield index, label._replace(key=(*key, after[:1]), kind=Kind.BARE, needs_stride=not is_telling)


def _words(text: str) -> str:
    """`globalStep` has lost its capital by now, but `global_step` is two words."""
    return " ".join(re.findall(r"[a-z]+", text.rpartition(STAMP)[2]))
