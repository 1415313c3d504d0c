"""Programs that only start another program, and how to find that one among their arguments."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

SHELLS = {"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"}
INTERPRETER = re.compile(r"(python|ipython|pypy|perl|ruby|node|julia|lua|Rscript|R|octave|java|matlab|sas)[\d.]*")
VARIABLE = re.compile(r"\$\{([\w@*]*)\}")
_IMAGE = re.compile(r".*\.(?:sif|simg|img|sqsh|sqfs)|\w+(?:-\w+)?://.*")
# No command looks like these: a number, a list, a setting, a file of data, or a variable that is set elsewhere.
_VALUE = re.compile(
    r"[\d.:]+\w?|.*[=,:%].*|\$\{\w*\}|.*\.(?:ya?ml|json|toml|txt|log|err|conf|cfg|env|csv|prof|inp?|dat)|/dev/.*"
)
_WRAPPER = re.compile(r"(?:^|[_.-])(?:select|bind|wrap|affinity|numa|pin(?![a-z])|mps|visible|with(?![a-z]))|set_?gpu")


@dataclass(frozen=True)
class _Syntax:
    with_value: str = ""  # options whose value can be the next word, and may look like a command
    with_two_values: str = ""
    subcommands: str = ""  # one of these must come first
    operands: int = 0  # words of its own before the command
    is_parallel: bool = False
    takes_text: bool = False  # its command can be one word of shell text


_SRUN = _Syntax(
    "-A -C -D -e -G -i -J -m -M -o -p -q -w -x --account --chdir --constraint --container --container-image "
    "--container-name --container-workdir --cpu-bind --cpu_bind --distribution --environment --error --exclude "
    "--export --gpu-bind --gres --hetero-app --hint --input --job-name --mem-bind --mpi --nodelist --open-mode "
    "--output --partition --qos --reservation --task-prolog",
    is_parallel=True,
)
_MPIRUN = _Syntax(
    "-f -H -wdir -x --bind-to -bind-to -bootstrap --cpu-bind -envlist -genvlist --host -host -hosts --hostfile "
    "-hostfile -iface -launcher --machinefile -machinefile --map-by -map-by --prefix --rank-by --rankfile --wdir",
    with_two_values="--mca -mca --gmca -env -genv",
    is_parallel=True,
)
_MPI_LAUNCHERS = (
    "mpirun mpiexec mpiexec.hydra mpiexec_mpt mpirun_rsh orterun prterun aprun jsrun ibrun charmrun horovodrun"
)
_CONTAINER = _Syntax(
    "-B -H -o -v -w -W -u -e --bind --cwd --env --env-file --home --mount --name --overlay --pwd --user --volume "
    "--workdir --gpus --device --entrypoint --app"
)
_ENVIRONMENT = _Syntax(
    "-e -n -p -r --cwd --directory --environment --extra --group --name --prefix --project --python --with",
    subcommands="run",
)
_LAUNCHERS = {
    "srun": _SRUN,
    **dict.fromkeys(_MPI_LAUNCHERS.split(), _MPIRUN),
    **dict.fromkeys(("conda", "mamba", "micromamba", "pixi", "poetry", "uv", "pipenv", "pdm", "hatch"), _ENVIRONMENT),
    **dict.fromkeys(("command", "exec", "nohup", "setsid", "unbuffer", "uvx", "shifter", "vglrun", "map"), _Syntax()),
    **dict.fromkeys(("valgrind", "ionice", "nice", "stdbuf", "xvfb-run", "omplace", "dplace"), _Syntax("-s")),
    **dict.fromkeys(("nvprof", "ncu", "rocprof", "hpcrun", "strace"), _Syntax("-o -e -k --set --export --metrics")),
    **dict.fromkeys(("likwid-pin", "likwid-perfctr", "numactl"), _Syntax("-c -C -g -i")),
    "env": _Syntax("-C -u"),
    "eval": _Syntax(takes_text=True),
    "flock": _Syntax(operands=1),
    "nsys": _Syntax("-o -t -s -f -c --output --trace --sample --stats --force-overwrite", subcommands="profile"),
    "parallel": _Syntax(
        "-a -I -S --arg-file --colsep --joblog --results --tmpdir --wd --workdir --env", takes_text=True
    ),
    "perf": _Syntax("-e -o --call-graph", subcommands="stat record"),
    "taskset": _Syntax(),
    "time": _Syntax("-f -o"),
    "timeout": _Syntax("-s"),
    "xargs": _Syntax("-a -d -I"),
}
_FOR_PYTHON = {"torchrun", "deepspeed", "accelerate", "colossalai", "composer", "coverage", "scalene", "py-spy"}
_PYTHON_MODULES = re.compile(
    r"torch\.distributed\.\w+|accelerate\.commands\.\w+|deepspeed\.launcher\.\w+|paddle\.distributed\.launch|cProfile"
    r"|profile|pdb|mpi4py(?:\.futures|\.run)?|memory_profiler|coverage|scoop"
)
_BY_VARIABLE = {"mpi|srun|launch": "mpirun", "conda|mamba": "conda", "singul|apptainer": "apptainer", "^py": "python"}


class Inner(NamedTuple):
    """The command that a launcher starts."""

    words: list[str]
    is_parallel: bool = False


def past_launcher(words: Sequence[str]) -> Inner | None:
    """None if the first word is no launcher. Shell text comes back as the words of `sh -c`."""
    program, rest = posixpath.basename(words[0]), list(words[1:])
    if variable := VARIABLE.fullmatch(program):
        meant = (name for hint, name in _BY_VARIABLE.items() if re.search(hint, variable[1].lower()))
        return (
            Inner([next(meant, "python" if rest[:1] and rest[0].endswith(".py") else "env"), *rest])
            if _may_launch(variable[1], rest)
            else None
        )
    if program in _FOR_PYTHON:
        return Inner(_python_program(rest) or [], is_parallel=True)
    if program.startswith("python") and "-m" in rest[:-1] and _PYTHON_MODULES.fullmatch(rest[rest.index("-m") + 1]):
        return Inner(_python_program(rest[rest.index("-m") + 2 :]) or [])
    if program in ("apptainer", "singularity", "docker", "podman", "podman-hpc"):
        return _in_container(rest)
    if (syntax := _LAUNCHERS.get(program)) is None:
        return _past_own_wrapper(program, rest)
    rest = _past_options(rest, syntax)
    if syntax.subcommands:
        if not rest or rest[0] not in syntax.subcommands.split():
            return None
        rest = _past_options(rest[1:], syntax)
    rest = rest[syntax.operands :]
    is_text = syntax.takes_text and rest and " " in rest[0]
    return Inner(["sh", "-c", rest[0]] if is_text else rest, syntax.is_parallel)


def _may_launch(variable: str, rest: Sequence[str]) -> bool:
    """Otherwise the variable is the program, and what follows are its arguments."""
    is_named_so = re.search("|".join([*_BY_VARIABLE, "prefix|wrap|runner"]), variable.lower())
    return bool(rest and (is_named_so or rest[0].endswith(".py") or INTERPRETER.fullmatch(rest[0])))


def _python_program(words: Sequence[str]) -> list[str] | None:
    for index, word in enumerate(words):
        if word.endswith(".py"):
            return ["python", *words[index:]]
        if word in ("-m", "--module") and words[index + 1 :]:
            return ["python", "-m", *words[index + 1 :]]
    return None


def _in_container(words: Sequence[str]) -> Inner | None:
    """With `run`, the image is the app, unless an interpreter or a launcher is named."""
    verb = next((index for index, word in enumerate(words[:4]) if word in ("exec", "run")), None)
    if verb is None:
        return None
    rest = list(words[verb + 1 :])
    place = next((index for index, word in enumerate(rest) if _IMAGE.fullmatch(word)), None)
    if place is None:  # of several variables in a row, the last that is not a program's
        place = len(rest) - len(_past_options(rest, _CONTAINER, values=False))
        while rest[place + 1 :] and VARIABLE.fullmatch(rest[place + 1]) and _is_value(rest, place + 1):
            place += 1
    image, inner = "".join(rest[place : place + 1]), rest[place + 1 :]
    if words[verb] == "exec" or (inner and _is_surely_a_command(inner[0])):
        return Inner(inner)
    name = re.match(r"[A-Za-z][A-Za-z0-9]*(?:[_-][A-Za-z]{2}[A-Za-z0-9]*)*", posixpath.basename(image))
    return Inner([name[0]] if name else [])


def _past_own_wrapper(program: str, rest: list[str]) -> Inner | None:
    """A site's or a user's script that sets things up, and then runs its arguments."""
    if program in SHELLS and rest and not rest[0].startswith("-"):
        program, rest = posixpath.basename(rest[0]), rest[1:]
    if not rest or program in SHELLS or INTERPRETER.fullmatch(program):
        return None
    is_wrapper = _WRAPPER.search(program) and (program.endswith(".sh") or "gpu" in program or "wrap" in program)
    if (
        is_wrapper
        and re.fullmatch(r"[\w./${}-]*[A-Za-z]\w?", rest[0])
        and not (_VALUE.fullmatch(rest[0]) or rest[0][0] == "-")
    ):
        return Inner(rest)
    return Inner(rest) if program.endswith(".sh") and rest[1:] and _is_surely_a_command(rest[0]) else None


def _is_surely_a_command(word: str) -> bool:
    name = posixpath.basename(word)
    return (
        name in _LAUNCHERS.keys() | _FOR_PYTHON | SHELLS
        or bool(INTERPRETER.fullmatch(name))
        or word.endswith((".x", ".exe"))
    )


def _past_options(words: Sequence[str], syntax: _Syntax, values: bool = True) -> list[str]:
    index = 0
    while index < len(words) and (words[index][:1] in "-+" or (values and _is_value(words, index))):
        index += 1 + (words[index] in syntax.with_value.split()) + 2 * (words[index] in syntax.with_two_values.split())
    return list(words[index:])


def _is_value(words: Sequence[str], index: int) -> bool:
    """A variable from outside the script is most likely more options, unless its name says otherwise."""
    if variable := VARIABLE.fullmatch(words[index]):
        is_program = re.search(r"exe|bin|prog|app|cmd|command|^py|conda|singul", variable[1].lower())
        return not is_program or bool(re.search(r"flags|opt|arg|bind", variable[1].lower()))
    if words[index].endswith(".out"):  # a log after an option, and otherwise what a compiler made
        return index > 0 and words[index - 1].startswith("-") and not re.match(r"\./|a\.out", words[index])
    is_count = index > 0 and words[index - 1].startswith("-") and "/" not in words[index] and "${" in words[index]
    return " " not in words[index] and bool(is_count or _VALUE.fullmatch(words[index]) or words[index].startswith("0x"))
