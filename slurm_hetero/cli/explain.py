from typing import Annotated

import typer

DEFAULT_URL = "http://localhost:9787"
SBATCH_LINE = "[SBATCH OPTIONS] SCRIPT [ARGUMENTS]"
UrlOption = Annotated[str, typer.Option(envvar="HETERO_URL", help="The service.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def explain(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="JOBID", help=f"Such as 1234, or 1234_7 for a task. With --dry-run: {SBATCH_LINE}."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Where a script would go, and whether its request fits. Submits nothing.")
    ] = False,
    as_json: JsonOption = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Show where a job went, the runners-up, and why the other nodes lost."""
    from slurm_hetero.cli.explanation import print_explanation
    from slurm_hetero.cli.request_check import request_in_words
    from slurm_hetero.client.dry_run import DryRun, explain_script
    from slurm_hetero.client.explain import explain_job
    from slurm_hetero.slurm.script import read_command_line

    if not words or (len(words) > 1 and not dry_run):
        raise typer.BadParameter(f"give either one JOBID or --dry-run {SBATCH_LINE}")
    explanation = explain_script(read_command_line(words), url) if dry_run else explain_job(words[0], url)
    if as_json:
        print(explanation.model_dump_json(indent=2))
        return
    print_explanation(explanation)
    if isinstance(explanation, DryRun) and explanation.history:
        print("", *request_in_words(explanation.history), sep="\n")
