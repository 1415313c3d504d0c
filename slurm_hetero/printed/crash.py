"""Tells from the end of a job's output whether a program died there, and of what."""

import re
from dataclasses import dataclass

from slurm_hetero.model.failure import CANNOT_RUN, Failure

_MOST_LINES, _LONGEST_LINE = 400, 400
# After a crash, a script may still echo a few lines. A launcher that passes the failure on prints far more.
_MOST_OTHER_LINES, _MOST_OTHER_LINES_IF_FAILED, _MOST_WORK_LINES_IF_FAILED = 4, 60, 2


def any_of(*patterns: str) -> re.Pattern[str]:
    """Lines are matched in lower case, which is several times faster than a pattern that ignores case."""
    return re.compile("|".join(patterns))


OTHER_CPU = any_of(
    r"(?<!an )illegal (?:hardware )?instruction|\bsigill\b|illegal operand",  # "an illegal …" is a GPU kernel's bug
    r"isa level is lower|cpu does not support x86-64-v|exec format error",
    r"operating system and the processor support|does not meet the minimum requirements for use of",
    r"(?:compiled|built) (?:to use|with|for|using) .{0,60}(?:aren't available|(?:machine|cpu) do\w* ?n.t support)",
    r"(?:cpu|processor) do\w* ?n.t support .{0,30}(?:avx|sse|fma)",
)
_OTHER_GPU = any_of(
    r"no kernel image is available|invalid ?device ?function|no_?binary_?for_?gpu|nokernelimagefordevice",
    r"_status_arch_mismatch|hsa_status_error_invalid_isa|tensilelibrary.{0,80}for gpu arch",
    r"(?:only support\w*|requires?|needs?) .{0,60}(?:compute capability|ampere|hopper|sm_?\d\d)",
    r"(?:device|gpu|setup) do\w* ?n.t support (?:bf16|bfloat16|fp8)|too old to be supported by the triton",
    r"binary does not include support for the|compiled for (?:compute capability|a different gpu)",
)
_GPU_MEMORY = any_of(
    r"\b(?:cuda|hip|xpu|gpu)\w*\b.{0,80}out of memory|out of (?:gpu|device) memory",
    r"(?:torch|cuda|cupy)[\w.]*\.outofmemoryerror|cudaerrormemoryallocation|hiperroroutofmemory",
    r"(?:cuda|cl|ze_result)_(?:error_out_of_(?:device_)?memory|mem_object_allocation_failure)",
    r"(?:cublas|cudnn|cusolver|cusparse|hipblas)_status_alloc_failed|cufft_alloc_failed",
    r"resource.?exhausted.{0,80}(?:out of memory|oom when|failed to allocate)|oom when allocating.*device:gpu",
    r"(?:cuda|hip)malloc\w*\W.{0,40}failed|accelerator fatal error.{0,40}out of memory",
)
# Every line that matters has one of these, and they are quick to look for.
_SUSPECT = any_of(
    "err|illegal|sigill|memory|alloc|support|requir|need|compiled|built|kernel|invalid|binary|arch|isa|line |dumped",
    "fault|abort|terminat|signal|severe|halted|oom|exited|panicked|exception|open file|script: ",
)
_HOST_MEMORY = any_of(r"allocator cpu|device:cpu|cpuallocator|pinned|mallochost|hostalloc|host memory")
WARNING = any_of(r"warn|^\W*(?:[\d:. -]+ )?[wi]\d* |\binfo\b|not a failure|^\++ ")
_GPU_PASSED_OVER = any_of(r"binary does not include support")  # GROMACS only warns, and then dies for want of a GPU
_RECOVERY = any_of(
    r"retry|trying (?:again|batch|with)|fall(?:ing|s)? ?back|skipping|recover(?:ed|ing)|restarting|resuming",
    r"(?:reduc|halv|lower|decreas)(?:ing|ed) (?:the )?batch|batch.size\W+\d+ (?:failed|succeeded)",
)
WORK = any_of(r"(?:epoch|step|iter\w*|batch|loss|acc\w*)\W{0,4}\d|\d%\||\d+/\d+ \[")
# Nothing that goes on running prints these.
DEATH = any_of(
    r"line \d+: +\d+ (?:illegal|segmentation|aborted|bus error|floating point)|\(core dumped\)",
    r"^(?:illegal instruction|segmentation fault|aborted|bus error)$|terminate called|program received signal",
    r"^fatal (?:python |glibc )?error|mkl fatal error|^forrtl: severe|^execution halted|^error: loaderror|^error stop",
    r"^srun: error: .*tasks? [\d,-]+: (?!terminated|killed)|oom.kill event|exited on signal|mpi_abort was invoked",
    r"bad termination of one|exited with non-zero status|thread 'main' panicked|^exception in thread \"main\"",
    r"isa level is lower|operating system and the processor support|exec format error|^rocblas error",
    r"error while loading shared libraries",
)
NOT_STARTED = any_of(
    r"line \d+: .*(?:command not found|no such file or directory|permission denied)|can't open file",
    r"script: \d+: .*: (?:not found|permission denied)",  # from dash, which runs --wrap on Debian
)
TRACEBACK = "traceback (most recent call last)"
HARMLESS_TRACEBACK = any_of(r"exception ignored|logging error|atexit")
_CHAINED = any_of(r"during handling of the above|direct cause of the following")
_MAIN_FRAME = any_of(r"<module>|runpy")
# What one program's death makes another raise
_KNOCK_ON = any_of(
    r"childfailed|calledprocess|process\w*exception|filenotfound|nccl|distbackend|connection|brokenp|eoferror|signalexc",
    r"resourceexhausted|engine|worker",
)
AFTERMATH = any_of(
    r"^\s|^[^a-z]*$|^[|+#]|^(?:srun|slurmstepd|wandb|mpirun|mpiexec|real|user|sys)\b|error|frame #|^\[\S+:\d+\]",
    r"cuda_launch_blocking|_dsa\b|for more information|website at|traceback|warn|nccl|elastic",
)
RANK = re.compile(r"^(?: *\d+: |\[rank\d+\]: ?|\[\d+,\d+\]<std\w+>: ?)+|\x1b\[[\d;]*m")


@dataclass(slots=True)
class _Crash:
    failure: Failure
    is_fatal: bool  # by its form alone
    other_lines: int = 0
    work_lines: int = 0


@dataclass(slots=True)
class _Traceback:
    is_harmless: bool
    is_chained: bool
    is_main: bool | None = None  # of the main thread, by its first frame


def crash_in(text: str, has_failed: bool, is_brief: bool = False) -> Failure | None:
    """`has_failed` if an exit code says so. Otherwise the text alone must show a death, with next to nothing after it.

    Only in a job that `is_brief` can a command that was not found be taken for its work.
    """
    reader = _Reader(has_failed, is_brief)
    for line in text.lower().splitlines()[-_MOST_LINES:]:
        if line := RANK.sub("", line[:_LONGEST_LINE]).rstrip():
            reader.take(line)
    return reader.crash.failure if reader.crash and (has_failed or reader.crash.is_fatal) else None


class _Reader:
    def __init__(self, has_failed: bool, is_brief: bool) -> None:
        self.crash: _Crash | None = None
        self._has_failed, self._is_brief = has_failed, is_brief
        self._traceback: _Traceback | None = None
        self._before = ""

    def take(self, line: str) -> None:
        before, self._before, traceback = self._before, line, self._traceback
        if TRACEBACK in line:
            self._traceback = _Traceback(bool(HARMLESS_TRACEBACK.search(before)), bool(_CHAINED.search(before)))
        elif traceback and line[0].isspace():
            if traceback.is_main is None and 'file "' in line:
                traceback.is_main = bool(_MAIN_FRAME.search(line))
        elif traceback:
            self._traceback = None
            if not traceback.is_harmless:
                self._take_exception(line, traceback)
        else:
            self._take_plain(line)

    def _take_exception(self, line: str, traceback: _Traceback) -> None:
        crash = self.crash
        if failure := device_failure(line):
            self.crash = _Crash(failure, True)
        elif crash and crash.failure in CANNOT_RUN and (traceback.is_chained or _KNOCK_ON.search(line)):
            self.crash = _Crash(crash.failure, True)
        elif traceback.is_main is not False:
            self.crash = _Crash(Failure.OWN, True)

    def _take_plain(self, line: str) -> None:
        crash = self.crash
        if not crash and not _SUSPECT.search(line):
            return
        is_death = bool(DEATH.search(line) or (self._is_brief and NOT_STARTED.search(line)))
        failure = device_failure(line)
        is_warning = WARNING.search(line) and not _GPU_PASSED_OVER.search(line)
        if failure and not is_death and (is_warning or _RECOVERY.search(line)):
            return
        if failure:
            self.crash = _Crash(failure, is_death or bool(crash and crash.is_fatal and not crash.work_lines))
        elif is_death:
            self.crash = _Crash(crash.failure if crash and not crash.work_lines else Failure.OWN, True)
        elif crash and self._has_gone_on(crash, line):
            self.crash = None

    def _has_gone_on(self, crash: _Crash, line: str) -> bool:
        if _RECOVERY.search(line):
            return True
        if not (AFTERMATH.search(line) and "%|" not in line) and not _CHAINED.search(line):
            crash.other_lines += 1
            crash.work_lines += bool(WORK.search(line))
        if self._has_failed:
            return crash.other_lines > _MOST_OTHER_LINES_IF_FAILED or crash.work_lines > _MOST_WORK_LINES_IF_FAILED
        return crash.other_lines > _MOST_OTHER_LINES or crash.work_lines > 0


def device_failure(line: str) -> Failure | None:
    if OTHER_CPU.search(line) or _OTHER_GPU.search(line):
        return Failure.ARCHITECTURE
    return Failure.GPU_MEMORY if _GPU_MEMORY.search(line) and not _HOST_MEMORY.search(line) else None
