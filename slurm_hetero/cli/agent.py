import gc
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.cli.daemons import become_daemon

DEFAULT_CONFIG = Path("/etc/slurm-hetero/agent.toml")


def agent(
    config: Annotated[Path, typer.Option(metavar="FILE", help="TOML file.")] = DEFAULT_CONFIG,
    once: Annotated[
        bool, typer.Option("--once", help="Print one sample and each source's state. Publish nothing.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --once, print JSON.")] = False,
) -> None:
    """Run the node agent, which publishes this node's samples and policy to Redis."""
    if once:
        from slurm_hetero.cli.agent_once import print_one_sample

        return print_one_sample(config if config != DEFAULT_CONFIG or config.exists() else None, as_json)
    if as_json:
        raise typer.BadParameter("--json needs --once")
    from slurm_hetero.agent.daemon import Agent

    become_daemon()
    gc.freeze()  # so that no collection goes through all that was imported
    return Agent(config).run()
