import pytest

from slurm_hetero.slurm import commands
from slurm_hetero.slurm.commands import Commands


def test_calls_beyond_the_cap_wait_their_turn(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(commands.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(commands.time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    monkeypatch.setattr(
        commands.subprocess, "run", lambda *_, **__: commands.subprocess.CompletedProcess([], 0, b"", b"")
    )
    capped = Commands(calls_a_second=5)
    for _ in range(10):
        capped.run("squeue")
    capped.scontrol_each([["update", f"JobId={job}"] for job in range(20)])
    assert clock[0] - 100 == pytest.approx((30 - 5) / 5)


def test_a_table_keeps_records_whole_across_its_blocks(monkeypatch):
    monkeypatch.setattr(commands, "_BLOCK_BYTES", 7)
    slurm = Commands()
    rows = [{"a": f"é{number}", "b": "x|\ny"} for number in range(20)]
    text = "".join(f"{row['a']}{slurm._separator}|{row['b']}{slurm._separator}$\n" for row in rows)
    table = slurm.table(["sh", "-c", 'printf %s "$0"', text], ["a", "b"])
    assert list(map(table.row, table.lines())) == rows
