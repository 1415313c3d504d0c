"""What the commands' tables share."""

import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

from slurm_hetero.model.text import span

UNKNOWN = "-"
_READABLE_CELL, _LEAST_CELL, _NARROWEST = 12, 6, 40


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
    lines = textwrap.fill(text, screen_width() - len(indent), break_on_hyphens=False, break_long_words=False)
    print(textwrap.indent(lines, indent))


class Columns:
    """For a table of one line a row, with notes between its rows."""

    def __init__(self, rows: Sequence[Sequence[str]], yielding: Sequence[int]) -> None:
        """The widest of the `yielding` columns gives way until the rows fit the screen. So do the gaps, if need be."""
        for gap in ("  ", " "):
            widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
            excess = sum(widths) + len(gap) * (len(widths) - 1) - screen_width()
            if excess <= sum(max(0, widths[each] - _READABLE_CELL) for each in yielding):
                break
        for _ in range(excess):
            widest = max(yielding, key=widths.__getitem__)
            widths[widest] -= widths[widest] > _LEAST_CELL
        self.widths, self._gap = widths, gap

    def line(self, cells: Sequence[str]) -> str:
        return self._gap.join(map(_fitted, cells, self.widths)).rstrip()


def _fitted(cell: str, width: int) -> str:
    """One that is too long loses its middle, since names tend to differ at their ends."""
    if cell_len(cell) <= width:
        return set_cell_size(cell, width)
    head = (width - 1) // 2
    return f"{set_cell_size(cell, head)}…{set_cell_size(cell[::-1], width - 1 - head)[::-1]}"


def short_time(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return "-" * (round(seconds) < 0) + span(abs(seconds))
