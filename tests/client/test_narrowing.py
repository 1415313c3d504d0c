"""What a device list and --hetero-gpu-mem become, on clusters that are written down here."""

import random
from dataclasses import replace

import pytest

from slurm_hetero.client.narrowing import narrow, narrow_hidden
from slurm_hetero.client.reported import Reported
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.narrowing import Limits
from slurm_hetero.model.node import Hardware, Node
from slurm_hetero.model.resources import Resources
from slurm_hetero.slurm import words
from slurm_hetero.slurm.inventory import Inventory

V100, A100_40, A100_80, SLICE_10, SLICE_40 = 16160, 40536, 81251, 9728, 40192  # MiB, as NVML reports them


class Site:
    """Each node is its GRES and what its agent has reported. Those named `cpu…` are the default partition."""

    def __init__(self, busy=(), **nodes):
        totals = {name: Resources(8, 0, words.gres_list(own[0])) for name, own in nodes.items()}
        found = {name: Node(name, total, total, frozenset([name])) for name, total in totals.items()}
        found |= {name: replace(found[name], free=Resources(0)) for name in busy}
        cpus = {name for name in nodes if name.startswith("cpu")}
        self.inventory = Inventory(found, {"cpu": cpus, "gpu": nodes.keys() - cpus, "all": set(nodes)}, "cpu")
        self.reported = {name: own[1:] for name, own in nodes.items() if own[1:]}
        self.hardware = {}

    def narrow(self, options="", devices="", size=None, table="", how=narrow):
        given = dict(word.split("=", 1) for word in options.split())
        limits = Limits(options=given, devices=words.names(devices), gpu_mb=size and words.megabytes(size), table=table)
        return how(limits, self.inventory, Reported(self.reported, self.hardware))

    def changes(self, *arguments, **more):
        return " ".join(f"{k}={v}" for k, v in sorted(self.narrow(*arguments, **more).changes_to({}).items()))

    def refusal(self, *arguments, **more):
        with pytest.raises(HeteroError) as raised:
            self.narrow(*arguments, **more)
        return str(raised.value)


NODES = {
    "cpu1": ("",),
    "v1": ("gpu:v100:2,shard:8", V100, V100),
    "a1": ("gpu:a100:2,shard:8", A100_40, A100_40),
    "h1": ("gpu:h100:1,phi:knl:1", 81559),
    "k1": ("phi:knc:1",),
}
SITE = Site(**NODES)


@pytest.mark.parametrize(
    ("options", "devices", "changes"),
    [
        ("gres=gres:gpu:1", "gpu:a100", "gres=gpu:a100:1"),
        ("gres=gres/nic:2,gres/gpu", "cpu,gpu:a100", "gres=nic:2,gpu:a100:1"),
        ("gres=gpu:1", "gpu:a100,gpu:gone", "gres=gpu:a100:1"),
        ("gres=gpu:1", "gpu:a100,gpu:h100", "exclude=v1"),
        ("gres=gpu:1 constraint=h1", "gpu:a100,gpu:h100", "gres=gpu:h100:1"),
        ("gres=gpu:a100:1", "gpu:a100,gpu:h100", ""),
        ("gres=gpu:1,phi:1", "gpu,phi:knl", "gres=gpu:1,phi:knl:1"),
        ("gres=gpu:1,phi:1", "gpu:h100,phi:knl", "gres=gpu:h100:1,phi:knl:1"),
        ("gres=shard:2", "gpu:a100", "exclude=v1"),
        ("gpus=2", "gpu:a100", "exclude=h1,v1"),  # $SLURM_GPUS stays a number
        ("ntasks-per-gpu=2", "gpu:a100", "exclude=h1,v1"),
    ],
)
def test_a_list_becomes_part_of_the_request(options, devices, changes):
    assert SITE.changes(options, devices) == changes


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ("gpus=2 gpus-per-node=1", "gpus=a100:2 gpus-per-node=a100:1"),
        ("gpus-per-task=1 tres-per-task=cpu=2,gres/gpu=1", "gpus-per-task=a100:1 tres-per-task=cpu=2,gres/gpu:a100=1"),
    ],
)
def test_on_a_node_of_two_models_every_option_names_the_listed_one(options, changes):
    assert Site(m1=("gpu:v100:1,gpu:a100:2",)).changes(options, "gpu:a100") == changes


def test_a_choice_between_models_goes_to_one_that_has_enough_nodes():
    site = Site(a1=("gpu:a100:4,gpu:t4:1",), h1=("gpu:h100:1,gpu:t4:1",), h2=("gpu:h100:1,gpu:t4:1",))
    changes = [site.changes(f"gres=gpu:1 nodes={count}", "gpu:a100,gpu:h100") for count in (1, 2)]
    assert changes == ["gres=gpu:a100:1", "gres=gpu:h100:1"]


@pytest.mark.parametrize(
    ("options", "devices", "size", "said"),
    [
        ("gres=gpu:v100:1", "gpu:a100", None, "asks for gpu:v100, which is not in the list. Add it"),
        ("gpus=v100:1", "cpu,gpu:a100", None, "drop the model from --gpus"),
        ("gres=gpu:1", "gpu:A100", None, "This cluster has gpu:a100, gpu:h100, gpu:v100"),
        ("gres=gpu:1 partition=cpu", "gpu:a100", None, "They are in the partitions all, gpu"),
        ("gres=gpu:1 exclude=a1", "gpu:a100", None, "--exclude"),
        ("gres=gpu:1 nodelist=v1", "gpu:a100", None, "v1 has no such device. Drop it from --nodelist"),
        ("gres=mps:1", "gpu:a100", None, "no node has the GRES mps"),
        ("", "gpu:a100,gpu:v100", "41G", "Ask for at most 40G"),
        ("gres=gpu:v100:1", "", "20G", "Drop the model from --gres"),
        ("gres=shard:1", "", "1G", "Ask for --gres=gpu:1"),
        ("", "cpu,phi", "1G", "Add gpu to it"),
        ("", "cpu,gpu", "81G", "Ask for at most 80G"),
    ],
)
def test_what_cannot_be_met_is_refused_with_its_fix(options, devices, size, said):
    assert said in SITE.refusal(options, devices, size)


def test_a_list_and_a_size_hold_together():
    assert SITE.changes("", "gpu:v100,gpu:a100", "20G") == "gres=gpu:a100:1"


@pytest.mark.parametrize(
    ("reported", "met", "not_met"),
    [
        (V100, "16G", "17G"),
        (A100_40, "40G", "41G"),
        (A100_40, "40536M", "40900M"),
        (A100_80, "80G", "81G"),
        (15109, "16G", "17G"),  # a T4
        (23034, "24G", "25G"),  # an L4
        (46068, "48G", "47G"),  # an L40S: 47G is no card's name, so it is a measured need
        (11264, "11G", "12G"),  # an RTX 2080 Ti
        (95830, "94G", "96G"),  # an H100 NVL
        (143771, "141G", "142G"),  # an H200
        (4864, "5G", "6G"),  # a slice
    ],
)
def test_a_card_meets_the_size_that_it_is_sold_as_and_no_more(reported, met, not_met):
    site = Site(n1=("gpu:1", reported))
    assert site.changes(size=met) == "gres=gpu:1"
    assert "Ask for at most" in site.refusal(size=not_met)


@pytest.mark.parametrize(
    ("nodes", "size", "changes"),
    [
        ({"v1": ("gpu:v100:1", V100), "a1": ("gpu:a100:1", A100_40)}, "8G", "gres=gpu:1"),
        ({"s1": ("gpu:a100:1", A100_40), "l1": ("gpu:a100:1", A100_80)}, "60G", "exclude=s1 gres=gpu:a100:1"),
        ({"m1": ("gpu:a:2", A100_80, A100_40), "l1": ("gpu:a:1", A100_80)}, "60G", "exclude=m1 gres=gpu:a:1"),
        ({"s1": ("gpu:1", V100), "l1": ("gpu:1", A100_40), "u1": ("gpu:1",)}, "20G", "exclude=s1,u1 gres=gpu:1"),
        ({"m1": ("gpu:small:2,gpu:half:1", SLICE_10, SLICE_10, SLICE_40)}, "40G", "gres=gpu:half:1"),
        ({"m1": ("gpu:a:2,gpu:b:1", A100_80, V100, A100_80)}, "20G", "gres=gpu:a:1"),  # in the bus's order
        ({"m1": ("gpu:3g.71gb:1", 71424)}, "71G", "gres=gpu:3g.71gb:1"),
        ({"m1": ("gpu:1g.5gb:1,gpu:3g.40gb:1",)}, "20G", "gres=gpu:3g.40gb:1"),
        ({"d1": ("gpu:a100:1", A100_40, 2048)}, "20G", "gres=gpu:a100:1"),  # the screen's card is not Slurm's
    ],
)
def test_sizes_need_no_table(nodes, size, changes):
    assert Site(**nodes).changes(size=size) == changes


def test_the_table_stands_in_for_an_agent_and_yields_to_one():
    site = Site(s1=("gpu:a100:1", A100_40), l1=("gpu:a100:1",), u1=("gpu:1",), u2=("gpu:1",))
    assert site.changes(size="80G", table="a100:80G,u1:80G") == "exclude=s1,u2 gres=gpu:1"


@pytest.mark.parametrize("node", [("gpu:a100:1",), ("gpu:a100:2", A100_80)])
def test_an_unknown_size_is_said_and_never_guessed(node):
    site = Site(known=("gpu:a100:1", A100_40), silent=node)
    assert "The memory of the GPUs on silent is not known" in site.refusal(size="60G")
    assert (site.narrow(size="8G").excluded, site.narrow(size="8G").unknown) == ("silent", "silent")


def test_a_move_is_left_no_way_to_a_smaller_gpu_of_the_same_type():
    site = Site(cpu1=("",), s1=("gpu:a100:1", A100_40), l1=("gpu:a100:1", A100_80), v1=("gpu:v100:1", V100))
    apart, among = (site.narrow(options, "cpu,gpu", "60G") for options in ("", "partition=all"))
    assert (apart.options, apart.excluded, apart.gpu_models) == ({}, "s1", ("a100",))
    assert (among.excluded, among.gpu_models) == ("", ("-",)), "as a CPU job it keeps s1, so it cannot be moved"
    assert Site(cpu1=("",), s1=("gpu:1", V100), l1=("gpu:1", A100_40)).narrow("", "cpu,gpu", "20G").gpu_models == ("_",)


def test_where_nodes_are_hidden_the_answer_tells_only_of_the_jobs_own_model():
    answers = [Site(busy, **NODES).narrow(size="20G", how=narrow_hidden) for busy in (["a1"], ["h1"])]
    assert [each.model_dump(exclude_defaults=True) for each in answers] == [{"options": {"gres": "gpu:a100:1"}}] * 2
    assert SITE.narrow("exclude=a1 nodelist=h1", size="20G", how=narrow_hidden) == answers[0]
    site = Site(small1=("gpu:a100:1", A100_40), large1=("gpu:a100:1", A100_80))
    assert site.refusal(size="60G", how=narrow_hidden) == SITE.refusal(size="900G", how=narrow_hidden)


def test_no_gpu_that_slurm_could_then_pick_breaks_a_limit():
    chance, accepted = random.Random(1), 0
    for _ in range(300):
        nodes = {}
        for name in ("n1", "n2", "n3"):
            types = chance.choice([[None], *(chance.sample("abc", count) for count in (1, 1, 2))])
            nodes[name] = [(each, chance.choice([V100, A100_40, A100_80])) for each in types]
        site = Site(
            **{
                name: (",".join(f"gpu:{each}:1" if each else "gpu:1" for each, _ in gpus), *(mb for _, mb in gpus))
                for name, gpus in nodes.items()
            }
        )
        listed, least = chance.sample("abc", chance.randrange(3)), chance.choice([1, 20, 60])
        try:
            answer = site.narrow("gres=gpu:1", ",".join(f"gpu:{each}" for each in listed), f"{least}G")
        except HeteroError:
            allowed = [
                each for gpus in nodes.values() for each, mb in gpus if mb > 1024 * least and each in (listed or [each])
            ]
            assert not allowed
            continue
        (asked,), accepted = words.gres_list(answer.options.get("gres", "gpu:1")), accepted + 1
        left = [gpu for name in nodes.keys() - words.host_set(answer.excluded) for gpu in nodes[name]]
        could_get = [(each, mb) for each, mb in left if asked.model in (None, each)]
        assert could_get and all(mb > 1024 * least and each in (listed or [each]) for each, mb in could_get)
    assert accepted > 150


def site_of_models():
    """Slurm cannot tell a1 from a2, nor u1 from u2. cpu3 has had no agent."""
    site = Site(
        cpu1=("",), cpu2=("",), cpu3=("",), a1=("gpu:a100:1",), a2=("gpu:a100:1",), u1=("gpu:1",), u2=("gpu:2",)
    )
    site.hardware = {"cpu1": Hardware("haswell"), "cpu2": Hardware("rome")}
    site.hardware |= {"a1": Hardware("milan", ("small",)), "a2": Hardware("milan", ("big",))}
    site.hardware |= {"u1": Hardware("rome", ("t4",)), "u2": Hardware("milan", ("l4", "a2"))}
    return site


@pytest.mark.parametrize(
    ("options", "devices", "changes", "open_kinds", "partitions"),
    [
        ("", "cpu:rome", "exclude=a[1-2],cpu[1,3],u2", "cpu", "all cpu gpu"),
        ("", "cpu:cpu3", "exclude=a[1-2],cpu[1-2],u[1-2]", "cpu", "all cpu"),  # by its feature
        ("", "cpu:rome,gpu", "exclude=cpu[1,3]", "cpu", "cpu"),
        ("partition=all", "cpu:rome,gpu", "exclude=a[1-2],cpu[1,3],u2", "cpu", "all cpu gpu"),
        ("gres=gpu:1", "cpu:rome,gpu", "", "", ""),
        ("gres=gpu:1", "cpu:milan", "exclude=cpu[1-3],u1", "cpu", "all gpu"),
        ("gres=gpu:1", "gpu:big", "exclude=a1 gres=gpu:a100:1", "gpu:a100", "all gpu"),
        ("gres=gpu:a100:1", "gpu:big", "exclude=a1", "gpu:a100", "all gpu"),
        ("gres=gpu:1", "gpu:a100", "gres=gpu:a100:1", "", "all gpu"),
        ("gres=gpu:1", "gpu:t4", "exclude=a[1-2],u2", "gpu", "all gpu"),
    ],
)
def test_a_model_that_only_agents_know_is_kept_to_by_exclusion(options, devices, changes, open_kinds, partitions):
    answer = site_of_models().narrow(options, devices)
    assert site_of_models().changes(options, devices) == changes
    assert (" ".join(answer.open_kinds), " ".join(answer.partitions)) == (open_kinds, partitions)


@pytest.mark.parametrize(
    ("options", "devices", "said"),
    [
        ("", "cpu:genoa", "This cluster has cpu:haswell, cpu:milan, cpu:rome. List one"),
        ("", "cpu:cpu1", "no node has such a device"),  # the agent's word comes before a feature
        ("partition=cpu", "cpu:milan", "They are in the partitions all, gpu"),
        ("nodelist=cpu1", "cpu:rome", "cpu1 has no such device"),
        ("gres=gpu:1", "gpu:l4", "Slurm could pick either"),
        ("gres=gpu:a100:1", "gpu:t4", "asks for gpu:a100, which is not in the list"),
    ],
)
def test_a_list_of_such_models_that_cannot_hold_is_refused(options, devices, said):
    assert said in site_of_models().refusal(options, devices)


def test_where_nodes_are_hidden_a_cpu_model_needs_a_partition_of_its_own():
    site = site_of_models()
    assert "hides its nodes" in site.refusal("partition=gpu", "cpu:milan", how=narrow_hidden)
    answer = site.narrow("partition=gpu", "cpu:milan,cpu:rome", how=narrow_hidden)
    assert (answer.excluded, answer.open_kinds, answer.partitions) == ("", ("cpu",), ("gpu",))
