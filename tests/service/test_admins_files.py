"""Files that tell of all users' jobs are for their maker alone, whatever the umask."""

import os
import stat
from unittest.mock import Mock

import pytest

from slurm_hetero.cli import runs
from slurm_hetero.page import Page
from slurm_hetero.store.history import History


@pytest.mark.parametrize("write", [Page("A report").save, runs.export_runs], ids=["a page", "runs"])
def test_a_new_file_is_private_and_an_old_one_keeps_its_mode(write, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "connect", Mock())
    monkeypatch.setattr(History, "runs", lambda _: Mock(items=[]))
    umask = os.umask(0o022)
    try:
        (tmp_path / "old").touch()
        for name in ("new", "old"):
            write(tmp_path / name)
    finally:
        os.umask(umask)
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("new", "old")] == [0o600, 0o644]
