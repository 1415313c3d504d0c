"""What the dispatcher has learned, kept across runs.

There is a folder for each device, driver and number of cores. It has roofline.json, and a file for each program.
Files are replaced whole and never locked, since home folders are often on NFS. A damaged one is learned again.
"""

import contextlib
import hashlib
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

from pydantic import BaseModel, Field, ValidationError

from slurm_hetero.model.base import Message
from slurm_hetero.opencl.dispatch.roofline import Roofline

log = logging.getLogger(__name__)
M = TypeVar("M", bound=BaseModel)
FORMAT = 1
MOST_SHAPES = 128  # of one kernel
MOST_PROGRAMS = 1000  # on one device
MOST_SAMPLES = 15
_ROOFLINE = "roofline.json"
_Size = Annotated[int, Field(ge=0, le=1 << 64)]


class Shape(NamedTuple):
    """What a launch's time depends on. Sizes keep only their three leading bits, so that near ones count as one."""

    items: _Size
    dimensions: _Size
    group: _Size  # work items in each; 0 if the driver chooses
    array_bytes: _Size
    local_bytes: _Size
    bounds: tuple[_Size, ...]  # the arguments that loops depend on


class _Entry(Message):
    shape: Shape
    seconds: list[Annotated[float, Field(gt=0, le=1e9)]]
    passed_over: float = Field(0, ge=0)


class _Page(Message):
    kernels: dict[str, list[_Entry]] = Field(default_factory=dict)


class Timing:
    """One kernel, in one shape, on one device."""

    __slots__ = ("changed", "passed_over", "samples", "seconds")

    def __init__(self) -> None:
        self.samples: list[float] = []  # the latest, as they would have been with no neighbours
        self.seconds: float | None = None
        self.passed_over = 0.0  # seconds of these launches that went to other devices, since the last one here
        self.changed = False

    def add(self, seconds: float) -> None:
        samples = self.samples = [*self.samples[1 - MOST_SAMPLES :], seconds]
        self.seconds = sorted(samples)[len(samples) * 2 // 5]  # below the median, since noise only ever adds time


Timings = dict[str, dict[Shape, Timing]]  # by kernel, oldest first
Changes = dict[Path, _Page]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class TimingCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / f"format-{FORMAT}"
        self._open: dict[Path, Timings] = {}
        self._complained = False

    def roofline(self, device: str, measure: Callable[[], Roofline]) -> Roofline:
        path = self._folder / device / _ROOFLINE
        if (roofline := _read(path, Roofline)) is None:
            self._write(path, roofline := measure())
        return roofline

    def timings(self, device: str, program: str) -> Timings:
        path = self._folder / device / f"{program}.json"
        if path not in self._open:
            timings = self._open[path] = defaultdict(dict)
            for kernel, entries in (_read(path, _Page) or _Page()).kernels.items():
                for entry in entries[-MOST_SHAPES:]:
                    timing = timings[kernel][entry.shape] = Timing()
                    timing.passed_over = entry.passed_over
                    for seconds in entry.seconds[-MOST_SAMPLES:]:
                        timing.add(seconds)
        return self._open[path]

    def take_changes(self) -> Changes:
        """Apart from `save`, so that launches need not wait for the disk."""
        changes: Changes = defaultdict(_Page)
        for path, timings in self._open.items():
            for kernel, by_shape in timings.items():
                for shape, timing in by_shape.items():
                    if timing.changed:
                        timing.changed = False
                        entry = _Entry.model_construct(
                            shape=shape, seconds=timing.samples, passed_over=timing.passed_over
                        )
                        changes[path].kernels.setdefault(kernel, []).append(entry)
        return changes

    def save(self, changes: Changes) -> None:
        """What other processes have stored meanwhile stays."""
        for path, news in changes.items():
            stored = _read(path, _Page)
            page = stored or _Page()
            for kernel, entries in news.kernels.items():
                timed = {entry.shape for entry in entries if entry.seconds}
                kept = {old.shape: old for old in page.kernels.get(kernel, ()) if old.shape not in timed}
                kept |= {new.shape: new for new in entries if new.shape not in kept or not kept[new.shape].seconds}
                page.kernels[kernel] = list(kept.values())[-MOST_SHAPES:]
            self._write(path, page)
            if stored is None:
                _prune(path.parent)

    def _write(self, path: Path, content: BaseModel) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(".new", dir=path.parent)
            try:
                with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                    file.write(content.model_dump_json())
                Path(name).replace(path)
            finally:
                Path(name).unlink(missing_ok=True)
        except OSError as error:
            if not self._complained:
                log.warning(
                    "slurm-hetero cannot keep OpenCL timings: %s. Set XDG_CACHE_HOME to a writable folder", error
                )
            self._complained = True


def _read(path: Path, model: type[M]) -> M | None:
    try:
        return model.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _prune(folder: Path) -> None:
    """Programs that are generated can be new at every run."""
    with contextlib.suppress(OSError):  # another process is at it
        if len(pages := [path for path in folder.iterdir() if path.name != _ROOFLINE]) > MOST_PROGRAMS:
            for path in sorted(pages, key=lambda path: path.stat().st_mtime)[: -MOST_PROGRAMS * 9 // 10]:
                path.unlink()
