"""What gres.conf and slurm.conf say of one node's GPUs, read as slurmd reads them."""

import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.slurm import words

_DEEPEST_INCLUDE = 8


class GpuConfig(NamedTuple):
    autodetect: str = "off"
    files: tuple[tuple[str, ...], ...] = ()  # each GPU's device files, in the order that holds without AutoDetect


def gpu_config(slurm_conf: Path, node: str) -> GpuConfig:
    """Raises OSError if slurm.conf cannot be read, and ValueError for a bad host list."""
    gres = ""
    for line in config_lines(slurm_conf):
        if (names := line.get("nodename", "")).upper() == "DEFAULT":
            gres = line.get("gres", gres)
        elif node in words.hosts_from_a_user(names):
            gres = line.get("gres", gres)
            break
    types = [(each.model or "").lower() for each in words.gres_list(gres) if each.name == "gpu"]
    everywhere, here, gpus = "off", None, list[tuple[int, tuple[str, ...]]]()
    with contextlib.suppress(FileNotFoundError):
        for line in config_lines(slurm_conf.with_name("gres.conf")):
            if "nodename" not in line:
                everywhere = line.get("autodetect", everywhere)
            elif node in words.hosts_from_a_user(line["nodename"]):
                here = line.get("autodetect", here)
            else:
                continue
            if line.get("name") == "gpu":
                kind = line.get("type", "").lower()
                rank = types.index(kind) if kind in types else len(types)
                gpus += [(rank, (file,)) for file in words.hosts(line.get("file", ""))]
                gpus += [(rank, words.hosts(line["multiplefiles"]))] if "multiplefiles" in line else []
    return GpuConfig((here or everywhere).lower(), tuple(files for _, files in sorted(gpus, key=lambda gpu: gpu[0])))


def config_lines(path: Path, depth: int = 0) -> Iterator[dict[str, str]]:
    text = re.sub(r"(?<!\\)#.*", "", path.read_text(errors="replace"))
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        if not (include := re.match(r"\s*include\s+(\S+)", line, flags=re.IGNORECASE)):
            yield {key.lower(): value.strip('"') for key, value in re.findall(r'(\w+)\s*=\s*("[^"]*"|\S+)', line)}
        elif depth < _DEEPEST_INCLUDE:
            for name in sorted(glob.glob(include[1].replace("%c", "*"), root_dir=path.parent)):  # noqa: PTH207
                yield from config_lines(path.parent / name, depth + 1)
