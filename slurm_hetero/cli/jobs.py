import re
import time
from datetime import datetime
from typing import Annotated

import typer

from slurm_hetero.cli.explain import DEFAULT_URL, JsonOption, UrlOption

_STATES = {"pending": "pending", "running": "running", "completed": "succeeded", "failed": "failed"}
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_TIMES = "so long ago, as 30m, 2h or 3d, or a date, as 2026-05-17 or 2026-05-17T14:00"


def _moment(text: str) -> int:
    if ago := re.fullmatch(r"([0-9]{1,6})([smhdw])", text):
        return round(time.time()) - int(ago[1]) * _UNIT_SECONDS[ago[2]]
    try:
        return round(datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{text!r} is not a time. Give {_TIMES}") from None


def _states(texts: list[str]) -> list[str]:
    words = [word.strip().lower() for text in texts for word in text.split(",")]
    if unknown := [word for word in words if word not in (*_STATES, *_STATES.values())]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(_STATES)}", param_hint="--state")
    return [_STATES.get(word, word) for word in words]


def jobs(
    last: Annotated[int, typer.Option("--last", "-n", min=1, max=1000, help="How many to show.")] = 20,
    state: Annotated[
        list[str] | None, typer.Option(metavar="STATES", help=f"Only these, joined by commas: {', '.join(_STATES)}.")
    ] = None,
    name: Annotated[str, typer.Option(metavar="TEXT", help="Only those with this in their name or their app's.")] = "",
    since: Annotated[
        int | None,
        typer.Option(metavar="TIME", parser=_moment, help=f"Only those that had not ended by then: {_TIMES}."),
    ] = None,
    until: Annotated[
        int | None,
        typer.Option(metavar="TIME", parser=_moment, help="Only those that were waiting or running by then."),
    ] = None,
    placement: Annotated[bool, typer.Option("--placement", help="Show what placement saved or cost each.")] = False,
    as_json: JsonOption = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """List your recent jobs: when each should start or end, how much of its request it used, and how it ended."""
    from slurm_hetero.cli.job_table import print_jobs
    from slurm_hetero.client.own_jobs import list_jobs
    from slurm_hetero.client.service import ServiceClient
    from slurm_hetero.model.own import JobQuery

    query = {"limit": last, "whole_arrays": not as_json, "states": _states(state or []), "since": since, "until": until}
    found = list_jobs(ServiceClient(url), JobQuery.model_validate(query), name)
    if as_json:
        print(found.model_dump_json(indent=2))
    elif found.jobs:
        print_jobs(found, time.time(), placement)
    elif state or name or since or until:
        print("None of your recent jobs matches.")
    else:
        print("The service knows no recent job of yours.")
