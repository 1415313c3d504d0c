"""What the installer asks Redis, with a daemon's URL and the installed package. It prints why it got no answer."""

import sys
from pathlib import Path

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.agent.login import login_of
from slurm_hetero.model.base import HeteroError
from slurm_hetero.store.acl import node_user
from slurm_hetero.store.connection import Connection


def late(connection: Connection, nodes: Path, port: str, addresses: list[str]) -> list[str]:
    """The nodes that are not connected at that port and one of those addresses, and all who are connected elsewhere."""
    users: dict[bool, set[str]] = {True: set(), False: set()}
    with connection.use() as client:
        for each in client.client_list():
            address, _, at_port = each["laddr"].rpartition(":")
            if each["user"] != "default":  # which has not logged in
                users[at_port == port and (address.strip("[]") in addresses or not addresses)].add(each["user"])
    missing = {node_user(file.stem) for file in nodes.glob("*.url")} - users[True]
    return sorted(user.removeprefix(node_user("")) for user in missing | users[False])


def main(question: str, url_file: str, *words: str) -> None:
    connection = Connection(login_of(AgentConfig(redis_url_file=Path(url_file))).url)
    if question == "late":
        print(*late(connection, Path(words[0]), words[1], list(words[2:])))
    else:
        connection.time()


try:
    main(*sys.argv[1:])
except HeteroError as error:
    sys.exit(str(error))
