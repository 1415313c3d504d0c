"""Which app a job runs. Only the name that comes out of here is ever stored, never the script."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from slurm_hetero.model.policy import CatalogueApp
from slurm_hetero.predict.launchers import PARALLEL, SHELLS, past_launcher
from slurm_hetero.predict.shell import MAX_CHARACTERS, commands

_MAX_NAME = 120
_MAX_NESTING = 3
_HOUSEKEEPING = re.compile(
    r"alias|basename|break|case|cd|chgrp|chmod|chown|conda|continue|cp|date|deactivate|df|dirname|du|echo|exit|false"
    r"|for|free|function|hostname|id|ldd|ln|ls|lscpu|mamba|micromamba|mkdir|mktemp|ml|module|mv|nproc|nvidia-smi|popd"
    r"|printenv|printf|pushd|pwd|read|return|rm|rmdir|sacct|sbatch|scancel|scontrol|seff|set|shift|shopt|source|spack"
    r"|squeue|sstat|test|touch|trap|true|ulimit|umask|uname|unset|wait|which|whoami|\W.*|"
)
# These count only in a script that runs nothing else, and the later groups only without the earlier.
_MINOR = (
    {"bzip2", "gunzip", "gzip", "pigz", "rsync", "scp", "tar", "unzip", "xz", "zip", "zstd"},
    {"sleep"},
    {"awk", "cat", "cut", "find", "grep", "head", "sed", "seq", "sort", "tail", "tee", "tr", "uniq", "wc"},
)
_INTERPRETERS = re.compile(r"(python|pypy|perl|ruby|node|julia|lua|Rscript|octave|java)[\d.]*")
_WITH_SUBCOMMANDS = re.compile(
    r"gmx\w*|bcftools|bedtools|bwa(-mem2)?|cargo|cellranger|diamond|gatk|kallisto|mmseqs|nextflow|openssl|picard"
    r"|qiime|salmon|samtools|sysbench"
)
_VALUE_OPTIONS = {"-W", "-X", "-I", "-cp", "-classpath", "-t", "-p", "--threads", "--java-options"}


def app_of(user: int, claimed: str | None, command: str | None, catalogue: Sequence[CatalogueApp]) -> str | None:
    """A catalogue name, or `UID/NAME` for an app that is one user's own. A claim alone never earns a catalogue name."""
    for app in catalogue:
        if claimed in (None, app.name) and any(fnmatchcase(command or "", pattern) for pattern in app.commands):
            return app.name
    name = claimed or command
    return f"{user}/{name}" if name else None


def real_command(script: str) -> str | None:
    """A workflow rule, or the script's main command with its subcommand or script path."""
    script = script[:MAX_CHARACTERS]
    name = _workflow_rule(script) or _main_command(script)
    # `+` joins neighbours in a table of runs.
    return name and re.sub(r"[^\w ./:$-]", "_", name, flags=re.ASCII)[:_MAX_NAME]


def _workflow_rule(script: str) -> str | None:
    if match := re.search(r"^(?:# NEXTFLOW TASK: |### name: ')([\w:.-]+)", script, flags=re.MULTILINE):
        return f"nextflow {match[1]}"
    if match := re.search(r'^# properties = \{.*?"(?:rule|groupid)": "([\w.-]+)"', script, flags=re.MULTILINE):
        return f"snakemake {match[1]}"
    if "snakemake" in script and (match := re.search(r"--(?:target-jobs|allowed-rules)[ =]['\"]?([\w.-]+)", script)):
        return f"snakemake {match[1]}"
    return None


def _main_command(script: str) -> str | None:
    """The last command among those of the highest rank: scripts prepare, and then run."""
    ranked = _ranked_commands(script, "", 0)
    return max(reversed(ranked), key=lambda entry: entry[0])[1] if ranked else None


def _ranked_commands(script: str, folder: str, nesting: int) -> list[tuple[int, str]]:
    ranked = []
    for words in commands(script):
        parallel = False
        while words and (inner := past_launcher(words)) is not None:
            parallel |= posixpath.basename(words[0]) in PARALLEL
            words = inner
        if not words:
            continue
        program = posixpath.basename(words[0])
        if program == "cd" and len(words) > 1:
            folder = posixpath.join(folder, words[-1])
        inline = next((i for i, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)
        if program in SHELLS and inline is not None and nesting < _MAX_NESTING:
            inside = _ranked_commands(words[inline + 1], folder, nesting + 1)
            ranked += [(rank + parallel * (rank >= 0), name) for rank, name in inside]
        elif not _HOUSEKEEPING.fullmatch(program):
            minor = next((-1 - index for index, group in enumerate(_MINOR) if program in group), None)
            ranked.append((int(parallel) if minor is None else minor, _name(program, words, folder)))
    return ranked


def _name(program: str, words: Sequence[str], folder: str) -> str:
    operands = [word for before, word in pairwise(words) if not word.startswith("-") and before not in _VALUE_OPTIONS]
    if program in SHELLS:
        return _script_path(operands[0], folder) if operands else program
    if interpreter := _INTERPRETERS.fullmatch(program):
        option = words[words.index(operands[0], 1) - 1] if operands else "-c"
        if option in ("-c", "-e"):  # inline code is script text, which is never stored
            return interpreter[1]
        return f"{interpreter[1]} " + (f"-m {operands[0]}" if option == "-m" else _script_path(operands[0], folder))
    if _WITH_SUBCOMMANDS.fullmatch(program) and operands and re.fullmatch(r"[A-Za-z][\w-]*", operands[0]):
        return f"{program} {operands[0]}"
    is_script = "/" in words[0] and "." in program
    return _script_path(words[0], folder) if is_script else program


def _script_path(path: str, folder: str) -> str:
    """The file and its folder: enough to tell two `train.py` apart, wherever the project is checked out."""
    *_, parent, name = ("/" + posixpath.normpath(posixpath.join(folder, path))).split("/")
    return f"{parent}/{name}" if re.fullmatch(r"\w[\w.-]*", parent) else name
