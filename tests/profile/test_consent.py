"""A profile overwrites the script's outputs, so nothing is submitted without a yes."""

import contextlib
import io

import pytest

from slurm_hetero.cli import profiling
from slurm_hetero.model.base import HeteroError


@pytest.mark.parametrize(
    ("answer", "option", "submits"),
    [
        *((answer, False, False) for answer in (None, b"", b"\n", b"no\n", b"job2.sh\ny\n", b"\xff\n")),
        *((answer, False, True) for answer in (b"y\n", b"Yes\r\n")),
        (b"", True, True),
    ],
)
def test_with_no_terminal_it_needs_a_yes(tmp_path, monkeypatch, answer, option, submits):
    (script := tmp_path / "job.sh").write_text("#!/bin/sh\nlmp\n")
    submitted = []
    monkeypatch.setattr("sys.stdin", None if answer is None else io.TextIOWrapper(io.BytesIO(answer)))
    monkeypatch.setattr(profiling.ServiceClient, "devices", lambda _: {})
    monkeypatch.setattr(profiling, "_run_all", lambda *_: submitted.append(True))
    with contextlib.nullcontext() if submits else pytest.raises(HeteroError, match="--yes"):
        profiling.run_profile([str(script)], None, 300, option, "http://127.0.0.1:1")
    assert bool(submitted) == submits
