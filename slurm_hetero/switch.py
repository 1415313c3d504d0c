"""The files beside slurmctld that work with Redis and the service both down."""

import contextlib
import os
import time
from pathlib import Path

DEFAULT_FOLDER = "/var/lib/slurm-hetero-control"  # hetero.lua names it too


class Switch:
    def __init__(self, folder: Path | None = None) -> None:
        folder = folder or Path(os.environ.get("HETERO_CONTROL_DIR", DEFAULT_FOLDER))
        self.off_file, self._released = folder / "off", folder / "released"
        self._erased = folder / "erased"

    def is_off(self) -> bool:
        return os.access(self.off_file, os.F_OK)

    def note_release(self, idle_at: str = "") -> None:
        """Called by the undo timer, so that `doctor` can tell that it runs. `idle_at` is for its next run."""
        with contextlib.suppress(OSError):
            self._released.unlink(missing_ok=True)  # it may be another user's
            self._released.write_text(idle_at)

    def was_idle_at(self) -> str:
        """Slurm's counters when the timer last ran, if no marked job was waiting."""
        with contextlib.suppress(OSError, ValueError):
            return self._released.read_text()
        return ""

    def seconds_since_release(self) -> float | None:
        with contextlib.suppress(OSError):
            return time.time() - self._released.stat().st_mtime
        return None

    def note_erased(self, until: int) -> None:
        """The marks of the jobs that ended before then are out of accounting."""
        with contextlib.suppress(OSError):
            self._erased.unlink(missing_ok=True)
            self._erased.write_text(str(until))

    def erased_until(self) -> int | None:
        with contextlib.suppress(OSError, ValueError):
            return int(self._erased.read_text())
        return None
