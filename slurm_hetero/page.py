"""A self-contained HTML page of headings, sentences, tables and plots. All that it is given stays text."""

import base64
import io
from collections.abc import Callable, Sequence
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
</style></head><body><h1>{{ title }}</h1>
{% for kind, first, second in parts %}
{% if kind == "heading" %}<h2>{{ first }}</h2>
{% elif kind == "text" %}<p>{{ first }}</p>
{% elif kind == "quote" %}<pre>{{ first }}</pre>
{% elif kind == "plot" %}<img alt="{{ first }}" src="data:image/svg+xml;base64,{{ second }}">
{% else %}<table><tr>{% for cell in first %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in second %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>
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

    def text(self, text: str) -> None:
        self._parts.append(("text", text, None))

    def quote(self, line: str) -> None:
        self._parts.append(("quote", line, None))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self._parts.append(("table", header, rows))

    def plot(self, description: str, draw: Callable[[Axes], object], height: float = 2.8) -> None:
        with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
            figure, svg = Figure(figsize=(8, height), layout="constrained"), io.BytesIO()
            draw(figure.subplots())
            figure.savefig(svg, format="svg", metadata={"Date": None})
        self._parts.append(("plot", description, base64.b64encode(svg.getvalue()).decode()))

    def save(self, path: Path) -> None:
        try:
            path.touch(0o600)  # it tells of users' jobs
            path.write_text(_TEMPLATE.render(title=self._title, parts=self._parts), encoding="utf-8", errors="replace")
        except OSError as error:
            raise HeteroError(f"{path}: {error.strerror}. Give a file in a folder that you may write to") from error
