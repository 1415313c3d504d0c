"""The #SBATCH lines of a batch script."""

import itertools
import re


def directives(script: str) -> list[str]:
    """sbatch reads them only up to the first command."""
    head = itertools.takewhile(lambda line: not line.strip() or line.lstrip().startswith("#"), script.splitlines())
    return [line for line in head if line.startswith("#SBATCH")]


def option(lines: list[str], pattern: str) -> str | None:
    """The value of the last option whose name matches, or the empty string if it has none."""
    uncommented = " ".join(line.removeprefix("#SBATCH").partition(" #")[0] for line in lines)
    values = re.findall(rf"""\s(?:{pattern})(?:[= ]["']?([^\s"'-][^\s"']*)|(?=\s|$))""", uncommented)
    return values[-1] if values else None
