from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

config = typer.Typer(help="The daemons' TOML files.", no_args_is_help=True)


class Kind(StrEnum):
    agent = "agent"
    service = "service"


@config.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    kind: Annotated[Kind | None, typer.Option(help="By default, as the file's name or else its keys say.")] = None,
) -> None:
    """Check a file as its daemon would, and name each fault's key and line. It connects to nothing."""
    from slurm_hetero.agent.config import AgentConfig
    from slurm_hetero.config import ConfigError, load_config
    from slurm_hetero.service.config import ServiceConfig

    kinds = [kind] if kind else [each for each in Kind if each in file.name.lower()] or list(Kind)
    errors = []
    for each in kinds:
        try:
            loaded: AgentConfig | ServiceConfig = (
                load_config(file, AgentConfig) if each is Kind.agent else load_config(file, ServiceConfig)
            )
        except ConfigError as error:
            errors.append(error)
            continue
        policy = ", ".join(
            f"{key} = {value}" for key, value in loaded.policy.model_dump(mode="json", exclude_none=True).items()
        )
        print(f"{file} is a valid {each} config. Its policy: {policy or 'that of the service'}.")
        return
    raise min(errors, key=lambda error: str(error).count("unknown key"))


@config.command()
def redis_users(
    nodes: Annotated[str, typer.Argument(metavar="NODES", help="A host list, such as n[001-500].")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write. Passwords in there are kept.")],
    url: Annotated[str, typer.Option(help="Redis, as the daemons reach it, without a password.")],
    make_certificate: Annotated[
        bool, typer.Option("--make-certificate", help="Write tls.crt and tls.key for Redis. The URLs then verify it.")
    ] = False,
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="munge.key or slurm.key. Also write node.url, which serves every node."),
    ] = None,
) -> None:
    """Write Redis's ACL file, and a URL with its own password for the service and for each node."""
    from slurm_hetero.cli.redis_users import write_users

    write_users(nodes, url, folder, make_certificate, key)
