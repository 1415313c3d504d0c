"""The progress that jobs print. Only numbers leave this file."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from slurm_hetero.agent.as_owner import CannotActAsOwner, open_as
from slurm_hetero.agent.output_files import OutputFile, find_output, is_marked
from slurm_hetero.agent.readers import in_background
from slurm_hetero.agent.sources import LocalJob, Measured, Printed, is_look_due
from slurm_hetero.model.sample import PRINTED, PRINTED_LEFT, PRINTED_TIME, PRINTED_TOTAL, PRINTED_UNIT, Readings
from slurm_hetero.printed.reader import Reader

_MOST_BYTES = 32 * 1024  # of one file at one sample: its end
_LINES_A_SECOND, _FEWEST_LINES, _MOST_LINES = 40, 4, 1000  # the first is for all jobs together
_JOBS_A_SAMPLE = 12  # on a fuller node, they take turns
_PATIENCE_SECONDS = 1.0
_MOST_HUNG = 16  # file systems, each of which keeps a thread
_HUNG = "a file system does not answer, and the output on it is skipped until it does"


@dataclass(slots=True)
class _Followed:
    looked: float
    reader: Reader = field(default_factory=Reader)
    files: dict[str, OutputFile] = field(default_factory=dict)
    readings: Readings = field(default_factory=dict)
    owner: int = 0
    samples: int = 0
    is_switched_off: bool = False

    @property
    def printed(self) -> dict[int, Printed] | None:
        known = {file.inode: Printed(path, file.offset) for path, file in self.files.items() if file.inode}
        return None if self.is_switched_off else known


class _Piece(NamedTuple):
    job: _Followed
    path: str
    content: bytes
    follows_on: bool  # from the last piece
    written: float  # in seconds since 1970


class Output:
    def __init__(self, unmarked_too: bool) -> None:
        self._unmarked_too = unmarked_too
        self._jobs: dict[int, _Followed] = {}
        self._unmarked: dict[int, int] = {}  # the samples that each has been in
        self._hung: dict[int | None, futures.Future[list[_Piece]]] = {}  # by mount
        self._last_read = float("-inf")
        self._lacks_rights = ""

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        jobs = jobs if self._unmarked_too else self._marked(jobs)
        self._jobs = {job.id: self._jobs.get(job.id) or _Followed(float("-inf")) for job in jobs}
        due = sorted(jobs, key=lambda job: self._jobs[job.id].looked)[:_JOBS_A_SAMPLE]
        for job in due:
            self._search_if_due(job, self._jobs[job.id])
        pieces = self._new_pieces([self._jobs[job.id] for job in due])
        lines, self._last_read = int(min(_MOST_LINES, _LINES_A_SECOND * (now - self._last_read))), now
        # The shortest go first, and leave what they do not need of their share to the others.
        for done, piece in enumerate(sorted(pieces, key=lambda each: len(each.content))):
            own, share = piece.job, max(_FEWEST_LINES, lines // (len(pieces) - done))
            if not piece.follows_on:
                own.reader.skip(piece.path)
            # The time of the write gives a true rate for output that comes in rare bursts. A server's clock may be off.
            written = min(now, max(own.looked, now - (time.time() - piece.written)))
            lines -= own.reader.feed(piece.content.decode(errors="replace"), written, piece.path, share)
        for own in (self._jobs[job.id] for job in due):
            own.looked, own.readings = now, {}
            if not own.is_switched_off and (found := own.reader.progress()):
                own.readings = {PRINTED: found.advance, PRINTED_TIME: found.time, PRINTED_UNIT: found.number}
                own.readings |= (
                    {} if found.left is None else {PRINTED_LEFT: found.left, PRINTED_TOTAL: found.total or 0}
                )
        readings = {job_id: own.readings for job_id, own in self._jobs.items() if own.readings}
        printed = {job.id: self._jobs[job.id].printed for job in due}
        return Measured(jobs=readings, printed=printed, lacking=self._lacks_rights or (_HUNG if self._hung else None))

    def _marked(self, jobs: Sequence[LocalJob]) -> list[LocalJob]:
        """A job may be seen before its script has started, so one look does not settle it."""
        self._unmarked = samples = {
            job.id: self._unmarked.get(job.id, 0) + 1 for job in jobs if job.id not in self._jobs
        }
        return [job for job in jobs if job.id not in samples or (is_look_due(samples[job.id]) and is_marked(job))]

    def _search_if_due(self, job: LocalJob, own: _Followed) -> None:
        own.samples += 1
        if own.is_switched_off or not is_look_due(own.samples):
            return
        owner, found, own.is_switched_off = find_output(job)
        for path, before in own.files.items():
            if path in found:
                found[path].inode, found[path].offset = before.inode, before.offset
            else:
                own.reader.forget(path)
        own.owner, own.files = owner or 0, {} if owner is None else found

    def _new_pieces(self, jobs: Sequence[_Followed]) -> list[_Piece]:
        """Each file system is read by a thread of its own, so one that hangs holds up no other."""
        self._hung = {mount: answer for mount, answer in self._hung.items() if not answer.done()}
        by_mount: dict[int | None, list[tuple[_Followed, str, OutputFile]]] = defaultdict(list)
        for own in jobs:
            for path, file in own.files.items():
                by_mount[file.mount].append((own, path, file))
        due = [mount for mount in by_mount if mount not in self._hung and len(self._hung) < _MOST_HUNG]
        answers = {mount: in_background(partial(self._read_files, by_mount[mount])) for mount in due}
        done, _ = futures.wait(answers.values(), _PATIENCE_SECONDS)
        for mount in (mount for mount, answer in answers.items() if answer not in done):
            self._hung[mount] = answers[mount]
            for own, path, _file in by_mount[mount]:
                own.reader.skip(path)
        return [piece for answer in done for piece in answer.result()]

    def _read_files(self, wanted: Sequence[tuple[_Followed, str, OutputFile]]) -> list[_Piece]:
        pieces = []
        for own, path, file in wanted:
            try:
                with contextlib.suppress(OSError), open_as(own.owner, file.link) as (descriptor, status):
                    if file.inode != status.st_ino and file.inode is not None:
                        file.inode, file.offset = None, status.st_size + 1  # another file, to be read from its start
                    file.inode = file.inode if status.st_size else status.st_ino
                    start = max(status.st_size - _MOST_BYTES, file.offset if file.offset <= status.st_size else 0)
                    if status.st_size > start:
                        content = os.pread(descriptor, status.st_size - start, start)
                        pieces.append(_Piece(own, path, content, start == file.offset, status.st_mtime))
                        file.inode, file.offset = status.st_ino, start + len(content)
            except CannotActAsOwner as error:
                self._lacks_rights = str(error)
        return pieces
