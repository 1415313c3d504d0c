"""The kernel's small text files. A sample reads a thousand, and `Path.read_text` takes three times as long."""

import os
from pathlib import Path

_CHUNK = 1 << 14


def text(path: str | Path) -> str:
    """Empty if it cannot be read: a file can vanish, or exist and yet refuse."""
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        content = b""
        while chunk := os.read(file, _CHUNK):
            content += chunk
        return content.decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(file)


def environment(process: str) -> str:
    """Each variable has a zero byte on both sides. A pattern that starts with one is found ten times as fast."""
    return "\0" + text(f"{process}/environ")


def number(path: str | Path) -> int | None:
    """None for a word such as `Unavailable` too."""
    content = text(path).strip()
    return int(content) if content.isdecimal() else None


def numbers(path: str | Path, *names: str) -> dict[str, int]:
    """From lines of `NAME VALUE` or `NAME: VALUE`."""
    content, found = "\n" + text(path).replace(":", " "), dict[str, int]()
    for name in names:
        if (start := content.find(f"\n{name} ")) >= 0:
            value = content[start + len(name) + 2 : start + len(name) + 64].split(maxsplit=1)[:1]
            if value and value[0].isdecimal():
                found[name] = int(value[0])
    return found


def cpu_list(path: str | Path) -> frozenset[int]:
    """From `0-3,8`."""
    spans = (span.partition("-") for span in text(path).strip().split(",") if span)
    return frozenset(cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1))


def names(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
