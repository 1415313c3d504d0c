from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.model.job import Mark
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm import words
from slurm_hetero.slurm.comment import read_comment, write_comment
from slurm_hetero.slurm.host_digest import digest
from slurm_hetero.slurm.host_lists import fold_without
from slurm_hetero.slurm.nodes import node_from_row
from slurm_hetero.slurm.partitions import partition_from_line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(null)", []),
        ("N/A", []),
        ("gpu", [("gpu", None, 1)]),
        ("gpu:2(S:0-1)", [("gpu", None, 2)]),
        ("gpu:a100:4(S:0,1),phi:1", [("gpu", "a100", 4), ("phi", None, 1)]),
        ("gpu:(null):0(IDX:N/A)", [("gpu", None, 0)]),
        ("gpu:nvidia_a100_1g.5gb:21(S:0-1)", [("gpu", "nvidia_a100_1g.5gb", 21)]),
        ("gpu:a100:no_consume:2", [("gpu", "a100", 2)]),
        ("shard:a100:1(0/100,1/100)", [("shard", "a100", 1)]),
        ("gpu:2080:2", [("gpu", "2080", 2)]),
        ("gres:gpu:2", [("gpu", None, 2)]),
        ("gres/gpu:2", [("gpu", None, 2)]),
        ("cpu=2,gres/gpu:a100=1", [("gpu", "a100", 1)]),
        ("gres/gpu=1,gres/gpu:a100=1", [("gpu", "a100", 1)]),
        ("scratch:2K", [("scratch", None, 2048)]),
    ],
)
def test_gres(text, expected):
    assert words.gres_list(text) == tuple(Gres(*each) for each in expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("(null)", [""]),
        ("a&b", ["ab"]),
        ("a,b", ["ab"]),
        ("a|b", ["a", "b"]),
        ("(a|b)&c", ["ac", "bc"]),
        ("(a&b)|(c&d)", ["ab", "cd"]),
        ("a|b&c", None),
        ("[a|b]", None),
        ("a*2&b", None),
        ("a&", None),
    ],
)
def test_feature_expressions(expression, expected):
    assert words.feature_sets(expression) == (expected and tuple(map(frozenset, expected)))


@given(st.text("ab&|,()[]*", max_size=12))
def test_no_feature_expression_raises(expression):
    sets = words.feature_sets(expression)
    assert sets is None or all(feature.isalpha() for each in sets for feature in each)


def test_host_lists_times_sizes_and_arrays():
    assert words.hosts("n[09-10]") == ("n09", "n10")
    assert len(set(words.hosts(words.host_list(words.hosts("rack[0-63]_blade[0-41]"))))) == 64 * 42
    assert [words.seconds(text) for text in ("5:00", "1:00:00", "2-00:00:01", "UNLIMITED")] == [300, 3600, 172801, None]
    assert [words.megabytes(text) for text in ("500M", "1.50G", "2T", "300")] == [500, 1536, 2 << 20, 300]
    assert words.array_indexes("1,4-8:2%3") == ((range(1, 2), range(4, 9, 2)), 3)


@given(app=st.text(min_size=1), partition=st.text("ab;= %\n", min_size=1), comment=st.sampled_from(["", "a  b", "{}"]))
def test_a_mark_survives_any_text_and_keeps_the_sites_comment(app, partition, comment):
    mark = Mark(("cpu", "gpu:a100"), app, own_partition=True, watched=True, gate=5, until=9, pinned=True)
    mark = replace(mark, to=frozenset({"n3"}), barred=frozenset({"n4"}))
    mark = replace(mark, excluded_before=frozenset({"n1", "n2"}), excluded_digest="ab")
    mark = replace(mark, partitions_before=(partition,), moved_to=partition)
    assert read_comment(write_comment(mark, comment)) == (mark, comment)


@pytest.mark.parametrize(("state", "available"), [("mixed", True), ("idle+drain", False), ("idle+reserved", False)])
def test_a_node(state, available):
    row = {
        "NodeList": "g1",
        "StateComplete": state,
        "CPUsState": "3/5/0/8",
        "SocketCoreThread": "1:4:2",
        "Memory": "900",
    }
    row |= {"AllocMem": "100", "Gres": "gpu:a100:4(S:0)", "GresUsed": "gpu:a100:1(IDX:0)", "features_act": "a,b"}
    node = node_from_row(row | {"Weight": "1", "Disk": "0"})
    assert (node.free, node.available) == (Resources(5, 800, (Gres("gpu", "a100", 3),)), available)


def test_a_partitions_access_and_billing():
    partition = partition_from_line(
        "PartitionName=gpu DenyAccounts=x AllowQos=high QoS=N/A MaxTime=1-00:00:00 MinNodes=0 Nodes=g[1-2] "
        "RootOnly=NO ReqResv=NO State=UP TRESBillingWeights=CPU=1.0,Mem=0.25G,GRES/gpu=8",
        {},
    )
    assert [partition.accounts.admits(name) for name in ("x", "y")] == [False, True]
    assert [partition.qos.admits(name) for name in ("high", "normal")] == [True, False]
    assert partition.billing_rate(Resources(2, 4096, (Gres("gpu", "a100", 1),))) == 2 + 1 + 8


NAMES = st.frozensets(st.from_regex(r"(n|r[12]_b|g-)([0-9]{1,3}(-ib)?)?", fullmatch=True), max_size=40)


@given(NAMES, st.data())
def test_a_host_list_with_nodes_left_out_names_exactly_the_rest(names, data):
    left_out = data.draw(st.frozensets(st.sampled_from([*sorted(names), "stranger1"])))
    assert sorted(words.hosts(fold_without(names, left_out))) == sorted(names - left_out)


@given(NAMES)
def test_a_digest_depends_on_the_nodes_and_not_on_their_spelling(names):
    spellings = (
        words.host_list(names),
        words.host_list(sorted(names)[::2]) + "," + words.host_list(sorted(names)[1::2]),
        ",".join(sorted(names, reverse=True)),
    )
    assert len(set(map(digest, spellings))) == 1
    assert digest(words.host_list(names | {"n1000"})) != digest(spellings[0])


def test_a_digest_is_the_one_that_releases_wrote():
    assert digest("n[0001-0016,0018-5000],head,r[1-2]n[08-11],n1-ib") == "0cc4b286"


def test_a_large_host_list_stays_short():
    assert fold_without(words.host_set("n[0001-5000]"), ["n0017"]) == "n[0001-0016,0018-5000]"


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("gpu:a100:2(IDX:0,2),shard:a100:1(IDX:1)", (0, 1, 2)),
        ("gpu:(null):3(IDX:1-3)", (1, 2, 3)),
        ("gpu:a100:0(IDX:N/A),phi:0,shard:a100:3(0/4,3/4,0/4)", (1,)),
        ("phi:1(IDX:0)", ()),
    ],
)
def test_the_gpus_in_use(text, gpus):
    assert words.gpus_in_use(text, ("gpu", "shard")) == gpus
