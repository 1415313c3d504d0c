"""What is known of a user's apps, laid out for a terminal."""

import shlex
from collections.abc import Callable, Iterator

from rich.cells import cell_len

from slurm_hetero.cli.explanation import runs_in_words
from slurm_hetero.cli.request_check import took
from slurm_hetero.cli.terminal import (
    UNKNOWN,
    Columns,
    plain_console,
    plain_table,
    print_wrapped,
    screen_width,
    short_time,
)
from slurm_hetero.diagnose.units import duration, listed, memory_size
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import AppList, AppRow, Figure, Sizing
from slurm_hetero.model.text import counted, printable
from slurm_hetero.predict.sizing import memory_option, time_option

_TIMES = "{:.2f}×".format


def print_apps(found: AppList) -> None:
    if not found.apps:
        print_wrapped("Nothing has been learned of your apps yet. An app is listed some time after its first job ends.")
        return
    heading = "app", "jobs", "longest", "peak", "--time", "--mem", "fastest on"
    rows = [
        (_name(app), str(sum(each.jobs for each in app.devices)), *_needs(app.sizing), _fastest(app))
        for app in found.apps
    ]
    layout = Columns([heading, *rows], [0])
    print(layout.line(heading))
    for app, (name, *cells) in zip(found.apps, rows, strict=True):
        if cell_len(name) > layout.widths[0]:  # it is to be typed, so it stays whole
            print(name)
        print(layout.line([name * (cell_len(name) <= layout.widths[0]), *cells]))
        late = [each.device for each in app.devices if each.barred_for is Failure.TIME_LIMIT]
        barred = [each.device for each in app.devices if each.barred_why and each.device not in late]
        ends = (barred, "."), (late, ", unless they have a longer --time.")
        bars = (f"Your jobs keep off {listed(devices)}{end}" for devices, end in ends if devices)
        for note in filter(None, (_ran_out(app.sizing), *bars)):
            print_wrapped(note, "  ")
    print()
    print_wrapped("Ask for --time and --mem: they fit your recent jobs. A dash is not known.")
    if found.more:
        print(f"These are the {len(found.apps)} that ran last. Name another to see it.")


def print_app(app: AppRow) -> None:
    print(f"App: {_name(app)}")
    print_wrapped(f"Learned from: {runs_in_words(app.learned_from) or 'no runs yet'}.")
    if app.sizing:
        print_wrapped(" ".join(filter(None, (_took(app.sizing), _ran_out(app.sizing), _ask(app.sizing)))))
    if not app.devices:
        return
    times = plain_table("device", "jobs", "time alone", "speed")
    sharing = plain_table("device", "sensitivity", "pressure")
    for each in app.devices:
        speed = _TIMES(1) if each.device == app.reference else _shown(each.speed, _TIMES)
        times.add_row(each.device, str(each.jobs), _shown(each.seconds, duration), speed)
        if each.sensitivity or each.pressure:
            sharing.add_row(each.device, _shown(each.sensitivity, _TIMES), _shown(each.pressure, _TIMES))
    console = plain_console()
    console.width = screen_width()
    for table in (each for each in (times, sharing) if each.row_count):
        console.print("", table, sep="")
    key = "In brackets is the 90% interval. A dash is not measured."
    key += f" Speed is against {app.reference}." * bool(app.reference)
    key += " Sensitivity is its slowdown beside a usual job, and pressure is that job's beside it." * bool(sharing.rows)
    print()
    for paragraph in (key, *_warnings(app)):
        print_wrapped(paragraph)
    if any(each.barred_for not in (None, Failure.TIME_LIMIT) for each in app.devices):
        print(f"If you have mended that, run:\n  slurm-hetero apps forget {shlex.quote(printable(app.app))}")


def _warnings(app: AppRow) -> Iterator[str]:
    for each in (each for each in app.devices if each.crashes and not each.barred_why):
        yield f"On {each.device}, {counted(each.crashes, 'job')} of yours failed at once, and none has succeeded since."
    for each in (each for each in app.devices if each.barred_why):
        yield f"Your jobs keep off {each.device}: {each.barred_why}."
    if any(each.barred_for is Failure.TIME_LIMIT for each in app.devices):
        yield "A job with a longer --time may use a device on which one has run out of time."


def _needs(sizing: Sizing | None) -> tuple[str, ...]:
    if sizing is None:
        return (UNKNOWN,) * 4
    peak = memory_size(sizing.peak_memory_bytes) if sizing.peak_memory_bytes else UNKNOWN
    return short_time(sizing.longest_seconds), peak, *(each.partition("=")[2] or UNKNOWN for each in _options(sizing))


def _options(sizing: Sizing) -> tuple[str, str]:
    seconds, megabytes = sizing.ask_seconds, sizing.ask_memory_mb
    return time_option(seconds) if seconds else "", memory_option(megabytes) if megabytes else ""


def _took(sizing: Sizing) -> str:
    return f"Recently, {counted(sizing.completed, 'job')} of yours {took(sizing)}." if sizing.completed else ""


def _ran_out(sizing: Sizing | None) -> str:
    counts = {"time": sizing.out_of_time, "memory": sizing.out_of_memory} if sizing else {}
    return " ".join(f"{counted(count, 'job')} ran out of {what}." for what, count in counts.items() if count)


def _ask(sizing: Sizing) -> str:
    return f"Ask for {options}." if (options := " ".join(filter(None, _options(sizing)))) else ""


def _fastest(app: AppRow) -> str:
    """Only among several, and only if its lead is beyond the doubt."""
    speeds = {each.device: each.speed for each in app.devices if each.speed}
    if len(speeds) < 2:
        return UNKNOWN
    lead = speeds.pop(device := max(speeds, key=lambda each: speeds[each].value))
    return device if all(each.high < lead.low for each in speeds.values()) else "unclear"


def _name(app: AppRow) -> str:
    return printable(app.app) + " (the site's)" * app.shared


def _shown(figure: Figure | None, form: Callable[[float], str]) -> str:
    return f"{form(figure.value)} ({form(figure.low)} to {form(figure.high)})" if figure else UNKNOWN
