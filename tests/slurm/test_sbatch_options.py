import shlex
import subprocess
import sys

import pytest

from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.script import read_command_line


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "image").write_text("hsqs")
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -t 5 --hetero-variant=gpu,cpus=1\ntrue\n")


@pytest.mark.parametrize(
    ("line", "given", "arguments"),
    [
        ("job.sh -t 9 'a b'", [], ("-t", "9", "a b")),
        ("-t 9 -c2 --mem 1G job.sh x", ["--time=9", "--cpus-per-task=2", "--mem=1G"], ("x",)),
        ("-HN2 -vv -Q --wait job.sh", ["--hold", "--nodes=2"], ()),
        ("--exclusive --hetero-auto job.sh", ["--exclusive", "--hetero-auto"], ()),
        ("--part gpu --excl=user job.sh", ["--part=gpu", "--excl=user"], ()),
        ("-o job.sh --comment -x job.sh", ["--output=job.sh", "--comment=-x"], ()),
        ("--its-image image --its-flag job.sh", ["--its-image=image", "--its-flag"], ()),
        ("-C '' -- job.sh --", ["--constraint="], ("--",)),
    ],
)
def test_a_command_line_is_split_as_sbatch_splits_it(line, given, arguments):
    script = read_command_line(shlex.split(line))
    assert ([each.word for each in script.given], script.path.name, script.arguments) == (given, "job.sh", arguments)


def test_the_command_line_overrides_the_script():
    words = "-t9", "--hetero-variant=gpu,cpus=2", "--hetero-var", "phi,cpus=3", "job.sh"
    assert read_command_line(words).options == {"time": "9", "hetero-variant": "gpu,cpus=2 phi,cpus=3"}


@pytest.mark.parametrize("line", ["-t 5", "-t job.sh", "--wrap true job.sh"])
def test_it_needs_one_script_or_a_wrapped_command(line):
    with pytest.raises(HeteroError, match="one script"):
        read_command_line(line.split())


def test_a_script_reaches_sbatch_unchanged_in_any_locale(tmp_path):
    (script := tmp_path / "job.sh").write_bytes(content := "#!/bin/sh\necho café\n".encode())
    code = "import os, sys; from slurm_hetero.slurm import script as s; "
    code += "os.write(1, os.fsencode(s.read_command_line(sys.argv[1:]).text))"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", code, script], env=ascii_only, timeout=60) == content
