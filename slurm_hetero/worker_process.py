"""Calls a module's functions in another process, which can be killed. It has this one's user, so pickle is safe.

multiprocessing reads an answer whole before it unpickles it. For a fitted model, that keeps the service's loop
waiting three times as long as a stream does. Its pools also cannot end a call that hangs.
"""

import contextlib
import importlib
import pickle
import signal
import socket
import subprocess
import sys
import threading
from typing import Any


class WorkerProcess:
    def __init__(self, module: str, timeout: float | None = None, **options: Any) -> None:
        """`options` are Popen's. The process starts at the first call, and ends with this one."""
        self._command, self._timeout, self._options = [sys.executable, "-P", "-m", __name__, module], timeout, options
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock = threading.Lock()

    def call(self, function: str, *arguments: object) -> Any:
        """Raises ChildProcessError if the process ends or does not answer. The next call then starts another."""
        with self._lock:
            process, channel = self._running = self._running or self._start()
            try:
                channel.sendall(pickle.dumps((function, arguments)))
                with channel.makefile("rb") as answer:
                    return pickle.load(answer)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self._running = None
                process.kill()
                channel.close()
                status, timed_out = process.wait(), isinstance(error, TimeoutError)
                why = f"got no answer in {self._timeout} s" if timed_out else f"ended with status {status}"
                raise ChildProcessError(why) from error

    def kill(self) -> None:
        if running := self._running:
            running[0].kill()

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        ours.settimeout(self._timeout)
        with theirs:
            return subprocess.Popen(self._command, stdin=theirs.fileno(), **self._options), ours


def _serve(name: str) -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    module, channel = importlib.import_module(name), socket.socket(fileno=0).makefile("rwb")
    with contextlib.suppress(EOFError, ConnectionResetError):
        while True:
            function, arguments = pickle.load(channel)
            pickle.dump(getattr(module, function)(*arguments), channel)
            channel.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
