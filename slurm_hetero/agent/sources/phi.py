"""Xeon Phi: Knights Landing or Mill as the host, with its MCDRAM, and Knights Corner cards."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.cgroups import memory_by_numa_node
from slurm_hetero.agent.layout import layout_of
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.sample import DeviceSample

_HOSTS = {"87": "Knights Landing", "133": "Knights Mill"}  # by the model in Intel's family 6


class Phi:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._host: str | None = None

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        if self._host is None:
            about = dict(
                re.findall(r"^(.+?)\s*: (.*)", files.text(self._root / "proc/cpuinfo").partition("\n\n")[0], re.M)
            )
            is_intel = about.get("vendor_id") == "GenuineIntel" and about.get("cpu family") == "6"
            self._host = _HOSTS.get(about.get("model", ""), "") if is_intel else ""
        cards = sorted(self._root.glob("sys/class/mic/mic[0-9]*"))
        if not (self._host or cards):
            raise Missing(
                "this is no Xeon Phi, and has no such card. For a Knights Corner card, load Intel's mic driver"
            )
        measured = self._as_host(jobs) if self._host else Measured()
        if cards:
            online = [card for card in cards if files.text(card / "state").strip() == "online"]
            measured.node |= {"phi_cards": len(cards), "phi_cards_online": len(online)}
            for card in online:
                model = " ".join(files.text(card / name).strip() for name in ("family", "stepping"))
                measured.devices.append(DeviceSample(kind="phi", name=f"{card.name}: Xeon Phi {model}".strip()))
        return measured

    def _as_host(self, jobs: Sequence[LocalJob]) -> Measured:
        """In flat and hybrid modes, MCDRAM is NUMA nodes without cores. As a cache, only the firmware shows it."""
        system = self._root / "sys/devices/system"
        measured = Measured(devices=[DeviceSample(kind="phi", name=f"Xeon Phi ({self._host})")])
        flat = [node for node, cores in layout_of(system).numa_nodes.items() if not cores]
        sizes = "".join(files.text(system / f"node/node{node}/meminfo") for node in flat)
        total, free = (
            1024.0 * sum(map(int, re.findall(rf"{key}: +(\d+) kB", sizes))) for key in ("MemTotal", "MemFree")
        )
        if total:
            measured.node |= {"mcdram_total_bytes": total, "mcdram_bytes": total - free}
            for job in jobs:
                if held := memory_by_numa_node(job.cgroups):
                    unit = os.sysconf("SC_PAGE_SIZE") if "memory" in job.cgroups else 1
                    measured.jobs[job.id] = {"mcdram_bytes": unit * sum(held.get(node, 0) for node in flat)}
        if cache := files.numbers(self._root / "run/hwloc/knl_memoryside_cache", "cache_size"):
            measured.node["mcdram_cache_bytes"] = cache["cache_size"]
        elif not total:
            measured.lacking = "MCDRAM is all cache, whose size is not known. Run hwloc-dump-hwdata at boot"
        return measured
