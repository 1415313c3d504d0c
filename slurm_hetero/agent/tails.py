"""Reads the ends of a job's output files, with its owner's rights, even once its processes are gone."""

import contextlib
import os
import socket
from collections.abc import Mapping
from typing import NamedTuple

from slurm_hetero.agent.as_owner import open_as, rights_of
from slurm_hetero.agent.descriptors import Descriptor, receive

_MOST_BYTES = 32 * 1024


class Tail(NamedTuple):
    text: str
    written: float  # by its file system's clock


def read_tails(output: Descriptor, owner: int, paths: Mapping[int, str], read_from: Mapping[int, int]) -> list[Tail]:
    """Of the files that spank/output.c has left in `output`, and of `paths`. Both maps are by inode. This may hang.

    Other files are found again by their paths, and not held open: on NFS, the job could then not remove their folder.
    """
    with output.as_socket() as source:
        sizes, (root, *streams), _ = receive(source, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    tails: dict[int, Tail] = {}

    def read(place: Descriptor, least: int) -> None:
        with open_as(owner, place.link) as (file, status):
            start = max(least, read_from.get(status.st_ino, 0))
            start = max(start if start <= status.st_size else 0, status.st_size - _MOST_BYTES)
            tails[status.st_ino] = Tail(os.pread(file, _MOST_BYTES, start).decode(errors="replace"), status.st_mtime)

    for stream, size in zip(streams, sizes.split(), strict=False):
        with contextlib.suppress(OSError):
            read(stream, int(size))
    for inode, path in ((inode, path) for inode, path in paths.items() if inode not in tails):
        with contextlib.suppress(OSError), rights_of(owner):
            place = Descriptor(os.open(path.lstrip("/"), os.O_PATH | os.O_NOFOLLOW, dir_fd=root.number))
            if os.fstat(place.number).st_ino == inode:
                read(place, 0)
    return list(tails.values())
