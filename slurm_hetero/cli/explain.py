from typing import Annotated

import typer

DEFAULT_URL = "http://localhost:9787"
UrlOption = Annotated[str, typer.Option(envvar="HETERO_URL", help="The service.")]


def explain(
    job: Annotated[str, typer.Argument(metavar="JOBID", help="Such as 1234, or 1234_7 for an array's task.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Show where a job went, the runners-up, and why the other nodes lost."""
    from slurm_hetero.cli.explanation import print_explanation
    from slurm_hetero.service.explain import explain_job

    explanation = explain_job(job, url)
    if as_json:
        print(explanation.model_dump_json(indent=2))
    else:
        print_explanation(explanation)
