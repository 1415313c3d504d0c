"""One run of a user's command, after which its processes are ended and its changes to files undone."""

import contextlib
import os
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from slurm_hetero.diagnose.deep.file_changes import watching
from slurm_hetero.diagnose.deep.undo import Undo
from slurm_hetero.model.base import HeteroError

_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_GRACE_SECONDS = 5
_TAG = "HETERO_RUN"


class OneRun:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path, keep: bool) -> None:
        """With `keep`, all is left as it is if the command comes to its own end. What it writes in `folder` stays."""
        self._command, self._folder, self._keep = command, folder, keep
        self._environment = {**os.environ, **environment, _TAG: uuid.uuid4().hex}
        self.status: int | None = None  # None if it was cut short
        self.seconds = 0.0
        self.is_watched = True  # or else nothing was undone

    def run(self, max_seconds: float, **streams: Any) -> None:
        undo, cleaning = Undo(self._folder), contextlib.ExitStack()
        cleaning.callback(lambda: undo.forget() if self._stays else undo.undo())
        try:
            thread, self.is_watched = cleaning.enter_context(watching(undo.note))
            starting, started = thread.submit(self._start, streams), time.monotonic()
            cleaning.callback(lambda: None if self._stays or starting.exception() else self._end(starting.result()[1]))
            with contextlib.suppress(TimeoutError):
                self.status = thread.submit(starting.result()[0].wait).result(max_seconds)
            self.seconds = time.monotonic() - started - undo.seconds
        finally:
            with _signals_put_off():
                cleaning.close()
        if undo.refused and self.status != 0:
            raise HeteroError(f"the command was kept from changing a file, since {undo.refused}")

    @property
    def _stays(self) -> bool:
        return self._keep and self.status is not None

    def _start(self, streams: Mapping[str, Any]) -> tuple[subprocess.Popen[bytes], psutil.Process]:
        try:
            process = subprocess.Popen(self._command, env=self._environment, **streams)
        except OSError as error:
            raise HeteroError(f"cannot run {self._command[0]!r}: {error.strerror}. Check the command") from error
        return process, psutil.Process(process.pid)

    def _end(self, first: psutil.Process) -> None:
        """A launcher puts its ranks in process groups of their own, and after Ctrl-C some have lost their parent."""
        family = {first}
        with contextlib.suppress(psutil.Error):
            family.update(first.children(recursive=True))
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                each = psutil.Process(pid)
                if each.create_time() >= first.create_time() and each.environ().get(_TAG) == self._environment[_TAG]:
                    family.add(each)
        # A script goes before its commands, or it would start the next.
        alive = sorted(filter(psutil.Process.is_running, family), key=lambda each: (each.create_time(), each.pid))
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            for each in alive:
                with contextlib.suppress(psutil.Error):
                    stop(each)
            _, alive = psutil.wait_procs(alive, _GRACE_SECONDS)


@contextlib.contextmanager
def _signals_put_off() -> Iterator[None]:
    received: list[int] = []
    handlers = {each: signal.signal(each, lambda number, _: received.append(number)) for each in _ENDING_SIGNALS}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
    if received:
        signal.raise_signal(received[0])
