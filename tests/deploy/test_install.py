"""The installer's edits to Slurm's files, on scratch copies. scripts/test-machine runs the whole of it."""

import subprocess

import pytest

from slurm_hetero.demo.machine import shipped

DEPLOY = shipped("deploy")
OURS = (DEPLOY / "slurm/job_submit.lua").read_text()
RULES = "function slurm_job_submit()\n  return 0\nend\n"
LINE = "optional /usr/lib/slurm-hetero/hetero.so service=head:9787\n"


def call(folder, script):
    start = f"""set -euo pipefail; deploy={DEPLOY} dry_run= service=head:9787 slurm_settings=
        job_submit=file plugstack=file slurm_conf=file
        for part in changes records slurm; do . $deploy/install/$part.sh; done
        records=records backups=old copies=old/1"""
    return subprocess.run(["bash", "-c", f"{start}\n{script}"], cwd=folder, capture_output=True, text=True, timeout=30)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, OURS),
        (RULES.strip(), RULES + OURS),
        (RULES + "return slurm.SUCCESS\n-- the end\n", RULES + OURS + "return slurm.SUCCESS\n-- the end\n"),
        (RULES.replace("  ", ""), RULES.replace("  ", "") + OURS),
        (RULES + "return {\n}\n", None),
    ],
)
def test_the_line_of_lua_goes_above_a_last_return(tmp_path, before, after):
    if before:
        (tmp_path / "file").write_text(before)
    done = call(tmp_path, "rules_with_our_line")
    assert (None if done.returncode else done.stdout) == after


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        ("add_lua", "#JobSubmitPlugins=x\nA=1", "#JobSubmitPlugins=x\nA=1\nJobSubmitPlugins=lua\n"),
        ("add_lua", "jobsubmitplugins=throttle # why\n", "jobsubmitplugins=throttle,lua # why\n"),
        ("name_the_plugin", "required other.so", "required other.so\n" + LINE),
        ("name_the_plugin", "#" + LINE, "#" + LINE + LINE),
        ("name_the_plugin", LINE.replace("head", "old"), LINE),
        ("name_the_plugin", LINE.replace(" service=head:9787", ""), LINE),
    ],
)
def test_an_edit_keeps_the_rest_of_the_file_and_is_made_once(tmp_path, step, before, after):
    (tmp_path / "file").write_text(before)
    assert call(tmp_path, f"{step}; {step}").returncode == 0
    assert (tmp_path / "file").read_text() == after


@pytest.mark.parametrize(
    "words", [[], ["controller"], ["node", "--placement"], ["login", "--force"], ["node", "--close"]]
)
def test_a_wrong_command_is_refused_with_help(tmp_path, words):
    done = subprocess.run([DEPLOY / "install/main", "--dry-run", *words], capture_output=True, text=True, timeout=30)
    assert done.returncode and "--" in done.stderr and not done.stdout
