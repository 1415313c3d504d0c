"""Whose word a daemon takes."""

import os


def is_trusted(uid: int) -> bool:
    """Root, or the daemon's own user: on a private cluster, that one runs everything."""
    return uid in (0, os.geteuid())
