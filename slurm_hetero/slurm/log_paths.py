"""Where a batch job's output goes. squeue shows the patterns of --output and --error as they were given."""

import pwd
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from slurm_hetero.slurm import words

FIELDS = ("StdOut", "StdErr", "WorkDir", "Name")
_PATTERN = re.compile(r"%%|%(\d{0,9})([AabJjNnrstux])")
_NO_TASK, _WIDEST = 2**32 - 2, 10


def log_paths(row: Mapping[str, str]) -> tuple[str, ...]:
    """Its output file, and then its error file if that is another. None for a job that has not started."""
    if row["BatchFlag"] == "0" or not words.present(row["BatchHost"]) or not row.get("WorkDir"):
        return ()
    folder = row["WorkDir"]
    default = "slurm-%A_%a.out" if row["ArrayTaskID"].isdecimal() else "slurm-%j.out"
    # For no pattern, Slurm before 24.05 shows the first of these, though an array's task writes to another file.
    as_default = f"{folder}/slurm-{row['JobID']}.out", f"{folder}/{default}"
    patterns = (words.present(row["StdOut"]) or default, words.present(row["StdErr"]))
    names = (_filled(default if each in as_default else each, row) for each in patterns if each)
    return tuple(dict.fromkeys(str(PurePosixPath(folder, name)) for name in names))


def _filled(pattern: str, row: Mapping[str, str]) -> str:
    if "\\" in pattern:  # as sbatch's manual says
        return pattern.replace("\\", "")
    job, task = int(row["JobID"]), words.number(row["ArrayTaskID"])
    array, task = (job, _NO_TASK) if task is None else (int(row["ArrayJobID"]), task)
    numbers = {"A": array, "a": task, "b": task % 10, "J": job, "j": job, "n": 0, "r": int(row["RestartCnt"]), "t": 0}
    texts = {None: "%", "N": row["BatchHost"], "s": "batch", "x": row["Name"]}

    def value(found: re.Match[str]) -> str:
        if found[2] in numbers:
            return str(numbers[found[2]]).zfill(min(_WIDEST, int(found[1] or 0)))
        return _user_name(int(row["UserID"])) if found[2] == "u" else texts[found[2]]

    return _PATTERN.sub(value, pattern)


def _user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return "%u"
