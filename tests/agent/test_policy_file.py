from slurm_hetero.agent.policy_file import PolicyFile


def test_a_file_counts_once_it_has_stopped_changing_or_on_sighup(tmp_path):
    path = tmp_path / "agent.toml"
    path.write_text('[policy]\nmode = "off"')
    file = PolicyFile(path)
    path.write_text("")  # an editor has emptied it, and is about to write
    assert not file.refresh()
    path.write_text('[policy]\nmode = "shadow"')
    assert ([file.refresh() for _ in range(3)], file.policy.mode) == ([False, True, False], "shadow")
    path.write_text('[policy]\nmode = "on"')
    file.told_to_reload = True
    assert (file.refresh(), file.policy.mode) == (True, "on")


def test_an_invalid_or_missing_file_keeps_the_last_good_policy(tmp_path):
    path = tmp_path / "agent.toml"
    path.write_text('[policy]\nmode = "off"')
    file = PolicyFile(path)
    for change, error in (
        (lambda: path.write_text('[policy]\nmdoe = "on"'), "policy.mdoe"),
        (path.unlink, "No such"),
    ):
        change()
        assert [file.refresh(), file.refresh()] == [False, True]
        assert (file.policy.mode, error in file.error) == ("off", True)
