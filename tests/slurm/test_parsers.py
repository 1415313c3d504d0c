"""Each parser reads back what was written, and meets anything else with ValueError or a message."""

import contextlib
import shlex
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.job import Mark
from slurm_hetero.model.resources import Gres
from slurm_hetero.naming.script import real_command
from slurm_hetero.slurm import words
from slurm_hetero.slurm.client import JOB_ID
from slurm_hetero.slurm.comment import read_comment, write_comment
from slurm_hetero.slurm.script import Script, read_script


def soup(*pieces):
    """Text that is made mostly of a notation's own pieces."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


NAMES = st.from_regex(r"[a-z][a-z0-9_.-]{0,6}", fullmatch=True)
NODES = st.frozensets(st.from_regex(r"(n|rack1-b)[0-9]{1,3}", fullmatch=True), max_size=6)
TIMES = st.none() | st.integers(1, 2**40)


@given(
    st.builds(
        Mark,
        devices=st.lists(st.sampled_from(["cpu", "gpu:a100", "phi"]), max_size=3).map(tuple),
        app=st.none() | st.text(min_size=1),
        own_partition=st.booleans(),
        watched=st.booleans(),
        gate=TIMES,
        until=TIMES,
        to=NODES,
        pinned=st.booleans(),
        yields=st.booleans(),
        size=st.none() | st.floats(1e-30, 1e30),
        options=st.none() | st.lists(NAMES, max_size=3).map(tuple),
        excluded_before=NODES,
        partitions_before=st.lists(NAMES, max_size=2).map(tuple),
        moved_to=st.none() | NAMES,
    ),
    st.text().map(str.strip),
)
def test_the_undo_record_reads_back(mark, comment):
    assert read_comment(write_comment(mark, comment)) == (mark, comment)


@settings(max_examples=400)
@given(soup("hetero1:", ";", "to=", "gate=", "until=", "excluded_before=", "n[", "1-", "9", "]", ",", "%", " "))
@example("hetero1:to=" + "n[1]" * 2000)
def test_a_damaged_undo_record_is_a_value_error(comment):
    with contextlib.suppress(ValueError):
        mark, rest = read_comment(comment)
        assert mark or rest == comment


@given(st.lists(st.builds(Gres, st.sampled_from(["gpu", "shard", "phi"]), NAMES, st.integers(0, 99)), max_size=3),
       st.sampled_from(["", "gres:", "gres/"]), st.sampled_from(["", "(S:0,1)", "(IDX:N/A)"]))  # fmt: skip
def test_gres_reads_back(entries, prefix, suffix):
    assert words.gres_list(",".join(prefix + words.gres_text(each) + suffix for each in entries)) == tuple(entries)


@settings(max_examples=400)
@given(soup("gpu", "shard", "gres/", ":", "=", ",", "(", ")", "IDX:", "(null)", "2", "K", "/", "-"))
def test_any_gres_gives_named_counts(text):
    assert all(each.name and each.count >= 0 for each in words.gres_list(text))


@given(st.sets(st.integers(0, 15), min_size=1).map(sorted), soup("gpu", ":", ",", "(", ")", "IDX:", "2", "/", "-"))
def test_the_gpus_in_use_are_found_whatever_follows_them(gpus, rest):
    text = f"gpu:a:{len(gpus)}(IDX:{','.join(map(str, gpus))}),phi:1(IDX:16)"
    assert words.gpus_in_use(text, ("gpu", "shard")) == tuple(gpus)
    assert set(words.gpus_in_use(f"{text},{rest}", ("gpu", "shard"))) >= set(gpus)


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 50), st.integers(1, 7)), min_size=1, max_size=4), TIMES)
def test_an_arrays_indexes_read_back(spans, throttle):
    text = ",".join(f"{first}-{first + more}:{step}" for first, more, step in spans) + f"%{throttle}" * bool(throttle)
    assert words.array_indexes(text) == (tuple(range(a, a + more + 1, step) for a, more, step in spans), throttle)


@settings(max_examples=400)
@given(soup("7", "12", "_", "+", "[", "]", "-", "%", "\n", "٣"))
def test_a_job_id_from_a_user_is_plain_numbers(text):
    if JOB_ID.fullmatch(text):
        assert text.isascii() and len([int(part) for part in text.replace("+", "_").split("_")]) <= 2


@given(st.dictionaries(st.sampled_from(["comment", "time", "hetero-app"]), st.text().filter(lambda t: "\n" not in t)))
def test_a_scripts_options_read_back(options):
    lines = [f"#SBATCH --{name}={shlex.quote(value)} # why" for name, value in options.items()]
    assert Script(Path(), "\n".join(["#!/bin/sh", *lines, "true", "#SBATCH --late"])).options == options


@settings(max_examples=400)
@given(soup("#SBATCH ", "\n", "-", "-p", "--gres", "=", " ", "'", '"', "\\", "$(", ")", "<<", "srun ", "python ", "\0"))
def test_any_script_gives_options_and_a_plain_name_or_a_message(text):
    assert (real_command(text) or "").isprintable()
    with contextlib.suppress(HeteroError):
        assert "" not in Script(Path(), text).options


@pytest.mark.parametrize(
    "content", [b"", b"true\n", b"#!/bin/sh\r\n", b"#!/bin/sh\rtrue", b"#!" + b"x" * 2**22], ids=range(5)
)
def test_a_script_that_sbatch_would_refuse_is_refused(tmp_path, content):
    (tmp_path / "job.sh").write_bytes(content)
    with pytest.raises(HeteroError, match="starts with #!"):
        read_script(tmp_path / "job.sh")
