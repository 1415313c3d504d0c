from typing import Annotated

import typer

from slurm_hetero.cli.explain import DEFAULT_URL, SBATCH_LINE, JsonOption, UrlOption


def profile(
    words: Annotated[list[str], typer.Argument(metavar=SBATCH_LINE, help="What you would give sbatch.")],
    devices: Annotated[str | None, typer.Option(metavar="LIST", help="By default, the script's own list.")] = None,
    max_seconds: Annotated[float, typer.Option(min=1, max=86400, help="End each run after this long.")] = 300,
    yes: Annotated[bool, typer.Option("--yes", help="Overwrite the script's outputs without asking.")] = False,
    as_json: JsonOption = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Run a script alone and beside probes, on each of its devices, and store how it slows and is slowed."""
    from slurm_hetero.cli.profiling import run_profile

    run_profile(words, devices, max_seconds, yes, url, as_json)
