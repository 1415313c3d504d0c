"""The mark's `excluded_digest`. Waiting jobs carry it across an upgrade, so its value must never change."""

import re
import zlib

from slurm_hetero.slurm import words
from slurm_hetero.slurm.host_lists import split_number


def digest(host_list: str) -> str:
    """The same for every spelling of a set of nodes: squeue sorts and regroups what it was given."""
    spans = []
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", words.present(host_list) or ""):
        if simple := re.fullmatch(r"([^\[]*[^\[\d]|)\[([\d,-]+)\]", entry):
            ends = re.findall(r"(\d+)(?:-(\d+))?", simple[2])
            spans += [(simple[1], int(first), int(last or first)) for first, last in ends]
        else:
            spans += [(prefix, *(int(number or -2),) * 2) for prefix, number in map(split_number, words.hosts(entry))]
    merged: list[tuple[str, int, int]] = []
    for prefix, first, last in sorted(spans):
        if merged and merged[-1][0] == prefix and first <= merged[-1][2] + 1:
            _, first, before = merged.pop()
            last = max(last, before)
        merged.append((prefix, first, last))
    return f"{zlib.crc32(repr(merged).encode(errors='replace')):08x}"
