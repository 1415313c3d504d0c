"""Tells sbatch's options from what follows them, as its own getopt does."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.slurm import option_classes

HETJOB = "hetjob"
_SHORT = dict(
    each.split("=")
    for each in """
    A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency e=error F=nodefile
    G=gpus H=hold h=help i=input J=job-name k=no-kill L=licenses M=clusters m=distribution N=nodes n=ntasks O=overcommit
    o=output p=partition Q=quiet q=qos S=core-spec s=oversubscribe t=time V=version v=verbose W=wait w=nodelist
    x=exclude
    """.split()  # noqa: SIM905
)
# They take no value, or one that only follows an equals sign.
_FLAGS = frozenset(
    """
    consolidate-segments contiguous exclusive external get-user-env help hetero-auto hetero-opencl hetero-retry hold
    ignore-pbs nice no-kill no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue
    resv-ports spread-job spread-segments stepmgr test-only usage use-min-nodes verbose version wait
    """.split()  # noqa: SIM905
)
_NAMES = option_classes.ALL | _FLAGS | {"hetero-app", "hetero-size", "hetero-gpu-mem", "hetero-variant"}


class Given(NamedTuple):
    name: str  # the long one, in full
    value: str | None
    word: str  # that gives it to sbatch again


def leading_options(words: Sequence[str]) -> tuple[list[Given], list[str]]:
    """Also returns the words from the first one that is no option."""
    found, rest = list[Given](), list(reversed(words))
    while rest and (rest[-1] in (":", HETJOB, "packjob") or (rest[-1].startswith("-") and rest[-1] != "-")):
        if (word := rest.pop()) == "--":
            break
        if not word.startswith("-"):
            found.append(Given(HETJOB, None, word))
        elif word.startswith("--"):
            found.append(_long(word, rest))
        elif (name := _SHORT.get(word[1])) is None:
            found.append(Given(word, None, word))  # for sbatch to refuse
        elif name in _FLAGS and name != "no-kill":
            found.append(_long(f"--{name}", rest))
            rest += [f"-{word[2:]}"] if word[2:] else []
        else:
            found.append(_long(f"--{name}={word[2:]}" if word[2:] else f"--{name}", rest))
    return found, rest[::-1]


def _long(word: str, rest: list[str]) -> Given:
    """Takes its value off the end of `rest`, if that is where it is."""
    typed, equals, value = word[2:].partition("=")
    longer = [each for each in _NAMES if each.startswith(typed)]  # sbatch takes any start that no other name has
    name = longer[0] if len(longer) == 1 else typed or word
    if equals:
        return Given(name, value, word)
    if not rest or name in _FLAGS or (name not in _NAMES and not _seems_a_value(rest[-1])):
        return Given(name, None, word)
    return Given(name, rest[-1], f"{word}={rest.pop()}")


def _seems_a_value(word: str) -> bool:
    """After an option of another plugin, or of a newer Slurm."""
    with contextlib.suppress(OSError, ValueError):
        if Path(word).is_file():
            with Path(word).open("rb") as file:
                return file.read(2) != b"#!"
    return not word.startswith("-")
