"""The `slurm-hetero` command. Each subcommand imports what it needs when it runs, to keep the others quick."""

import io
import sys

import typer

from slurm_hetero.cli import (
    agent,
    apps,
    config,
    demo,
    diagnose,
    doctor,
    explain,
    jobs,
    metrics_token,
    predict,
    profile,
    progress,
    release,
    report,
    runs,
    serve,
    simulate,
    survey,
    switch,
    top,
    version,
    warm_start,
)
from slurm_hetero.model.base import HeteroError

app = typer.Typer(
    help="Interference-aware node and device placement for Slurm.",
    no_args_is_help=True,
    callback=version.options,
    pretty_exceptions_enable=False,
)
for command in (
    agent.agent,
    serve.serve,
    jobs.jobs,
    apps.apps,
    explain.explain,
    diagnose.diagnose,
    top.top,
    doctor.doctor,
    report.report,
    switch.switch,
    release.release,
    metrics_token.metrics_token,
    predict.predict,
    profile.profile,
    progress.progress,
    simulate.simulate,
    survey.survey,
    warm_start.warm_start,
    demo.demo,
):
    takes_sbatchs_options = command in (explain.explain, profile.profile)
    app.command(context_settings={"ignore_unknown_options": takes_sbatchs_options})(command)
app.add_typer(runs.runs, name="runs")
app.add_typer(config.config, name="config")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # tables are read back as UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="slurm-hetero")
    except HeteroError as error:
        print(f"slurm-hetero: {error}", file=sys.stderr)
        sys.exit(1)
