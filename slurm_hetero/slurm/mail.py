"""What Slurm knows of a job that a notice needs: its name, and where its mail goes."""

import re
from typing import NamedTuple

from slurm_hetero.model.job import Job
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.slurm.jobs import read_fields

# To `mail`, other words are options, files or commands.
_ADDRESS = re.compile(r"\w[\w.+=-]{0,63}(@[\w.-]{1,253})?", flags=re.ASCII)
_MOST_ADDRESSES = 10


class Addressee(NamedTuple):
    job_name: str
    user_name: str
    addresses: tuple[str, ...]  # none without --mail-type


def addressee(commands: Commands, job: Job) -> Addressee:
    """squeue has no field for mail."""
    names = read_fields(commands, job, ["Name", "UserName"])
    shown = commands.run("scontrol", "show", "job", job.id)
    return Addressee(names.get("Name", ""), names.get("UserName", str(job.user)), addresses_in(shown))


def addresses_in(shown: str) -> tuple[str, ...]:
    """From `scontrol show job`, where the line comes after the job's name and comment."""
    lines = re.findall(r"^ +MailUser=(.*) MailType=(\S+) *$", shown, flags=re.MULTILINE)
    if not lines or lines[-1][1] == "NONE":
        return ()
    return tuple(filter(_ADDRESS.fullmatch, map(str.strip, lines[-1][0].split(","))))[:_MOST_ADDRESSES]
