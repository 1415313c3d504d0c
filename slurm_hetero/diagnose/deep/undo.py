"""Keeps each file as it was before a run first changed it, so that the run can be undone. No other file is touched."""

import contextlib
import filecmp
import os
import re
import shutil
import stat
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.diagnose.deep.file_changes import How
from slurm_hetero.model.base import HeteroError

_NO_FILES = re.compile(r"/(?:proc|sys|dev(?!/shm/))/")  # such as /dev/stdout, which would lead to our own


class _Before(NamedTuple):
    status: os.stat_result
    copy: Path | None  # of a plain file or a link
    held: Path | None  # leads to a file that has other names, even once this one is gone


class Undo:
    def __init__(self, own_folder: Path) -> None:
        """The profilers write in `own_folder`, and that stays."""
        self._own_folder, self._copies = own_folder.resolve(), Path(tempfile.mkdtemp(prefix="hetero-originals-"))
        self._before: dict[Path, _Before | None] = {}  # None for what was not there
        self._with_other_names: dict[tuple[int, int], _Before] = {}  # by device and inode
        self._held = contextlib.ExitStack()
        self.seconds = 0.0  # for which the run was held up
        self.refused: str | None = None

    def note(self, how: How, paths: list[Path]) -> None:
        """Raises OSError if the change could not be undone, so that it is not made."""
        if _NO_FILES.match(str(paths[-1])):
            return
        started = time.monotonic()
        paths = [_real(path) if how == "content" else _real(path.parent) / path.name for path in paths]
        if how == "content" and paths[0].exists() and not os.access(paths[0], os.W_OK):
            return
        if how == "tree":
            within = [each.relative_to(path) for path in paths if not path.is_symlink() for each in path.rglob("*")]
            paths += [path / each for path in paths for each in within]
        try:
            for path in paths:
                self._keep(path)
        except OSError as error:
            self.refused = f"{path} could not be copied to {self._copies.parent}: {error.strerror}. Check $TMPDIR"
            raise
        finally:
            self.seconds += time.monotonic() - started

    def undo(self) -> None:
        by_depth, faults = sorted(self._before, key=lambda path: len(path.parts)), []
        for path in reversed(by_depth):
            with contextlib.suppress(OSError):  # a folder stays if it holds what the run did not make
                _remove_if_new(path, self._before[path])
        for path in by_depth:
            try:
                if before := self._before[path]:
                    _put_back(path, before)
            except OSError as error:
                faults.append(f"{path} could not be put back from {before and before.copy}: {error.strerror}")
        if faults:
            raise CannotUndo(f"{'; '.join(faults)}. Copy it yourself")
        self.forget()

    def forget(self) -> None:
        self._held.close()
        shutil.rmtree(self._copies)

    def _keep(self, path: Path) -> None:
        if path in self._before or path.is_relative_to(self._own_folder) or _NO_FILES.match(str(path)):
            return
        if not os.path.lexists(path) or _real(path.parent) != path.parent:
            self._before[path] = None
            return
        status, copy, held = path.lstat(), None, None
        if earlier := self._with_other_names.get(inode := (status.st_dev, status.st_ino)):
            self._before[path] = earlier
            return
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copyfile(path, copy := self._copies / str(len(self._before)), follow_symlinks=False)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            self._held.callback(os.close, descriptor := os.open(path, os.O_PATH))
            held = Path(f"/proc/self/fd/{descriptor}")
            self._with_other_names[inode] = _Before(status, copy, held)
        self._before[path] = _Before(status, copy, held)


class CannotUndo(HeteroError):
    """No further run may follow."""


def _real(path: Path) -> Path:
    """Unlike `resolve`, it leaves a loop of links for the kernel to refuse."""
    return Path(os.path.realpath(path))


def _remove_if_new(path: Path, before: _Before | None) -> None:
    if _real(path.parent) != path.parent:  # a link has taken its folder's place
        return
    now = path.lstat()
    if before and stat.S_IFMT(now.st_mode) == stat.S_IFMT(before.status.st_mode):
        if stat.S_ISLNK(now.st_mode) and before.copy:
            if path.readlink() == before.copy.readlink():
                return
        elif stat.S_ISDIR(now.st_mode) or os.path.samestat(now, before.status):
            return
    path.rmdir() if stat.S_ISDIR(now.st_mode) else path.unlink()


def _put_back(path: Path, before: _Before) -> None:
    status, copy, held = before
    if copy is None:
        if stat.S_ISDIR(status.st_mode):
            path.mkdir(exist_ok=True)
            _set_mode_and_time(path, status)
    elif copy.is_symlink():
        if not path.is_symlink():
            path.symlink_to(copy.readlink())
    else:
        for each in filter(None, (held, path)):
            if not (each.exists() and filecmp.cmp(copy, each, shallow=False)):
                shutil.copyfile(copy, each)
            _set_mode_and_time(each, status)


def _set_mode_and_time(path: Path, status: os.stat_result) -> None:
    with contextlib.suppress(PermissionError):  # it is someone else's, and has kept its mode
        if (now := path.stat()).st_mode != status.st_mode:
            path.chmod(stat.S_IMODE(status.st_mode))
        if stat.S_ISREG(now.st_mode) and now.st_mtime_ns != status.st_mtime_ns:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
