from dataclasses import replace

import pytest

from slurm_hetero.model.hardware import Models
from slurm_hetero.model.node import Hardware, Node, gpus_of
from slurm_hetero.model.resources import Resources
from slurm_hetero.slurm.words import gres_list


def node(name, gres=""):
    total = Resources(4, gres=gres_list(gres))
    return Node(name, total, total, gpus=gpus_of(total.gres))


def named(*nodes):
    """Each is a node's GRES, and what its agent reports."""
    models = Models()
    models.name({str(index): node(str(index), gres) for index, (gres, _) in enumerate(nodes)})
    return list(models.take({str(index): own for index, (_, own) in enumerate(nodes) if own}).values())


def device(node, gres="", gpus=()):
    return node.device_for(Resources(1, gres=gres_list(gres)), gpus)


@pytest.mark.parametrize(
    ("reported", "devices"),
    [(["rome", "rome", None], ["cpu"] * 3), (["rome", "genoa", None], ["cpu:rome", "cpu:genoa", "cpu"])],
)
def test_processors_are_named_where_a_site_has_several_models(reported, devices):
    assert list(map(device, named(*(("", each and Hardware(each)) for each in reported)))) == devices


@pytest.mark.parametrize(
    ("nodes", "devices"),
    [
        ([("gpu:a100:2", "big big"), ("gpu:t4:1", "small")], "gpu:a100 gpu:t4"),
        ([("gpu:2", "big"), ("gpu:1", "big")], "gpu gpu"),
        ([("gpu:2", "big"), ("gpu:1", "small"), ("gpu:1", "")], "gpu:big gpu:small gpu"),
        ([("gpu:1", "big"), ("gpu:t4:1", "small")], "gpu:big gpu:t4"),
        ([("gpu:a100:1", "big"), ("gpu:a100:1", "small"), ("gpu:t4:1", "tiny")], "gpu:big gpu:small gpu:t4"),
        ([("gpu:a100:1", "big display"), ("gpu:a100:1", "big")], "gpu:a100 gpu:a100"),
        ([("gpu:a100:3", "big small"), ("gpu:a100:1", "big")], "gpu:a100 gpu:a100"),
    ],
)
def test_a_gpus_model_is_its_type_where_that_tells_nodes_apart(nodes, devices):
    nodes = named(*((gres, Hardware(None, tuple(names.split()))) for gres, names in nodes))
    assert [device(each, "gpu:1") for each in nodes] == devices.split()


def test_slices_of_several_profiles_on_one_node():
    typed, other, untyped = named(
        ("gpu:3g:2,gpu:1g:1", Hardware(None, ("a-3g", "a-1g", "a-3g"))),
        ("gpu:1g:1", Hardware(None, ("h-1g",))),
        ("gpu:2", Hardware(None, ("a-4g", "a-2g"))),
    )
    assert [device(typed, each) for each in ("gpu:3g:1", "gpu:1g:1", "gpu:1")] == ["gpu:3g", "gpu:a-1g", "gpu"]
    assert [device(typed, "gpu:1", (0,)), device(other, "gpu:1")] == ["gpu:3g", "gpu:h-1g"]
    assert [device(untyped, "gpu:1", gpus) for gpus in ((0,), (1,), (0, 1))] == ["gpu:a-4g", "gpu:a-2g", "gpu"]


def test_names_follow_the_nodes_that_slurm_has_and_outlast_an_emptied_store():
    models, old, new = Models(), node("old"), node("new")
    models.take({"old": Hardware("haswell"), "new": Hardware("rome")})
    before = models.name({"old": old, "new": new})
    models.take({})
    after = models.name({"old": old, "new": replace(new, available=False)})
    assert (after["old"] is before["old"], after["new"].available, device(after["new"])) == (True, False, "cpu:rome")
    assert device(models.name({"new": new})["new"]) == "cpu"
