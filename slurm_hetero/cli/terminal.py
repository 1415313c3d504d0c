"""What the commands' tables share."""

import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

from slurm_hetero.diagnose.units import duration

UNKNOWN = "-"
_GAP, _LEAST_CELL, _NARROWEST = "  ", 5, 40


def plain_console() -> Console:
    """It prints users' text as it is, and into a pipe, wraps no table."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=None, pad_edge=False)


def screen_width() -> int:
    """80 for a pipe, unless $COLUMNS says otherwise."""
    return max(_NARROWEST, shutil.get_terminal_size().columns)


def print_wrapped(text: str, indent: str = "") -> None:
    indents = {"initial_indent": indent, "subsequent_indent": indent}
    print(textwrap.fill(text, screen_width(), break_on_hyphens=False, break_long_words=False, **indents))


def column_widths(rows: Sequence[Sequence[str]], yielding: Sequence[int]) -> list[int]:
    """The widest of the `yielding` columns gives way, until the rows fit the screen."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - screen_width()):
        widest = max(yielding, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _LEAST_CELL
    return widths


def table_line(cells: Sequence[str], widths: Sequence[int]) -> str:
    """A cell that is too long loses its middle, since names tend to differ at their ends."""

    def fitted(cell: str, width: int) -> str:
        if cell_len(cell) <= width:
            return set_cell_size(cell, width)
        head = (width - 1) // 2
        return f"{set_cell_size(cell, head)}…{set_cell_size(cell[::-1], width - 1 - head)[::-1]}"

    return _GAP.join(map(fitted, cells, widths)).rstrip()


def short_time(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return f"{round(seconds)} s" if abs(seconds) < 100 else "-" * (seconds < 0) + duration(abs(seconds))
