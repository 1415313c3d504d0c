"""Picks the command of a script that does the work, and says what an agent's view of the job may change about that."""

import posixpath
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_hetero.naming.command import cleaned, name_of, unwrapped
from slurm_hetero.naming.generated import generated_name
from slurm_hetero.naming.launchers import INTERPRETER, SHELLS
from slurm_hetero.naming.shell import commands

_MAX_NESTING, _MOST_NAMES, _MOST_MENTIONED, _MOST_GENERATED = 3, 12, 400, 64 * 1024
_HOUSEKEEPING = re.compile(
    r"activate|alias|basename|break|cd|chgrp|chmod|chown|conda|continue|cp|date|deactivate|df|dirname|du|echo|else|end"
    r"|endif|exit|export|false|foreach|free|getopts|hostname|id|if|kill|ldd|limit|ln|logger|ls|lscpu|mail|mailx|mamba"
    r"|mapfile|micromamba|mkdir|mktemp|ml|module|mv|nproc|nvidia-smi|pkill|popd|printenv|printf|ps|pushd"
    r"|pwd|read|readarray|return|rm|rmdir|rocm-smi|sacct|sbatch|scancel|scontrol|seff|sendmail|set|setenv|shift|shopt"
    r"|sinfo|source|spack|squeue|sstat|sync|test|then|touch|trap|true|type|ulimit|umask|uname|unset|wait|which|whoami"
    r"|workon|jobstats|ip|ifconfig|lsb_release|top|uptime|vpkg_require|\W.*|"
)
# These count only in a script that runs nothing else, and the later groups only without the earlier.
_MINOR = (
    "bzip2 gunzip gzip pigz rsync scp tar unzip xz zip zstd zcat rclone aws gsutil globus s3cmd sbcast git curl "
    "wget ssh pip pip3 uv poetry pixi apptainer singularity make cmake gcc g++ gfortran mpicc mpicxx mpif90 "
    "nvcc cc md5sum mpifort ifort icc icx ftn clang virtualenv gdown aria2c",
    "sleep",
    "awk cat cut find grep head sed seq sort tail tee tr uniq wc bc jq diff paste expr",
)
_LESSER = re.compile(
    r"(?:^|[^a-z])(?:plot|visuali[sz]|clean|post|pre(?:p|_|-)|setup|summar|report|notify|upload|download|archive|backup"
    r"|collect|merge|convert|check|monitor|index|flagstat|stats|multiqc|tensorboard|wandb|eval|analy[sz]|grompp|trjconv"
    r"|decomposepar|reconstructpar|blockmesh|setfields|cpptraj|fastqc)"
)
_CHORE = re.compile(r"download|upload|fetch|pull|push|login|auth|install|sync|init|config|offline|online|info")
_MAIN = re.compile(r"(?:^|[^a-z])(?:(?:pre)?train|finetune|run|mdrun|main|sim|solve|fit)")
_PARALLEL, _NAMED_AS_WORK, _NAMED_AS_LESSER, _PIPED_TO = 4, 1, -6, -2


class Reading(NamedTuple):
    """All that is kept of a script, and only `name` and `kind` leave the service's memory."""

    name: str | None
    kind: str | None = None  # the same for scripts with the same commands. None if the name is beyond doubt.
    others: tuple[str, ...] = ()  # the names of its commands
    mentioned: str = ""  # the programs that its words could stand for

    def corrected_by(self, seen: str) -> str | None:
        """Its name, given the command that used most of the job's CPU time."""
        if self.kind is None:
            return self.name
        names = (each for each in (self.name, *self.others) if each and _last_part(each) == _last_part(seen))
        is_wrapper = self.name is None or self.name.endswith((".sh", ".bash", ".csh", "$")) or self.name in SHELLS
        # Otherwise the command has started a helper, and keeps the name under which its runs are.
        may_be_it = is_wrapper or INTERPRETER.fullmatch(self.name or "") or _last_part(seen) in self.mentioned.split()
        return next(names, seen if may_be_it else self.name)


class _Found(NamedTuple):
    rank: int | None  # None for housekeeping
    name: str
    words: list[str]


def read_script(script: str) -> Reading:
    if name := generated_name(script[:_MOST_GENERATED]):
        return Reading(cleaned(name))
    found = list(_commands(script, "", {}, 0))
    # Of those that rank highest, the last: scripts prepare, and then run.
    ranked = sorted((each for each in found if each.rank is not None), key=lambda each: each.rank or 0)[::-1]
    names = tuple(dict.fromkeys(cleaned(each.name) for each in ranked))[:_MOST_NAMES]
    kind = zlib.crc32(" ".join(sorted(names or {each.name for each in found})).encode(errors="replace"))
    words = (posixpath.basename(word) for each in ranked for word in each.words[1:] if word[0] != "-")
    mentioned = " ".join(dict.fromkeys(words))[:_MOST_MENTIONED]
    return Reading(names[0] if names else None, f"{kind:08x}", names[1:], mentioned)


def real_command(script: str) -> str | None:
    """A workflow's rule, or the script's main command with its subcommand or script path."""
    return read_script(script).name


def _commands(script: str, folder: str, variables: Mapping[str, list[str]], nesting: int) -> Iterator[_Found]:
    for command in commands(script, variables):
        words, is_parallel = unwrapped(command.words)
        program = posixpath.basename(words[0]) if words else ""
        if program == "cd" and len(words) > 1:
            folder = posixpath.join(folder, words[-1])[-1000:]
        inline = next((i for i, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)
        text = command.here if inline is None else words[inline + 1]
        if program in SHELLS and text and (inline is not None or all(word[0] == "-" for word in words[1:])):
            for each in _commands(text, folder, command.variables, nesting + 1) if nesting < _MAX_NESTING else ():
                is_raised = is_parallel and each.rank is not None and each.rank >= 0
                yield each._replace(rank=(each.rank or 0) + _PARALLEL) if is_raised else each
        elif _is_housekeeping(program, words, command.here):
            yield _Found(None, program, [])
        else:
            name = name_of(words, folder, command.stdin)
            yield _Found(_rank(words, name, is_parallel, command.is_piped_to), name, words)


def _is_housekeeping(program: str, words: list[str], here: str | None) -> bool:
    is_check, writes_input = words[1:] in (["--version"], ["-V"]), program in ("cat", "tee") and here is not None
    return bool(_HOUSEKEEPING.fullmatch(program)) or is_check or writes_input or words[:2] == ["ray", "start"]


def _rank(words: list[str], name: str, is_parallel: bool, is_piped_to: bool) -> int:
    program = posixpath.basename(words[0])
    if (minor := next((index for index, group in enumerate(_MINOR) if program in group.split()), None)) is not None:
        return -20 - minor
    if words[1:] and _CHORE.fullmatch(words[1]) and "." not in program and not is_parallel:
        return _NAMED_AS_LESSER - 2
    own = _last_part(name).lower()
    if own in ("pip", "venv") or INTERPRETER.fullmatch(name):  # inline code is mostly a check of the set-up
        return _PARALLEL if is_parallel else _NAMED_AS_LESSER - 1
    by_name = _NAMED_AS_WORK if _MAIN.match(own) else _NAMED_AS_LESSER if _LESSER.search(own) else 0
    return _PARALLEL + max(-1, by_name) if is_parallel else by_name + _PIPED_TO * is_piped_to


def _last_part(name: str) -> str:
    return re.split(r"[ /]", name)[-1]
