"""The progress in whole files of output, read with the caller's own rights."""

from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.model.base import HeteroError
from slurm_hetero.printed.reader import Progress, Reader

_MOST_BYTES, _PIECE = 64 << 20, 256


def progress_in(paths: Sequence[Path]) -> Progress | None:
    """The files are the streams of one job."""
    reader = Reader()
    for path in paths:
        try:
            _feed(reader, path)
        except OSError as error:
            raise HeteroError(f"cannot read {path}: {error.strerror}") from error
    return reader.progress()


def _feed(reader: Reader, path: Path) -> None:
    """The share of the file that has been read stands in for the time."""
    if not path.is_file():
        raise HeteroError(f"{path} is not a file. Give a job's id, or its output file, such as slurm-1234.out")
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise HeteroError(f"{path} is above {_MOST_BYTES >> 20} MiB. Give a part of it: tail -c 10M {path} > part.out")
    done = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        while done < size and (piece := text.read(_PIECE)):  # a running job may write faster than this reads
            done += len(piece)
            reader.feed(piece, done / size, path)
    reader.feed("\n", done / max(1, size), path)
