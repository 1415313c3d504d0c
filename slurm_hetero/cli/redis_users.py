"""Writes Redis's access list, and each daemon's credentials."""

import re
import secrets
from pathlib import Path

from slurm_hetero.cli.redis_certificate import make_certificate, with_certificate
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted
from slurm_hetero.slurm.words import hosts_from_a_user
from slurm_hetero.store import acl
from slurm_hetero.store.sentinel import Address, address_of, is_sentinel_url
from slurm_hetero.store.shared_url import key_file_in, password_from, read_key, shared_url


def write_users(
    host_list: str, url: str, folder: Path, certificate: bool = False, key_file: Path | None = None
) -> None:
    """Passwords that the folder has already are kept, and so are its other nodes, and its choice of a key."""
    if not re.fullmatch(r"rediss?(\+sentinel)?://[^@/?:][^@/?]*([/?].*)?", url):
        raise HeteroError(f"{url!r} is no address of a Redis server. Give one such as rediss://head:6379/0")
    if certificate and (not url.startswith("rediss://") or "ssl_ca_" in url):
        raise HeteroError("--make-certificate is for a URL such as rediss://head:6380/0, which names no certificate")
    try:
        sentinels = address_of(url) if is_sentinel_url(url) else None
    except ValueError as error:
        raise HeteroError(f"--url: {error}") from error
    try:
        nodes = hosts_from_a_user(host_list)
    except ValueError as error:
        raise HeteroError(f"{error}. Give nodes as Slurm does, such as n[001-500]") from error
    if odd := [node for node in nodes if not re.fullmatch(r"\w[\w.-]*", node, flags=re.ASCII)]:
        raise HeteroError(f"{odd[0]!r} is no name of a node. Use letters, digits, '.', '_' and '-'")

    def password(file: Path, user: str) -> str:
        secret = _kept(file, r"://[^:@/]*:([^@/]+)@")
        if is_new_url or not file.exists():  # else an edit of the admin's would be lost
            _write(file, url.replace("://", f"://{user}:{secret}@", 1))
        return secret

    try:
        shared = folder / "node.url"
        former_key_file = key_file_in(shared.read_text()) if shared.exists() else None
        key_file = key_file.absolute() if key_file else former_key_file
        key = read_key(key_file) if key_file else None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "nodes").mkdir(exist_ok=True)
        peer_rule, url = _write_sentinel_files(sentinels, url, folder) if sentinels else (None, url)
        if certificate:
            make_certificate(url, folder)
        url, service, rules = with_certificate(url, folder), folder / "service.url", []
        is_new_url = not service.exists() or re.sub("//[^@/]*@", "//", service.read_text().strip()) != url
        for node in (everyone := sorted({*nodes, *(file.stem for file in folder.glob("nodes/*.url"))})):
            own = password(folder / f"nodes/{node}.url", acl.node_user(node))
            rules.append(acl.node_rule(node, own, password_from(key, node)) if key else acl.node_rule(node, own))
        if key_file and (is_new_url or key_file != former_key_file):
            _write(shared, shared_url(url, key_file))
        # The service's file comes last, so that a run that is cut short is made good by the next.
        rules.insert(0, acl.service_rule(password(service, acl.SERVICE_USER)))
        rules = [*map(acl.with_replicas, rules), peer_rule] if peer_rule else rules
        (folder / "users.acl").write_text("\n".join([acl.DEFAULT_RULE, *rules]) + "\n")
    except OSError as error:
        raise HeteroError(f"{error.filename}: {error.strerror}") from error
    print(f"Wrote {folder}/users.acl for Redis, service.url, and nodes/NODE.url for {counted(len(everyone), 'node')}.")
    if key_file:
        print(f"{shared} serves every one of them that has {key_file}.")
    if sentinels:
        print("Add server.conf to each server's redis.conf, and sentinel.conf to each sentinel's.")


def _write_sentinel_files(address: Address, url: str, folder: Path) -> tuple[str, str]:
    """Returns the rule by which servers admit their peers, and the URL with the password for asking a sentinel."""
    peer = _kept(folder / "server.conf", r"masterauth (\S+)")
    finder = _kept(folder / "service.url", r"sentinel_password=(\w+)")
    _write(folder / "server.conf", f"masteruser {acl.PEER_USER}", f"masterauth {peer}")
    _write(
        folder / "sentinel.conf",
        f"sentinel auth-user {address.name} {acl.PEER_USER}",
        f"sentinel auth-pass {address.name} {peer}",
        f"sentinel sentinel-user {acl.PEER_USER}",
        f"sentinel sentinel-pass {peer}",
        "user default off",
        acl.peer_rule(peer),
        acl.finder_rule(finder),
    )
    query = f"{'&' if '?' in url else '?'}sentinel_username={acl.FINDER_USER}&sentinel_password={finder}"
    return acl.peer_rule(peer), url + query


def _kept(file: Path, pattern: str) -> str:
    """The password that the file has, or else a new one."""
    found = re.search(pattern, file.read_text()) if file.exists() else None
    return found[1] if found else secrets.token_hex(24)


def _write(file: Path, *lines: str) -> None:
    file.touch(mode=0o600)
    file.write_text("\n".join(lines) + "\n")
