"""The files that a job shares with the agent, such as $HETERO_PROGRESS. The plugin makes them in /dev/shm.

That is the one folder in which every kind of container can write. Some see the host's. Others have one of their own,
in which the same names are used. Anyone may make any name there, so a file is touched only with its job's rights.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

from slurm_hetero.agent import files
from slurm_hetero.agent.as_owner import CannotActAsOwner, rights_of
from slurm_hetero.agent.sources import LocalJob

T = TypeVar("T")
Kind = Literal["progress", "neighbours", "kernels"]
MAX_BYTES = 64 * 1024  # a larger file is emptied
_KEEP_SECONDS = 600  # after the last write, once the job has no step here
_MOST_PROCESSES = 16
_FOLDER = os.O_PATH | os.O_DIRECTORY


class JobFile(NamedTuple):
    """It is valid only within `JobFiles.each`."""

    folder: int
    name: str
    owner: int

    @contextlib.contextmanager
    def open(self, flags: int) -> Iterator[tuple[int, os.stat_result]]:
        # Its owner could hold a plain open up, with a FIFO or a lease.
        file = os.open(self.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.folder)
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode) or (status.st_uid, status.st_nlink) != (self.owner, 1):
                raise PermissionError(f"{self.name} is not a plain file of the job's owner")
            yield file, status
        finally:
            os.close(file)

    def remove(self) -> None:
        os.unlink(self.name, dir_fd=self.folder)


class _View(NamedTuple):
    pid: int | None  # whose /dev/shm it is, or None for our own
    owner: int


class JobFiles:
    def __init__(self, socket: Path, shm: Path = Path("/dev/shm")) -> None:
        # As spank/files.c names them. The socket tells apart several nodes on one host.
        self._shm, self._prefix = shm, str(socket.resolve())[1:].replace("/", "-")
        self._pattern = re.compile(rf"{re.escape(self._prefix)}\.(?:{'|'.join(get_args(Kind))})\.([0-9]+)\b")
        self._views: dict[int, list[_View]] = {}  # of the jobs that have files, with our own first
        self._left_over: list[str] = []
        self._free_blocks = 0  # when the files' sizes were last looked at

    def name(self, kind: Kind, job: int) -> str:
        return f"{self._prefix}.{kind}.{job}"

    def follow(self, jobs: Sequence[LocalJob]) -> None:
        """It looks at no container's file system, which could hang."""
        found = {name: int(match[1]) for name in files.names(self._shm) if (match := self._pattern.match(name))}
        present, named, views = {job.id for job in jobs}, set(found.values()), {}
        self._left_over = [name for name, job in found.items() if job not in present]
        for job in (job for job in jobs if job.id in named or job.id in self._views):
            if own := self._views[job.id][0] if job.id in self._views else self._own_view(job):
                views[job.id] = [own, *_views_of(job)]
        self._views, self._free_blocks = views, 0

    def each(self, job: int, kind: Kind, act: Callable[[JobFile], T]) -> list[T]:
        """Acts as the owner, in every /dev/shm that the job sees. Where that fails, there is no result."""
        return self._each(self._views.get(job, ()), self.name(kind, job), act)

    def has(self, job: int) -> bool:
        return job in self._views

    def tidy(self) -> None:
        """Keeps the files on the host few and small, between two samples too."""
        with contextlib.suppress(CannotActAsOwner):  # the source `progress` reports that
            for job, views in self._views.items() if self._views and self._may_have_grown() else ():
                for name in (self.name(kind, job) for kind in get_args(Kind)):
                    with contextlib.suppress(OSError):
                        if is_large(os.lstat(f"{self._shm}/{name}")):
                            self._each(views[:1], name, _empty)
            for name in self._left_over:
                with contextlib.suppress(OSError):
                    if (status := (self._shm / name).lstat()).st_ctime < time.time() - _KEEP_SECONDS:
                        self._each([_View(None, status.st_uid)], name, JobFile.remove)
        self._left_over = []

    def _may_have_grown(self) -> bool:
        """One call, in place of three for each job. A /dev/shm without a limit says that nothing is free."""
        before, self._free_blocks = self._free_blocks, 0
        with contextlib.suppress(OSError):
            self._free_blocks = os.statvfs(self._shm).f_bfree
        return not before or before != self._free_blocks

    def _own_view(self, job: LocalJob) -> _View | None:
        """None if someone else has taken the job's name."""
        with contextlib.suppress(OSError):
            owner = (self._shm / self.name("progress", job.id)).lstat().st_uid
            if owner in map(_owner_of, job.threads):
                return _View(None, owner)
        return None

    def _each(self, views: Sequence[_View], name: str, act: Callable[[JobFile], T]) -> list[T]:
        results, seen = [], set()
        for view in views:
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                status = os.fstat(folder := self._open_folder(view.pid, stack))
                # In a folder that is open to all, our own groups give us no more than the owner has.
                if status.st_mode & stat.S_IWOTH and (status.st_dev, status.st_ino) not in seen:
                    seen.add((status.st_dev, status.st_ino))
                    with rights_of(view.owner):
                        results.append(act(JobFile(folder, name, view.owner)))
        return results

    def _open_folder(self, pid: int | None, stack: contextlib.ExitStack) -> int:
        """A link in a container would lead out of it."""
        stack.callback(os.close, folder := os.open(f"/proc/{pid}/root" if pid else self._shm, _FOLDER))
        for part in ("dev", "shm") if pid else ():
            stack.callback(os.close, folder := os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=folder))
        return folder


def is_large(status: os.stat_result) -> bool:
    return max(status.st_size, 512 * status.st_blocks) > MAX_BYTES


def _empty(file: JobFile) -> None:
    with file.open(os.O_WRONLY) as (descriptor, _):
        os.ftruncate(descriptor, 0)


def _views_of(job: LocalJob) -> list[_View]:
    """One process for each mount namespace: its last, since the first may be the container's runtime."""
    pids, by_namespace = list(job.threads), {}
    for pid in dict.fromkeys([*pids[: _MOST_PROCESSES // 2], *pids[-_MOST_PROCESSES // 2 :]]):
        with contextlib.suppress(OSError):
            by_namespace[os.readlink(f"/proc/{pid}/ns/mnt")] = pid  # noqa: PTH115
    return [_View(pid, owner) for pid in by_namespace.values() if (owner := _owner_of(pid)) is not None]


def _owner_of(pid: int) -> int | None:
    return files.numbers(f"/proc/{pid}/status", "Uid").get("Uid")
