"""What is known of a user's apps, laid out for a terminal."""

import shlex
import time
from collections.abc import Callable

from slurm_hetero.cli.explanation import runs_in_words
from slurm_hetero.cli.terminal import UNKNOWN, plain_console, plain_table
from slurm_hetero.diagnose.units import counted, duration
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import AppList, AppRow, Figure
from slurm_hetero.model.text import printable

_TIMES = "{:.2f}×".format


def print_apps(found: AppList) -> None:
    if not found.apps:
        print("Nothing has been learned of your apps yet. An app is listed some time after its first job ends.")
        return
    table = plain_table("app", "your jobs", "last ended", "fastest on", "barred from", "learned from")
    for app in found.apps:
        speeds = {each.device: each.speed.value for each in app.devices if each.speed}
        fastest = max(speeds, key=speeds.__getitem__, default=UNKNOWN)
        table.add_row(
            _name(app),
            str(sum(each.jobs for each in app.devices)),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(app.last_job_end)) if app.last_job_end else UNKNOWN,
            fastest + " (no other timed)" * (len(speeds) == 1),
            ", ".join(each.device for each in app.devices if each.barred_why) or UNKNOWN,
            runs_in_words(app.learned_from) or UNKNOWN,
        )
    plain_console().print(table)
    if found.more:
        print(f"These are the {len(found.apps)} that ran last. Name another to see it.")


def print_app(app: AppRow) -> None:
    print(f"App: {_name(app)}\nLearned from: {runs_in_words(app.learned_from) or 'no runs yet'}.")
    if not app.devices:
        return
    table = plain_table("device", "your jobs", "time alone", "speed", "sensitivity", "pressure")
    for each in app.devices:
        table.add_row(
            each.device,
            str(each.jobs),
            _shown(each.seconds, duration),
            _TIMES(1) if each.device == app.reference else _shown(each.speed, _TIMES),
            _shown(each.sensitivity, _TIMES),
            _shown(each.pressure, _TIMES),
        )
    plain_console().print("", table, "", sep="")
    print(
        "In brackets is the 90% interval. A dash is not measured."
        + f" Speed is against {app.reference}." * bool(app.reference)
    )
    print("Sensitivity is its slowdown beside a usual job, and pressure is that job's beside it.")
    for each in (each for each in app.devices if each.barred_why):
        print(f"Your jobs keep off {each.device}: {each.barred_why}.")
    if any(each.barred_for is Failure.TIME_LIMIT for each in app.devices):
        print("A job with a longer --time may use a device on which one has run out of time.")
    if any(each.barred_for not in (None, Failure.TIME_LIMIT) for each in app.devices):
        print(f"If you have mended that, run: slurm-hetero apps forget {shlex.quote(printable(app.app))}")
    for each in (each for each in app.devices if each.crashes and not each.barred_why):
        print(
            f"On {each.device}, {counted(each.crashes, 'job')} of yours failed at once, and none has succeeded since."
        )


def _name(app: AppRow) -> str:
    return printable(app.app) + " (the site's)" * app.shared


def _shown(figure: Figure | None, form: Callable[[float], str]) -> str:
    return f"{form(figure.value)} ({form(figure.low)} to {form(figure.high)})" if figure else UNKNOWN
