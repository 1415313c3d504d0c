import re
from pathlib import Path

import pytest

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.config import ConfigError, load_config
from slurm_hetero.service.config import ServiceConfig

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_the_example_configs_load():
    assert load_config(DEPLOY / "agent.toml", AgentConfig).policy.mode is None
    assert load_config(DEPLOY / "service.toml", ServiceConfig).policy.mode == "shadow"


@pytest.mark.parametrize(("name", "model"), [("agent.toml", AgentConfig), ("service.toml", ServiceConfig)])
def test_the_examples_load_with_their_settings_uncommented(tmp_path, name, model):
    (tmp_path / name).write_text(re.sub(r"(?m)^# (?=\w+ = |\[)", "", (DEPLOY / name).read_text()))
    assert load_config(tmp_path / name, model) != load_config(DEPLOY / name, model)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('[policy]\r\nmode = "off"\r\n'.encode(encoding))
    assert load_config(tmp_path / "a.toml", AgentConfig).policy.mode == "off"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[policy]\nmax_slowdwon = 2", "policy.max_slowdwon: unknown key. Did you mean max_slowdown?"),
        ("[policy]\nmax_slowdown = 0.5", "policy.max_slowdown: Input should be greater than or equal to 1"),
        ("[policy\n", "line 1"),
        ('redis_url = "localhost"', "redis_url: Redis URL must specify"),
        ('[devices.tpu]\npartition = "p"\ngres = "gpu:1"', "devices.tpu: 'tpu' is not a device"),
        ('[devices.phi]\npartition = "p"\ngres = "gpu:1"', "devices.phi.gres: gpu:1 is no phi"),
        ('[devices.gpu]\npartition = "p"\ngres = "gpu:1"\nmax_core = 1', "Did you mean max_cores?"),
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
    ],
    ids=range(8),
)
def test_a_fault_is_named(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load_config(tmp_path / "s.toml", ServiceConfig)
    assert message in str(caught.value)


def test_each_fault_has_its_key(tmp_path):
    text = """# port = 1
    policy.explore = 7
    [[apps]]
    name = "a"
    commands = [
        "name = x",
    ]
    [[apps]]
    name = "b c"
    [devices."gpu:a100"]
    gres = "gpu:1"
    """
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(ConfigError) as caught:
        load_config(tmp_path / "s.toml", ServiceConfig)
    keys = [line.split(": ")[1] for line in str(caught.value).splitlines()]
    assert keys == ["policy.explore", "devices.gpu:a100.partition", "apps (entry 2).name"]
