"""A diagnosis, as its user sees it."""

import re
import signal
import sys
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.cli.job_notes import notes_on
from slurm_hetero.cli.terminal import plain_console, plain_table
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.diagnose.deep.diagnosis import diagnose_case, store
from slurm_hetero.diagnose.job.diagnosis import JobDiagnosis, diagnose_named
from slurm_hetero.diagnose.outcome import is_about_speed, outcome_lines, shows_usage
from slurm_hetero.diagnose.tables import NO_FINDING, Diagnosis, Table, headline, lists, tables, usage_table
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.own import JobQuery

_WIDEST = 110


def show_job(name: str, url: str, html: Path | None, as_json: bool) -> None:
    diagnosis = diagnose_named(name, url)
    _show(diagnosis, html, as_json, () if as_json or diagnosis.ending or diagnosis.array else _outlook(name, url))


def _outlook(name: str, url: str) -> list[str]:
    """What `jobs` says of it. That it will miss its limit matters more than any finding."""
    running = ServiceClient(url).own_jobs(JobQuery(states=frozenset({"running"}))).jobs
    return [note for job in running if job.job == name for note in notes_on([job], time.time())]


def show_case(
    command: Sequence[str],
    measures: Sequence[str],
    topology: Path | None,
    max_seconds: float,
    app: str | None,
    url: str | None,
    html: Path | None,
    as_json: bool,
) -> None:
    if html and not html.parent.is_dir():
        raise HeteroError(f"{html}: there is no such folder. Give a file in a folder that you may write to")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the run is undone, and no trace is left behind
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    diagnosis, traits = diagnose_case(command, measures, topology, max_seconds)
    if traits and url:
        try:
            print(f"The curve is now a feature of the app {store(command, app, traits, url)}.", file=sys.stderr)
        except HeteroError as error:
            print(f"The curve was not stored: {error}.", file=sys.stderr)
    _show(diagnosis, html, as_json)


def _show(diagnosis: Diagnosis, html: Path | None, as_json: bool, notes: Sequence[str] = ()) -> None:
    if as_json:
        print(diagnosis.model_dump_json(indent=2))
    else:
        _print(diagnosis, notes)
    if html:
        from slurm_hetero.diagnose.plots import page_of

        page_of(diagnosis).save(html)


def _print(diagnosis: Diagnosis, notes: Sequence[str]) -> None:
    console = plain_console()

    def say(text: str, first: str = "", rest: str = "") -> None:
        """An option or a command stays in one piece, to be copied."""
        wrapper = textwrap.TextWrapper(min(_WIDEST, console.width), first, rest)
        wrapper.break_long_words = wrapper.break_on_hyphens = False
        print(wrapper.fill(re.sub(r"`[^`]*`", lambda words: words[0].replace(" ", "\0"), text)).replace("\0", " "))

    def show(content: Table) -> None:
        table = plain_table(*content.header)
        for row in content.rows:
            table.add_row(*row)
        console.print(f"\n{content.title}", table)

    for text in (diagnosis.summary, *notes):
        say(text)
    if isinstance(diagnosis, JobDiagnosis):
        for line in outcome_lines(diagnosis):
            print("\n" * line.starts_a_part, end="")
            indent = "   " * line.depth
            if line.is_quoted:
                print(indent + line.text)
            else:
                say(line.text, indent, indent)
        if shows_usage(diagnosis):
            show(usage_table(diagnosis))
        if not is_about_speed(diagnosis):
            return
    if not diagnosis.findings:
        print(f"\n{NO_FINDING}")
    for number, finding in enumerate(diagnosis.findings, 1):
        print(f"\n{number}. {headline(finding)}")
        say(finding.evidence, "   ", "   ")
        say(finding.advice, "   Try: ", "   ")
    for table in tables(diagnosis):
        show(table)
    for heading, entries in lists(diagnosis):
        print(f"\n{heading}")
        for topic, text in entries:
            say(f"{topic}: {text}", "  ", "    ")
