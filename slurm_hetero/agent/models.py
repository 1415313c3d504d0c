"""Short names for a node's processor and GPUs. Runs are stored under them, so a name must never change."""

import re
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.model.gpu_size import gigabytes_sold_as

# Server processors. Any other is named by its numbers, as in `intel-6-151`.
_PROCESSORS = {
    "intel-6-44": "westmere", "intel-6-45": "sandybridge", "intel-6-62": "ivybridge", "intel-6-63": "haswell",
    "intel-6-79": "broadwell", "intel-6-85": "skylake", "intel-6-87": "knl", "intel-6-106": "icelake",
    "intel-6-143": "sapphirerapids", "intel-6-207": "emeraldrapids", "intel-6-173": "graniterapids",
    "intel-6-175": "sierraforest",
    "amd-23-1": "naples", "amd-23-49": "rome", "amd-25-1": "milan", "amd-25-17": "genoa", "amd-25-160": "bergamo",
    "amd-26-2": "turin", "amd-26-17": "turin-dense",
    "arm-0x41-0xd0c": "neoverse-n1", "arm-0x41-0xd40": "neoverse-v1", "arm-0x41-0xd49": "neoverse-n2",
    "arm-0x41-0xd4f": "neoverse-v2", "arm-0x43-0x0af": "thunderx2", "arm-0x46-0x001": "a64fx",
}  # fmt: skip
_SKYLAKE_FROM_STEPPING = {10: "cooperlake", 5: "cascadelake", 0: "skylake"}
_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd"}
_AMD_GPUS = {  # by PCI id
    "738c": "mi100", "7408": "mi250x", "740c": "mi250", "740f": "mi210", "74a0": "mi300a", "74a1": "mi300x",
    "74a5": "mi325x",
}  # fmt: skip
_INSTRUCTIONS = re.compile(
    r"(s?sse|avx|amx|fma|bmi|asimd|sve|sha)[a-z0-9_]{0,24}"
    r"|f16c|popcnt|abm|movbe|adx|v?aes|v?pclmulqdq|gfni|atomics|bf16|i8mm"
)
# Brands, and words that differ between drivers or say nothing that the rest does not.
_NOISE = re.compile(r"nvidia|tesla|geforce|quadro|generation|sxm\d?|hbm\d?e?|\d+gb")


def cpu_model(cpuinfo: Path = Path("/proc/cpuinfo")) -> str | None:
    """Its generation, which decides the instructions that it has."""
    about: dict[str, str] = {}
    for key, value in re.findall(r"(?m)^(.+?)[ \t]*: *(.*)$", files.text(cpuinfo)):
        about.setdefault(key, value)
    if vendor := about.get("vendor_id"):
        numbers = [_VENDORS.get(vendor, vendor), about.get("cpu family", ""), about.get("model", "")]
    elif "CPU part" in about:
        numbers = ["arm", about.get("CPU implementer", ""), about["CPU part"]]
    else:
        numbers = about.get("cpu", "").split()[:1]  # as in `POWER9, altivec supported`
    name = "-".join(_words(" ".join(numbers)))
    if (name := _PROCESSORS.get(name, name)) == "skylake" and (stepping := about.get("stepping", "")).isdecimal():
        return next(each for first, each in _SKYLAKE_FROM_STEPPING.items() if int(stepping) >= first)
    return name or None


def instruction_sets(cpuinfo: Path = Path("/proc/cpuinfo")) -> frozenset[str]:
    flags = re.findall(r"(?m)^(?:flags|Features)[ \t]*:(.*)$", files.text(cpuinfo))
    return frozenset(filter(_INSTRUCTIONS.fullmatch, flags[0].split() if flags else ()))


def nvidia_model(name: str, memory_bytes: float) -> str:
    """`NVIDIA A100-SXM4-80GB` is `a100-80gb`. Its slower twin for a PCIe slot is `a100-pcie-80gb`."""
    words = _words(name)
    stated = [word for word in words if re.fullmatch(r"\d+gb", word)]
    return "-".join([*(word for word in words if not _NOISE.fullmatch(word)), *(stated[:1] or _size(memory_bytes))])


def mig_model(whole: str, name: str, memory_bytes: float) -> str:
    """Its GPU's model and its profile, as in `a100-40gb-3g.20gb`. Older drivers do not name the profile."""
    return "-".join([whole, *(_words(name.partition(" MIG ")[2]) or ["mig", *_size(memory_bytes)])])


def amd_model(pci_id: str, memory_bytes: float, parts: int = 1) -> str:
    number = pci_id.strip().removeprefix("0x")
    return "-".join([_AMD_GPUS.get(number, f"amd-{number}"), *_size(memory_bytes), *[f"1of{parts}"] * (parts > 1)])


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9.]+", text.lower())


def _size(memory_bytes: float) -> list[str]:
    return [f"{gigabytes_sold_as(memory_bytes / 2**20)}gb"] if memory_bytes else []
