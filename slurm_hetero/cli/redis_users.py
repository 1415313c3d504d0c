"""Writes Redis's access list, and each daemon's credentials."""

import re
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.words import hosts_from_a_user
from slurm_hetero.store import acl


def write_users(host_list: str, url: str, folder: Path) -> None:
    """Passwords that the folder has already are kept, and so are its other nodes."""
    server = urlsplit(url)
    if server.scheme not in ("redis", "rediss") or not server.hostname or "@" in server.netloc:
        raise HeteroError(f"{url!r} is no address of a Redis server. Give one such as rediss://head:6379/0")
    try:
        nodes = hosts_from_a_user(host_list)
    except ValueError as error:
        raise HeteroError(f"{error}. Give nodes as Slurm does, such as n[001-500]") from error
    if odd := [node for node in nodes if not re.fullmatch(r"\w[\w.-]*", node, flags=re.ASCII)]:
        raise HeteroError(f"{odd[0]!r} is no name of a node. Use letters, digits, '.', '_' and '-'")

    def password(file: Path, user: str) -> str:
        secret = (urlsplit(file.read_text().strip()).password if file.exists() else None) or secrets.token_hex(24)
        file.touch(mode=0o600)
        file.write_text(server._replace(netloc=f"{user}:{secret}@{server.netloc}").geturl() + "\n")
        return secret

    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "nodes").mkdir(exist_ok=True)
        rules = ["user default off", acl.service_rule(password(folder / "service.url", acl.SERVICE_USER))]
        for node in sorted({*nodes, *(file.stem for file in folder.glob("nodes/*.url"))}):
            rules.append(acl.node_rule(node, password(folder / f"nodes/{node}.url", acl.node_user(node))))
        (folder / "users.acl").write_text("\n".join(rules) + "\n")
    except OSError as error:
        raise HeteroError(f"{error.filename}: {error.strerror}") from error
    print(f"Wrote {folder}/users.acl for Redis, service.url, and nodes/NODE.url for {len(rules) - 2:,} nodes.")
