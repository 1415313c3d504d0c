"""One Redis URL for all nodes. In place of a password it names the key that they have already: munge's, or Slurm's.

Each node works out a password of its own from that key. Whoever can read the key can already act as any user and any
node towards Slurm, so they gain nothing by it, and a password that gets out is still that of one node.
"""

import hmac
import re
import stat
from pathlib import Path
from urllib.parse import quote, unquote

from slurm_hetero.model.base import HeteroError
from slurm_hetero.store.acl import node_user

_ANY_NODE = "hetero-node"  # which is no user of Redis
_LOGIN = re.compile(rf"(?<=://){_ANY_NODE}:([^@/]+)(?=@)")
_FEWEST_BYTES = 32  # as munge has it


def shared_url(url: str, key_file: Path) -> str:
    return url.replace("://", f"://{_ANY_NODE}:{quote(str(key_file), safe='')}@", 1)


def key_file_in(url: str) -> Path | None:
    """None if the URL is not a shared one."""
    return Path(unquote(found[1])) if (found := _LOGIN.search(url)) else None


def read_key(file: Path) -> bytes:
    try:
        if file.stat().st_mode & stat.S_IROTH:
            raise HeteroError(f"every user may read {file}, and so could tell the nodes' passwords. Give the real key")
        key = file.read_bytes()
    except OSError as error:
        raise HeteroError(f"the nodes' passwords come from the key {file}: {error.strerror}") from error
    if len(key) < _FEWEST_BYTES:
        raise HeteroError(f"{file} is too short for a key. Give munge's munge.key, or Slurm's slurm.key")
    return key


def password_from(key: bytes, node: str) -> str:
    """The key is the message, as in HKDF's first step, so this can be no signature that munge or Slurm would take."""
    return hmac.new(f"the password of {node_user(node)}".encode(), key, "sha256").hexdigest()


def own_url(url: str, key: bytes, node: str) -> str:
    return _LOGIN.sub(f"{node_user(node)}:{password_from(key, node)}", url, count=1)
