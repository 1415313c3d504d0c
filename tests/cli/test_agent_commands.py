import json
import subprocess
import sys

import pytest
from site_kit import HETERO


def hetero(*arguments):
    return subprocess.run([*HETERO, *map(str, arguments)], capture_output=True, text=True, timeout=90)


def test_once_gives_a_sample_and_a_reason_for_each_source_that_is_not_whole(tmp_path):
    (tmp_path / "a.toml").write_text(
        f'socket = "{tmp_path}/s"\nstate_dir = "{tmp_path}"\ndisabled_sources = ["opencl"]'
    )
    sample = json.loads(hetero("agent", "--once", "--json", "--config", tmp_path / "a.toml").stdout)
    assert sample["readings"]["cores"] >= sample["readings"]["cpu_cores"]
    assert {source["state"] for source in sample["sources"].values()} <= {"ok", "partial", "missing", "off"}
    assert all(source["why"] or source["state"] == "ok" for source in sample["sources"].values())
    assert [each.name for each in tmp_path.iterdir()] == ["a.toml"], "it changes nothing"


@pytest.mark.parametrize(
    ("name", "text", "status", "message"),
    [
        ("n1.toml", "[policy]\nmax_slowdown = 2", 0, "valid agent config. Its policy: max_slowdown = 2.0."),
        ("n1.toml", "port = 80", 0, "valid service config"),
        (
            "n1.toml",
            "port = 80\n[policy]\nlookahed = 1",
            1,
            "policy.lookahed: unknown key. Did you mean lookahead?",
        ),
        ("agent.toml", "port = 80", 1, "port: unknown key"),
    ],
)
def test_config_check(tmp_path, name, text, status, message):
    (tmp_path / name).write_text(text)
    done = hetero("config", "check", tmp_path / name)
    assert (done.returncode, message in done.stdout + done.stderr) == (status, True), done


def test_the_agent_loads_nothing_large():
    code = "import sys, slurm_hetero.cli, slurm_hetero.agent.daemon; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyopencl", "sklearn", "slurm_hetero.service"}.intersection(modules)
