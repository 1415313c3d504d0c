"""Amounts and lists, for people."""

from collections.abc import Sequence

from slurm_hetero.model.text import span


def scaled(amount: float, unit: str) -> str:
    """Such as `1.5 GB/s`."""
    for prefix in ("", "k", "M", "G", "T"):
        if amount < 999.5:
            return f"{amount:.3g} {prefix}{unit}"
        amount /= 1000
    return f"{amount:.3g} P{unit}"


def cache_size(size: float) -> str:
    return f"{size / 2**20:.4g} MiB" if size >= 2**20 else f"{size / 2**10:.4g} KiB"


def memory_size(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds >= 0.95 else f"{seconds * 1000:.0f} ms"
    return span(seconds)


def listed(words: Sequence[object], most: int = 4) -> str:
    """Such as `a, b and 3 more`."""
    shown = [*map(str, words[:most]), *[f"{len(words) - most} more"] * (len(words) > most)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
