"""What agents call their nodes' processors and GPUs, and which of those names become devices.

A model is Slurm's GRES type where that tells nodes apart, and otherwise the agent's name. So a site with one model of
CPU has the plain device `cpu`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace

from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU
from slurm_hetero.model.node import Gpu, Hardware, Node, gpu_types
from slurm_hetero.model.resources import Gres, Resources

_UNKNOWN = Hardware()


def devices_on(node: Node) -> list[str]:
    def device(gres: Gres | None, *gpus: int) -> str:
        return node.device_for(Resources(1, gres=(gres,) if gres else ()), gpus)

    gpus = [device(Gres("gpu", each, 1), index) for index, each in enumerate(gpu_types(node.total.gres))]
    others = [each.device for each in node.total.gres if each.is_accelerator and not (gpus and _is_gpu(each))]
    return list(dict.fromkeys([device(None), *gpus, *others]))


def names_on(node: Node, wanted: Gres | None) -> list[tuple[str, ...]]:
    """For each model that a request could get there, all that a user or an admin may call it, the most exact first.

    So a list with a GRES type still holds when a second size makes two devices of that type.
    """
    if wanted is None:
        own = node.cpu_model or node.hardware.cpu
        return [_names(CPU, *([own] if own else sorted(node.features)))]
    kind, types = ACCELERATOR_KINDS[wanted.name], gpu_types(node.total.gres)
    if not (types and _is_gpu(wanted)):
        types = [each.model for each in node.total.gres if each.count and each.serves(wanted)]
        return [_names(kind, each) for each in types or [wanted.model]]
    gpus = zip(node.hardware.gpus or [node.gpu_model] * len(types), types, strict=True)
    found = (_names(kind, name, each) for name, each in gpus if wanted.model in (None, each))
    return list(dict.fromkeys(found)) or [_names(kind, wanted.model)]


def is_listed_on(node: Node, wanted: Gres | None, listed: Collection[str]) -> bool:
    """Whichever Slurm picks there."""
    return all(any(name in listed for name in names) for names in names_on(node, wanted))


def _names(kind: str, *models: str | None) -> tuple[str, ...]:
    return *(f"{kind}:{model}" for model in models if model), kind


def _is_gpu(gres: Gres) -> bool:
    return ACCELERATOR_KINDS[gres.name] == "gpu"


def with_hardware(node: Node, reported: Hardware | None) -> Node:
    """With a name for each of Slurm's GPUs, or else for none."""
    if reported is None:
        return node
    return replace(node, hardware=reported._replace(gpus=_names_in_order(gpu_types(node.total.gres), reported.gpus)))


def _names_in_order(types: Sequence[str | None], names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) == 1 and len(set(types)) == 1:  # as `gpu_model` gives it
        return names * len(types)
    if len(names) < len(types):
        return ()
    names = names[: len(types)]  # GPUs that are not Slurm's come last
    # Slurm lists types in the order of their first GPUs. With AutoDetect, those of one type need not be together.
    by_name = Counter(names)
    return tuple(by_name.elements()) if list(by_name.values()) == list(Counter(types).values()) else names


class Models:
    """Names the devices of a site's nodes. A node that has not changed stays the same object."""

    def __init__(self) -> None:
        self._reported: dict[str, Hardware] = {}
        self._polled: Mapping[str, Node] = {}
        self._named: Mapping[str, Node] = {}
        self._names_cpus, self._unclear_types = False, frozenset[str | None]()

    def take(self, reported: Mapping[str, Hardware]) -> Mapping[str, Node]:
        """A node that is missing keeps its names, so that they outlast a store that was emptied."""
        if news := {name: own for name, own in reported.items() if self._reported.get(name) != own}:
            self._reported |= news
            self._rename(news.keys() & self._polled.keys(), hardware_changed=True)
        return self._named

    def name(self, nodes: Mapping[str, Node]) -> Mapping[str, Node]:
        before, self._polled = self._polled, nodes
        changed = {name for name, node in nodes.items() if before.get(name) is not node}
        is_same = before.keys() == nodes.keys() and all(nodes[name].total == before[name].total for name in changed)
        self._rename(changed, hardware_changed=not is_same)
        return self._named

    def _rename(self, changed: Container[str], hardware_changed: bool) -> None:
        if not self._reported:
            self._named = self._polled
            return
        if hardware_changed and (rule := self._rule()) != (self._names_cpus, self._unclear_types):
            (self._names_cpus, self._unclear_types), changed = rule, self._polled
        self._named = {
            name: self._name(with_hardware(node, self._reported.get(name))) if name in changed else self._named[name]
            for name, node in self._polled.items()
        }

    def _rule(self) -> tuple[bool, frozenset[str | None]]:
        """Whether CPUs are named, and the GRES types that do not tell GPUs apart."""
        kinds = {(node.total.gres, self._reported.get(name, _UNKNOWN)) for name, node in self._polled.items()}
        names_of = defaultdict[str | None, set[str]](set)
        for gres, own in kinds:
            names = _names_in_order(types := gpu_types(gres), own.gpus)
            for index, gres_type in enumerate(types):
                names_of[gres_type].update(names[index : index + 1])
        # Beside typed GPUs, a plain `gpu` would stand for those too.
        unclear = (each for each, names in names_of.items() if len(names) > 1 or (each is None and len(names_of) > 1))
        return len({own.cpu for _, own in kinds} - {None}) > 1, frozenset(unclear)

    def _name(self, node: Node) -> Node:
        if self._names_cpus and node.hardware.cpu:
            node = replace(node, cpu_model=node.hardware.cpu)
        types = gpu_types(node.total.gres)
        if not node.hardware.gpus or self._unclear_types.isdisjoint(types):
            return node
        pairs = zip(types, node.hardware.gpus, strict=True)
        names = [name if gres_type in self._unclear_types else None for gres_type, name in pairs]
        if len(set(names)) == 1:
            return replace(node, gpu_model=names[0])
        gpus = zip(node.gpus or map(Gpu, types), names, strict=True)
        return replace(node, gpus=tuple(gpu._replace(name=name) for gpu, name in gpus))
