"""Text from people: the bytes of a file that they saved, and what may be shown of their words."""

import codecs


def decoded_text(content: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows tools write. Raises UnicodeDecodeError for anything else."""
    return content.decode("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def printable(text: str) -> str:
    """Without the characters that would steer a terminal, or that are no UTF-8."""
    return "".join(each if each.isprintable() else "?" for each in text)
