"""What an exit code or a well-known error means, and what to do about it."""

import re
import signal

from slurm_hetero.model.ending import Ending

_LOAD = "Load its module or activate its environment in the script itself"
_OWN_CODE = "has no common meaning: the program's manual may give one"
_SIGNALS = {
    signal.SIGHUP: "the terminal or connection that it ran under was closed",
    signal.SIGINT: "it was interrupted, as by Ctrl-C",
    signal.SIGILL: "a program used an instruction that the processor lacks",
    signal.SIGABRT: "a program stopped itself, as on a failed assertion or an uncaught exception",
    signal.SIGBUS: "a program lost a file that it had mapped, as when /dev/shm is full or the program is rebuilt",
    signal.SIGFPE: "a program made an arithmetic error, such as a division by zero",
    signal.SIGKILL: "it was killed from outside, most often for a lack of memory",
    signal.SIGSEGV: "a program touched memory that is not its own",
    signal.SIGPIPE: "a program wrote to a pipe that had been closed, as by head under `set -o pipefail`",
    signal.SIGTERM: "something asked it to stop, such as kill or scancel --signal",
    signal.SIGXCPU: "a program reached its limit of CPU time (ulimit -t)",
    signal.SIGXFSZ: "a file reached its limit of size (ulimit -f)",
}
_CODES = {
    1: "is what most programs give for any error",
    2: "often means wrong arguments, a missing file, or a fault in the script's syntax",
    124: "is what `timeout` gives when its command takes too long",
    126: "means that a command was found, but could not be run",
    127: "means that a command, or a library that it needs, was not found",
}
_NO_COMMAND, _NO_RIGHT = f"{_LOAD}, or give the command's full path.", "Check the file's permissions, as with ls -l."
_CRASH = "Run a small case under gdb or valgrind to find the place. If it has large arrays, try `ulimit -s unlimited`."
_MORE_MEMORY = "Ask for more memory with --mem, or make it use less."
_BY_ERROR = (
    (r"no space left|quota exceeded", "Free some space, or write elsewhere."),
    (r"no module named|there is no package called|can't locate \S+ in @inc", f"{_LOAD}, or install the package there."),
    (r"loading shared libraries|cannot open shared object", "Load the modules that it was built with in the script."),
    (r"(?:module|source): (?:command )?not found", "Begin the script with `#!/bin/bash -l`."),
    (r"command not found|sh: \d+: .*: not found|script: \d+: .*: not found|execve\(\)", _NO_COMMAND),
    (r"permission denied", _NO_RIGHT),
    (r"no such file", "Check the path. The node must see it, and a relative one starts where the job was submitted."),
    (r"(?<!outof)memoryerror|bad_alloc|cannot allocate|outofmemoryerror: java", _MORE_MEMORY),
)
_BY_SIGNAL: dict[int, str] = {signal.SIGSEGV: _CRASH, signal.SIGKILL: _MORE_MEMORY}


def meaning_of(ending: Ending) -> str | None:
    number = ending.killed_by
    if number in _SIGNALS:
        name = (known := signal.Signals(number)).name
        subject = name if ending.signal else f"Exit code {ending.exit_code} stands for {name}, which"
        return f"{subject} means that {_SIGNALS[known]}."
    if ending.exit_code and not ending.signal:
        return f"Exit code {ending.exit_code} {_CODES.get(ending.exit_code, _OWN_CODE)}."
    return None


def remedy_for(error: str, ending: Ending) -> str | None:
    if known := next((remedy for pattern, remedy in _BY_ERROR if re.search(pattern, error.lower())), None):
        return known
    if "segmentation fault" in error.lower():
        return _CRASH
    if ending.signal or (ending.exit_code or 0) > 128:
        return _BY_SIGNAL.get(ending.killed_by or 0)
    return {126: _NO_RIGHT, 127: _NO_COMMAND}.get(ending.exit_code or 0)
