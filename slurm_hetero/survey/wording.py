"""How the page writes names and figures."""

from collections.abc import Callable

from slurm_hetero.model.text import printable
from slurm_hetero.survey.history import History
from slurm_hetero.survey.pairs import Ratio
from slurm_hetero.survey.parts import Part
from slurm_hetero.survey.ranges import Range

NOW, AS_ASKED, UNPINNED = "now", "with slurm-hetero", "… if users stopped pinning"
_LONGEST_NAME = 60


def name(text: str, longest: int = _LONGEST_NAME) -> str:
    return printable(text if len(text) <= longest else text[: longest - 1] + "…")


def app_name(history: History, app: int) -> str:
    user, own = history.apps[app]
    return name(f"{user}/{own}" if user else own)


def model_names(part: Part) -> list[str]:
    return [name(label.removeprefix("gpu:"), 36) for label in part.labels]


def count(value: float) -> str:
    return f"{round(value):,}"


def share(value: float) -> str:
    return f"{value:z.1%}" if abs(value) < 0.0995 else f"{value:.0%}"


def ranged(figure: Range | Ratio, written: Callable[[float], str] = count) -> str:
    value, low, high = (written(each).replace("-", "\N{MINUS SIGN}") for each in figure[:3])
    return value if low == high else f"{value} ({low} to {high})"


def times(ratio: Ratio) -> str:
    return f"{ratio.value:.2f}× ({ratio.low:.2f} to {ratio.high:.2f})"


def share_of_hours(part: Part, hours: Range) -> Range:
    return hours.onto(0, 1 / max(part.hours, 1e-9))
