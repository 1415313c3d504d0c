"""A self-contained HTML page of headings, sentences, tables and plots. All that it is given stays text."""

import base64
import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slurm_hetero.model.base import HeteroError

_TEMPLATE = jinja2.Environment(autoescape=True, trim_blocks=True).from_string("""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52em; margin: 2em auto; padding: 0 1em; color: #222 }
h2 { margin-top: 1.8em } img { max-width: 100% } table { border-collapse: collapse }
pre { margin: 0 0 0 2em; white-space: pre-wrap } p, pre { overflow-wrap: anywhere }
th, td { text-align: left; padding: .2em 1.2em .2em 0; border-bottom: 1px solid #ddd }
h3 { margin: 1.4em 0 .3em; font-size: 1.05em } .wide { overflow-x: auto } summary { cursor: pointer; color: #1a5f9c }
.figures { white-space: nowrap; font-size: .9em } details { margin: .6em 0 } details table { font-size: .9em }
.verdict { background: #eef5fb; border-left: 6px solid #2f7fc1; padding: .8em 1.2em .2em }
.verdict strong { font-size: 1.4em; line-height: 1.3 }
</style></head><body><h1>{{ title }}</h1>
{% for kind, first, second in parts %}
{% if kind == "heading" %}<h2>{{ first }}</h2>
{% elif kind == "subheading" %}<h3>{{ first }}</h3>
{% elif kind == "verdict" %}<div class="verdict"><strong>{{ first }}</strong>
{% for each in second %}<p>{{ each }}</p>{% endfor %}</div>
{% elif kind == "fold" %}<details><summary>{{ first }}</summary>
{% elif kind == "end of fold" %}</details>
{% elif kind == "text" %}<p>{{ first }}</p>
{% elif kind == "quote" %}<pre>{{ first }}</pre>
{% elif kind == "plot" %}<img alt="{{ first }}" src="data:image/svg+xml;base64,{{ second }}">
{% else %}<div class="wide {{ kind }}"><table><tr>{% for cell in first %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in second %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table></div>
{% endif %}
{% endfor %}
</body></html>
""")


class Page:
    def __init__(self, title: str) -> None:
        self._title = title
        self._parts: list[tuple[str, object, object]] = []

    def heading(self, text: str) -> None:
        self._parts.append(("heading", text, None))

    def subheading(self, text: str) -> None:
        self._parts.append(("subheading", text, None))

    def verdict(self, headline: str, reasons: Sequence[str]) -> None:
        self._parts.append(("verdict", headline, reasons))

    @contextlib.contextmanager
    def folded(self, title: str) -> Iterator[None]:
        self._parts.append(("fold", title, None))
        yield
        self._parts.append(("end of fold", None, None))

    def text(self, text: str) -> None:
        self._parts.append(("text", text, None))

    def quote(self, line: str) -> None:
        self._parts.append(("quote", line, None))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]], wraps: bool = True) -> None:
        self._parts.append(("table" if wraps else "figures", header, rows))

    def plot(self, description: str, draw: Callable[[Axes], object], height: float = 2.8) -> None:
        self.plots(description, lambda row: draw(row[0]), 1, height)

    def plots(self, description: str, draw: Callable[[Sequence[Axes]], object], count: int, height: float) -> None:
        """Side by side."""
        with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
            figure, svg = Figure(figsize=(8, height), layout="constrained"), io.BytesIO()
            draw(list(figure.subplots(1, count, squeeze=False)[0]))
            figure.savefig(svg, format="svg", metadata={"Date": None})
        self._parts.append(("plot", description, base64.b64encode(svg.getvalue()).decode()))

    def save(self, path: Path) -> None:
        try:
            path.touch(0o600)  # it tells of users' jobs
            path.write_text(_TEMPLATE.render(title=self._title, parts=self._parts), encoding="utf-8", errors="replace")
        except OSError as error:
            raise HeteroError(f"{path}: {error.strerror}. Give a file in a folder that you may write to") from error
