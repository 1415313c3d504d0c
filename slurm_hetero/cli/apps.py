from typing import Annotated

import typer

from slurm_hetero.cli.explain import DEFAULT_URL, JsonOption, UrlOption


def apps(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[APP | forget APP]", help="An app as the list names it, such as: gmx mdrun"),
    ] = None,
    as_json: JsonOption = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Show the time and memory to ask for with each app, or all that is known of one. `apps forget APP` drops that."""
    from slurm_hetero.cli.app_tables import print_app, print_apps
    from slurm_hetero.client.service import ServiceClient
    from slurm_hetero.model.own import AppName
    from slurm_hetero.model.text import printable

    forgets = (words or [])[:1] == ["forget"]
    service, name = ServiceClient(url), printable(" ".join((words or [])[forgets:]))
    if len(name) > 200 or (forgets and not name):
        raise typer.BadParameter("give an app's name, as `slurm-hetero apps` lists it")
    if forgets:
        service.forget(name)
        said = f"{name} is forgotten. It is learned anew from the jobs that start from now on."
        print(AppName(app=name).model_dump_json(indent=2) if as_json else said)
    elif as_json:
        print(service.apps(name).model_dump_json(indent=2))
    elif name:
        for app in service.apps(name).apps:
            print_app(app)
    else:
        print_apps(service.apps())
