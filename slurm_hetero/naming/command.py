"""The name of one command: its program, with its subcommand or the file that it interprets. Never another argument."""

import posixpath
import re
from collections.abc import Sequence
from itertools import islice, pairwise

from slurm_hetero.naming.launchers import INTERPRETER, SHELLS, VARIABLE, past_launcher

_MAX_NAME, _MOST_LAUNCHERS = 120, 12
_WITH_SUBCOMMANDS = re.compile(
    r"gmx\w*|bcftools|bedtools|bwa(-mem2)?|cargo|cellranger|diamond|gatk|kallisto|mmseqs|nextflow|openssl|picard"
    r"|qiime|salmon|samtools|sysbench"
)
_VALUE_OPTIONS = {"-W", "-X", "-I", "-cp", "-classpath", "-t", "-p", "--threads", "--java-options", "-J", "--sysimage"}
# These take options of all sorts, so their file is known by its ending.
_ENDINGS = {
    "R": r"\.[Rr]",
    "matlab": r"\.m",
    "stata": r"\.do",
    "sas": r"\.sas",
    "papermill": r"\.ipynb",
    "jupyter": r"\.ipynb",
}
_SOURCE = re.compile(r"[^\s=]+\.(?:py|lua|m|wls?|jl|R|js|rb|pl|php|sage|mpl|scala|groovy|hoc|ncl|gms|edp)")
_APP_SERVERS = re.compile(r"\w+corn|daphne|granian|waitress-serve")
_MATLAB_CHORES = re.compile(
    r"addpath|cd|clc|clear|close|disp|display|exit|fprintf|genpath|getenv|getReport|maxNumCompThreads|parcluster|parpool"
    r"|quit|rng|startup|str2double|str2num|tic|toc|try|catch|end|save|load|delete|warning|format|pwd"
)


def unwrapped(words: Sequence[str]) -> tuple[list[str], bool]:
    """Without its launchers, and whether one of those runs it in parallel."""
    inner, is_parallel = list(words), False
    for _ in range(_MOST_LAUNCHERS):
        if not inner or (found := past_launcher(inner)) is None:
            break
        inner, is_parallel = found.words, is_parallel or found.is_parallel
    return inner, is_parallel


def name_of(words: Sequence[str], folder: str = "", stdin: str | None = None) -> str:
    program = posixpath.basename(words[0])
    operands = [word for before, word in pairwise(words) if not word.startswith("-") and before not in _VALUE_OPTIONS]
    if program in SHELLS:
        return _script_path(operands[0], folder) if operands and "-c" not in words else program
    interpreter = INTERPRETER.fullmatch(program)
    language = interpreter[1] if interpreter else "stata" if re.fullmatch(r"x?stata(-\w+)?", program) else program
    if language == "matlab" and (function := _matlab_function(words)):
        return f"matlab {function}"
    if ending := _ENDINGS.get(language):
        files = [word for word in (*words[1:], stdin or "") if re.fullmatch(rf"(?:--file=)?[^\s=]+{ending}", word)]
        files += words[words.index("do") + 1 :][:1] if language == "stata" and "do" in words else []
        return f"{language} {_script_path(files[0].removeprefix('--file='), folder)}" if files else language
    if interpreter:
        before = words[1 : words.index(operands[0], 1)] if operands else []
        if not operands or "-" in before or any(re.fullmatch(r"-[A-Za-z]?[ceE]|--eval", each) for each in before):
            return f"{language} {_script_path(stdin, folder)}" if stdin and not operands else language
        if before and before[-1] == "-m":
            return f"{language} -m {operands[0]}"
        return language if " " in operands[0] else f"{language} {_script_path(operands[0], folder)}"
    if _WITH_SUBCOMMANDS.fullmatch(program) and operands and re.fullmatch(r"[A-Za-z][\w-]*", operands[0]):
        return f"{program} {operands[0]}"
    if "." in program:
        return _script_path(words[0], folder) if "/" in words[0] else program
    if _APP_SERVERS.fullmatch(program):
        modules = (found[1] for each in operands if (found := re.fullmatch(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*", each)))
        return " ".join((program, *islice(modules, 1)))
    # Whatever is given source code first is an interpreter.
    source = next((each for each in operands[:2] if each != "run"), "")
    return f"{program} {_script_path(source, folder)}" if _SOURCE.fullmatch(source) else program


def name_of_process(words: Sequence[str], folder: str) -> str | None:
    """A process can rewrite its first word into any text, so only the start of that is taken."""
    first = words[0].split()[:1] if words else []
    inner, _ = unwrapped([first[0].rstrip(":"), *words[1:]]) if first else ([], False)
    name = inner and cleaned(name_of(inner, folder))
    return name if name and name not in SHELLS else None


def cleaned(name: str) -> str:
    """`+` joins neighbours in a table of runs."""
    return re.sub(r"[^\w ./:$-]", "_", VARIABLE.sub("$", name), flags=re.ASCII)[:_MAX_NAME]


def _matlab_function(words: Sequence[str]) -> str | None:
    code = next((after for option, after in pairwise(words) if option in ("-r", "-batch")), "")
    if script := re.search(r"\brun\W+(?:[^'\"]*/)?(\w+)\.m\b", code):
        return script[1]
    statements = re.split(r"[;,\n]", re.sub(r"'[^']*'|\"[^\"]*\"|\([^()]*\)", "", code))
    calls = (re.fullmatch(r"\s*(?:try )?(?:[\w\[\] ]+= ?)?([A-Za-z]\w*)(?:\(.*)?\s*", each) for each in statements)
    return next((call[1] for call in calls if call and not _MATLAB_CHORES.fullmatch(call[1])), None)


def _script_path(path: str, folder: str) -> str:
    """The file and its folder: enough to tell two `train.py` apart, wherever the project is checked out."""
    *_, parent, name = ("/" + posixpath.normpath(posixpath.join(folder, path))).split("/")
    return f"{parent}/{name}" if re.fullmatch(r"\w[\w.-]*", parent) else name
