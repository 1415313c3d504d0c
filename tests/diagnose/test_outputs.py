"""What `--deep` leaves behind is what one plain run leaves."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from waiting import eventually

from slurm_hetero.diagnose.deep import file_changes
from slurm_hetero.diagnose.deep.diagnosis import diagnose_case
from slurm_hetero.diagnose.deep.one_run import OneRun
from slurm_hetero.diagnose.deep.undo import CannotUndo
from slurm_hetero.model.base import HeteroError

# Only the run for OpenMP has that variable. It stops halfway, with a writer that has lost its parent.
HALFWAY = """echo start > ../result; echo run >> log; mktemp XXXX.part
[ -z "$OMP_TOOL" ] || { (env -u OMP_TOOL sh -c 'while echo more; do sleep 0.05; done' >> log &); : > $FLAG; sleep 600; }
echo end >> ../result"""
NAMES = st.sampled_from(["file", "twin", "link", "folder", "folder/inner", "new", "new/inner", "link/inner"])
CHANGES = [
    "echo 1 > {}",
    "echo 2 >> {}",
    "truncate -s 1 {}",
    "rm -r {}",
    "mkdir {}",
    "mkfifo {}.fifo",
    "sed -i s/o/x/ {}",
]
CHANGES += ["mv -T {} {}", "ln -fT {} {}", "ln -sfT $PWD/{} {}", "(cd {} && echo 3 > ../{})"]


def state(folder):
    return {
        path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def assert_one_plain_run(work):
    assert (work.with_name("result").read_text(), (work / "log").read_text()) == ("start\nend\n", "run\n")
    assert len(list(work.iterdir())) == 2


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("FLAG", str(tmp_path / "halfway"))
    return tmp_path / "work"


def run(script, tmp_path):
    (one := OneRun(["sh", "-c", script], {}, tmp_path / "own", keep=False)).run(60, stderr=subprocess.DEVNULL)
    assert one.is_watched
    return one.status


def test_a_run_under_the_tracer_that_meets_its_cap_is_undone(work):
    script = 'echo start > ../result; echo run >> log; : > $$; [ -z "$VALGRIND_LIB" ] || while :; do :; done'
    diagnosis, _ = diagnose_case(["sh", "-c", f"{script}; echo end >> ../result"], ["data"], None, 3)
    assert "only the first 3 s" in diagnosis.not_measured[0].reason
    assert_one_plain_run(work)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_run_that_is_interrupted_is_undone(work, ending):
    command = [
        sys.executable,
        "-m",
        "slurm_hetero",
        "diagnose",
        "--deep",
        "--measure=openmp",
        "--",
        "sh",
        "-c",
        HALFWAY,
    ]
    with subprocess.Popen(["env", "--default-signal", *command], start_new_session=True) as process:
        eventually(work.with_name("halfway").exists, 60)
        os.killpg(process.pid, ending)
        assert process.wait(60) != 0
    assert_one_plain_run(work)


def test_where_the_kernel_cannot_watch_a_run_that_is_cut_short_is_followed_by_a_whole_one(work, monkeypatch):
    monkeypatch.setattr(file_changes, "_NEW_LISTENER", 1 << 30)  # a flag that it does not know
    with pytest.raises(HeteroError, match="took over"):
        diagnose_case(["sh", "-c", HALFWAY], ["openmp"], None, 1)
    assert work.with_name("result").read_text() == "start\nend\n"


@settings(max_examples=25)
@given(st.lists(st.builds(str.format, st.sampled_from(CHANGES), NAMES, NAMES), min_size=3, max_size=12))
def test_any_changes_are_undone(tmp_path_factory, changes):
    top = tmp_path_factory.mktemp("tree")
    (work := top / "a/b").mkdir(parents=True)
    setup = "echo one > file; ln file twin; mkdir -m 750 folder; echo two > folder/inner; ln -s folder link"
    subprocess.run(setup, shell=True, cwd=work, check=True)
    before = state(top)
    run(f"cd {work}; {'; '.join(changes)}", top)
    assert state(top) == before


def test_what_others_change_meanwhile_stays_and_so_does_the_time_of_what_is_put_back(work):
    os.mkfifo("pipe")
    for name in ("ours", "theirs"):
        (work / name).write_text("old")
    os.utime("ours", (5, 5))
    with subprocess.Popen(["sh", "-c", "exec 3> pipe; echo new > theirs; echo new > other"]):
        run("cat theirs > ours; cat pipe", work)
    assert [(work / name).read_text() for name in ("ours", "theirs", "other")] == ["old", "new\n", "new\n"]
    assert (work / "ours").stat().st_mtime == 5


@pytest.mark.parametrize(("copies", "complaint"), [(0, HeteroError), (1, CannotUndo)])
def test_a_full_disk_loses_nothing(work, monkeypatch, copies, complaint):
    left, copy = iter(range(copies)), shutil.copyfile

    def until_full(*arguments, **options):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copy(*arguments, **options)

    monkeypatch.setattr(shutil, "copyfile", until_full)
    monkeypatch.setattr("tempfile.tempdir", str(work))
    (work / "result").write_text("real")
    with pytest.raises(complaint, match="No space left") as raised:
        run("echo cut > result", work)
    (whole,) = (path for path in work.rglob("*") if path.is_file() and path.read_text() == "real")
    assert str(whole) in str(raised.value)
