"""Bytes of a file that a person saved, as text."""

import codecs


def decoded_text(content: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows tools write. Raises UnicodeDecodeError for anything else."""
    return content.decode("utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
