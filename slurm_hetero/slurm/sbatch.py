"""sbatch, as the user who runs our command would run it: with their $SBATCH_ACCOUNT and the like."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.script import Script

# A heterogeneous job's line names no partition.
_ESTIMATE = re.compile(r"to start at (\d+) .*processors on (?:nodes )?(\S+)(?: in partition (\S+))?$", re.MULTILINE)


class Tested(NamedTuple):
    """A script as sbatch reads it, and what it would get."""

    options: dict[str, str]  # by long name, in Slurm's own spelling
    node_count: int
    partition: str
    nodes: tuple[str, ...] = ()
    start: int = 0  # by the time limits of the jobs in its way


def submit(text: str, options: Sequence[str]) -> str:
    """Returns the job's id."""
    return _commands().run("sbatch", "--parsable", *options, stdin=text).strip().partition(";")[0]


def try_out(script: Script) -> Tested:
    """Submits nothing. Raises SlurmError with sbatch's reason if it is refused."""
    line = *(each.word for each in script.given), *(("/dev/stdin", *script.arguments) if script.arguments else ())
    answer = _commands().run("sbatch", "--test-only", *line, stdin=script.text, with_stderr=True)
    if (estimate := _ESTIMATE.search(answer)) is None:
        raise SlurmError(f"sbatch --test-only named no node: {answer.strip()[:200]}")
    # Asked again, since this much would bury the reason for a refusal.
    answer = _commands().run("sbatch", "--test-only", "--verbose", *line, stdin=script.text, with_stderr=True)
    listing = answer.partition("defined options")[2].partition("end of defined options")[0]
    options = dict(re.findall(r"^sbatch: ([a-z][a-z-]*) *: (.*)$", listing, flags=re.MULTILINE))
    nodes = words.hosts(estimate[2])
    return Tested(options, len(nodes), estimate[3] or "", nodes, int(estimate[1]))


def _commands() -> Commands:
    commands = Commands()
    commands.environment |= {name: value for name, value in os.environ.items() if name.startswith("SBATCH_")}
    return commands
