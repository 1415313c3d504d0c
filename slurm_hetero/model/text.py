"""Text from people: the bytes of a file that they saved, and what may be shown of their words."""

import webencodings


def decoded_text(content: bytes) -> str:
    """From UTF-8, or the UTF-16 with a BOM that Windows tools write. Raises UnicodeDecodeError for anything else."""
    return str(webencodings.decode(content, "utf-8", errors="strict")[0])


def counted(count: float, noun: str) -> str:
    """A mean count has one decimal."""
    shown = f"{count:,.1f}".removesuffix(".0")
    return f"{shown} {noun}{'' if shown == '1' else 's'}"


def span(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def printable(text: str) -> str:
    """Without the characters that would steer a terminal, or that are no UTF-8."""
    return "".join(each if each.isprintable() else "?" for each in text)
