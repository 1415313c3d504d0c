"""The kind of each node, from `scontrol show node`, or else from its name."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import ACCELERATOR_KINDS, is_cpu
from slurm_hetero.slurm import words
from slurm_hetero.slurm.nodes import fields_by_node

_PLACE = re.compile(r"(?i)(rack|row|chassis|island|switch|leaf|sw\d|r\d+$)")  # says where a node is, not what


class NodeKind(NamedTuple):
    label: str
    models: tuple[str, ...] = ()  # of its accelerators, such as gpu:a100


def described_kinds(text: str, origin: str) -> dict[str, NodeKind]:
    kinds, text = {}, "\n".join(text.splitlines())
    for fields in fields_by_node(re.sub(r"(?m)^\s*NodeName=", "NodeName=", re.sub(r"\n(?!NodeName=)", "\n ", text))):
        name = fields["NodeName"]
        if not {"Sockets", "CoresPerSocket", "Gres"} <= fields.keys():
            raise HeteroError(f"{origin}: the record of {name} is cut short. Save all of: scontrol show node")
        features = words.names(fields.get("AvailableFeatures", ""))
        features = sorted(each for each in features if each != name and not _PLACE.match(each))
        typed = (each for each in words.gres_list(fields["Gres"].lower()) if each.is_accelerator and each.model)
        models = tuple(sorted({f"{ACCELERATOR_KINDS[each.name]}:{each.model}" for each in typed}))
        cores = f"{fields['Sockets']}×{fields['CoresPerSocket']} cores"
        kinds[name] = NodeKind(", ".join([cores, *features, *models]), models)
    if not kinds:
        raise HeteroError(f"{origin}: no line starts with NodeName=. Save the output of: scontrol show node")
    return kinds


def kind_of_node(name: str, described: Mapping[str, NodeKind]) -> NodeKind:
    return described.get(name) or NodeKind(re.sub(r"\d+", "*", name))


def kind_for_job(node: NodeKind, device: str) -> str:
    """For a job with an accelerator, the model matters more than the host."""
    if is_cpu(device):
        return node.label
    models = [device] if ":" in device else [each for each in node.models if each.startswith(device)]
    return models[0] if len(models) == 1 else f"{device} of {node.label}"
