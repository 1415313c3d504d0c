"""Programs that only start another program, and how to find that one among their arguments."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from slurm_hetero.predict.shell import ASSIGNMENT

SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
PARALLEL = {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "torchrun"}


@dataclass(frozen=True)
class _Syntax:
    with_value: str = ""  # options whose value can be the next word
    with_two_values: str = ""
    subcommands: str = ""  # one of these must come first
    operands: int = 0  # words of its own before the command


_SRUN = _Syntax(
    "-A -B -c -C -D -e -G -i -J -m -n -N -o -p -q -r -t -w -x --account --chdir --constraint --container --cpu-bind "
    "--cpu_bind --cpus-per-gpu --cpus-per-task --distribution --error --exclude --export --gpu-bind --gpus "
    "--gpus-per-node --gpus-per-task --gres --hetero-app --hint --input --job-name --mem --mem-bind --mem-per-cpu "
    "--mem-per-gpu --mpi --nodelist --nodes --ntasks --ntasks-per-core --ntasks-per-node --ntasks-per-socket --output "
    "--partition --qos --threads-per-core --time"
)
_MPIRUN = _Syntax(
    "-c -f -H -n -N -np -ppn -wdir -x --bind-to -bind-to --host -host -hosts --hostfile -hostfile --machinefile "
    "-machinefile --map-by -map-by --np --npernode -npernode --prefix --rank-by --wdir",
    with_two_values="--mca -mca --gmca -env -genv",
)
_CONTAINER = _Syntax(
    "-B -H -o -W --bind --cwd --env --env-file --home --mount --overlay --pwd --workdir", subcommands="exec", operands=1
)
_ENVIRONMENT = _Syntax("-e -n -p --cwd --name --prefix --project --python --with", subcommands="run")
_LAUNCHERS = {
    "srun": _SRUN,
    **dict.fromkeys(("mpirun", "mpiexec", "mpiexec.hydra", "orterun"), _MPIRUN),
    **dict.fromkeys(("apptainer", "singularity"), _CONTAINER),
    **dict.fromkeys(("conda", "mamba", "micromamba", "pixi", "poetry", "uv"), _ENVIRONMENT),
    **dict.fromkeys(("command", "eval", "exec", "nohup", "setsid"), _Syntax()),
    "env": _Syntax("-C -u"),
    "ionice": _Syntax("-c -n"),
    "nice": _Syntax("-n"),
    "numactl": _Syntax("-C -i -m -N -p"),
    "stdbuf": _Syntax("-e -i -o"),
    "taskset": _Syntax(operands=1),
    "time": _Syntax("-f -o"),
    "timeout": _Syntax("-k -s", operands=1),
    "torchrun": _Syntax(
        "--master-addr --master-port --master_addr --master_port --nnodes --node-rank --node_rank --nproc-per-node "
        "--nproc_per_node --rdzv-backend --rdzv-endpoint --rdzv-id --rdzv_backend --rdzv_endpoint --rdzv_id"
    ),
}


def past_launcher(words: Sequence[str]) -> list[str] | None:
    """The command that these words start, or None if they are no launcher's."""
    program = posixpath.basename(words[0])
    syntax = _LAUNCHERS.get(program)
    if syntax is None:
        return None
    rest = _past_options(words[1:], syntax)
    if syntax.subcommands:
        if not rest or rest[0] not in syntax.subcommands.split():
            return None
        rest = _past_options(rest[1:], syntax)
    rest = rest[syntax.operands :]
    return ["python", *rest] if program == "torchrun" else rest


def _past_options(words: Sequence[str], syntax: _Syntax) -> list[str]:
    index = 0
    # A lone `$` is a variable from outside the script: here, most likely more options.
    while index < len(words) and (words[index][:1] == "-" or words[index] == "$" or ASSIGNMENT.match(words[index])):
        index += 1 + (words[index] in syntax.with_value.split()) + 2 * (words[index] in syntax.with_two_values.split())
    return list(words[index:])
