"""A digest that changes when a user rebuilds their program, and is the same on every node that shares its file."""

import hashlib
import os
import re
from collections import Counter
from pathlib import Path

from slurm_hetero.agent.as_owner import rights_of
from slurm_hetero.agent.descriptors import Descriptor

_PACKAGES = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) [^/\n]*(/.*?/site-packages)/", re.MULTILINE)
_ON_THE_NODE = ("/usr/", "/bin/", "/sbin/")


def is_the_sites(process: str | Path) -> bool:
    """Whether its program has no build of the user's. This cannot hang."""
    program = os.readlink(f"{process}/exe")  # noqa: PTH115
    return program.startswith(_ON_THE_NODE) and not program.rpartition("/")[2].startswith("python")


def build_of(process: Path, maps: str, job_started: float) -> str | None:
    """Of its executable or, for Python, of the folder into which its packages are installed. This may hang.

    Only the user's own files count, since a site's may be built apart for each kind of node. Nor does one that the job
    has made or copied.
    """
    if is_the_sites(process):
        return None
    owner, program = process.stat().st_uid, process / "exe"
    status = _packages(process, maps, owner) if program.readlink().name.startswith("python") else program.stat()
    if status is None or status.st_uid != owner or status.st_ctime >= job_started:
        return None
    return hashlib.sha256(f"{status.st_size} {int(status.st_mtime)}".encode()).hexdigest()[:12]


def _packages(process: Path, maps: str, owner: int) -> os.stat_result | None:
    """Which libraries are loaded differs with the node and the moment. Their folder changes with any upgrade."""
    mapped = Counter[str]()
    for start, end, folder in _PACKAGES.findall(maps):
        mapped[folder] += int(end, 16) - int(start, 16)
    if not mapped:
        return None
    root = Descriptor(os.open(process / "root", os.O_PATH))
    with rights_of(owner):
        return os.stat(mapped.most_common(1)[0][0].lstrip("/"), dir_fd=root.number)
