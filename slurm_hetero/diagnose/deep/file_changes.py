"""Tells of each change to a file before a command makes it, whatever the program. See seccomp_unotify(2)."""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

How = Literal["content", "name", "tree"]  # what a link leads to; the entry itself; or an entry that is renamed
Listener = Callable[[How, list[Path]], None]


class _Call(NamedTuple):
    numbers: tuple[int | None, int | None]  # on each of _MACHINES
    how: How
    paths: tuple[tuple[int | None, int], ...]  # each one's arguments: its folder's descriptor, and its name
    flags: int | None = None  # the argument that says whether it writes


_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}  # a column, AUDIT_ARCH, and seccomp
_FIRST, _AT, _TWO, _TWO_AT = ((None, 0),), ((0, 1),), ((None, 0), (None, 1)), ((0, 1), (2, 3))
_CALLS = {
    "open": _Call((2, None), "content", _FIRST, flags=1),
    "openat": _Call((257, 56), "content", _AT, flags=2),
    "openat2": _Call((437, 437), "content", _AT),
    "creat": _Call((85, None), "content", _FIRST),
    "truncate": _Call((76, 45), "content", _FIRST),
    "mkdir": _Call((83, None), "name", _FIRST),
    "mkdirat": _Call((258, 34), "name", _AT),
    "mknod": _Call((133, None), "name", _FIRST),
    "mknodat": _Call((259, 33), "name", _AT),
    "rmdir": _Call((84, None), "name", _FIRST),
    "unlink": _Call((87, None), "name", _FIRST),
    "unlinkat": _Call((263, 35), "name", _AT),
    "link": _Call((86, None), "name", _TWO),
    "linkat": _Call((265, 37), "name", _TWO_AT),
    "symlink": _Call((88, None), "name", ((None, 1),)),
    "symlinkat": _Call((266, 36), "name", ((1, 2),)),
    "rename": _Call((82, None), "tree", _TWO),
    "renameat": _Call((264, 38), "tree", _TWO_AT),
    "renameat2": _Call((316, 276), "tree", _TWO_AT),
}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06  # BPF
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NO_NEW_PRIVS, _SET_FILTER = 38, 1
# SPEC_ALLOW keeps the program's speed. TSYNC_ESRCH does nothing here, but kernels too old for the rest refuse it.
_SPEC_ALLOW, _NEW_LISTENER, _TSYNC_ESRCH, _WAIT_KILLABLE = 4, 8, 16, 32
_REQUEST, _ANSWER = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_CURRENT_FOLDER, _PATH_MAX = -100, 4096
_libc = ctypes.CDLL(None)


@contextlib.contextmanager
def watching(listener: Listener) -> Iterator[tuple[ThreadPoolExecutor, bool]]:
    """Gives a thread whose child processes are watched, and whether this kernel can do that.

    A call waits for `listener`, and fails with the OSError that it raises.
    """
    with contextlib.ExitStack() as stack:
        thread = stack.enter_context(ThreadPoolExecutor(1))
        if (requests := thread.submit(_filter_this_thread).result()) is not None:
            stack.callback(os.close, requests)
            stack.callback(os.close, ended := os.eventfd(0))
            (server := threading.Thread(target=_serve, args=(requests, ended, listener))).start()
            stack.callback(server.join)
            stack.callback(os.eventfd_write, ended, 1)
        yield thread, requests is not None


def _calls() -> dict[int, _Call]:
    column = _MACHINES[platform.machine()][0]
    return {number: call for call in _CALLS.values() if (number := call.numbers[column]) is not None}


def _filter_this_thread() -> int | None:
    if platform.machine() not in _MACHINES:
        return None
    _, architecture, seccomp = _MACHINES[platform.machine()]
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number, call in _calls().items():
        then = [notify]
        if call.flags is not None:
            then = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _WRITES), notify, allow]
        steps += [(_IF_EQUAL, 0, len(then), number), *then]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in [*steps, allow]))
    program = struct.pack("HP", len(steps) + 1, ctypes.addressof(code))
    _libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for since_5_19 in (_WAIT_KILLABLE, 0):
        flags = _SPEC_ALLOW | _NEW_LISTENER | _TSYNC_ESRCH | since_5_19
        if (requests := _libc.syscall(*map(ctypes.c_long, (seccomp, _SET_FILTER, flags)), program)) >= 0:
            return int(requests)
    return None


def _serve(requests: int, ended: int, listener: Listener) -> None:
    calls, poll = _calls(), select.poll()
    for each in (requests, ended):
        poll.register(each, select.POLLIN)
    while ended not in dict(poll.poll()):
        with contextlib.suppress(OSError):  # the caller has been killed
            request, pid, number, *arguments = _REQUEST.unpack(fcntl.ioctl(requests, _RECEIVE, bytes(_REQUEST.size)))
            answer = _ANSWER.pack(request, 0, -errno.EIO, 0)
            try:
                if paths := _paths(pid, calls[number], arguments):
                    listener(calls[number].how, paths)
                answer = _ANSWER.pack(request, 0, 0, _CONTINUE)
            except OSError as error:
                answer = _ANSWER.pack(request, 0, -(error.errno or errno.EIO), 0)
            finally:
                fcntl.ioctl(requests, _SEND, answer)


def _paths(pid: int, call: _Call, arguments: list[int]) -> list[Path]:
    """Empty if the call changes nothing, or if the kernel will refuse its arguments."""
    paths = []
    with contextlib.suppress(OSError, OverflowError), Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        if call is _CALLS["openat2"] and not _number(memory.fileno(), arguments[2]) & _WRITES:
            return []
        for folder, name in call.paths:
            path = Path(os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, arguments[name]).partition(b"\0")[0]))
            descriptor = _CURRENT_FOLDER if folder is None else ctypes.c_int(arguments[folder]).value
            start = Path(f"/proc/{pid}", "cwd" if descriptor == _CURRENT_FOLDER else f"fd/{descriptor}")
            paths.append(path if path.is_absolute() else start.readlink() / path)
        return paths
    return []


def _number(memory: int, address: int) -> int:
    return int.from_bytes(os.pread(memory, 8, address), "little")
