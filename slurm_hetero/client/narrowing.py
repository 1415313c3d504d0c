"""Turns a device list and --hetero-gpu-mem into options of Slurm's own, so that they hold as long as the job lives.

Slurm picks the device within a node. So a job either names one model, or leaves that open and excludes each node that
has a device which it must not get. It cannot change from one to the other later.
"""

from collections.abc import Iterable, Mapping, Sequence

from slurm_hetero.client.gpu_memory import GpuSizes
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU, SHARE_NAMES, kind_of
from slurm_hetero.model.narrowing import NO_MODEL, UNTYPED, Limits, Narrowing
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm import words
from slurm_hetero.slurm.gres_options import COUNTS, accelerators_asked, with_gpu, with_model
from slurm_hetero.slurm.host_lists import fold
from slurm_hetero.slurm.inventory import Inventory

_ASK_AN_ADMIN = "An admin can start the agent there, or give the size in the plugin's gpu_memory"


def checked_options(limits: Limits) -> dict[str, str]:
    """The job's options, with any GPU that --hetero-gpu-mem implies. Raises HeteroError if they contradict it."""
    asked = accelerators_asked(limits.options)
    for option, gres in asked:
        listed = limits.models(kind_of(gres.device))
        if listed and gres.model not in (None, *listed):
            raise HeteroError(
                f"--{option} asks for {gres.device}, which is not in the list. "
                f"Add it to the list, or drop the model from --{option}"
            )
        if limits.gpu_mb and gres.name in SHARE_NAMES:
            raise HeteroError("a share of a GPU comes with no memory of its own. Ask for --gres=gpu:1")
    if not limits.gpu_mb or any(gres.name == "gpu" for _, gres in asked):
        return limits.options
    if limits.devices and "gpu" not in map(kind_of, limits.devices):
        raise HeteroError("the list of --hetero-auto has no GPU. Add gpu to it")
    return limits.options if CPU in limits.devices else limits.options | with_gpu(limits.options)


def narrow(
    limits: Limits, inventory: Inventory, reported: Mapping[str, Sequence[int]], if_unknown: str | None = None
) -> Narrowing:
    """`if_unknown` is what to tell a user who is refused while some GPU's memory is not known."""
    return _Narrower(limits, inventory, reported, if_unknown or _ASK_AN_ADMIN, hides_nodes=False).run()


def narrow_hidden(limits: Limits, inventory: Inventory, reported: Mapping[str, Sequence[int]]) -> Narrowing:
    """The answer tells only of the model that the job would get: of no node, and of nothing that runs."""
    options = {name: value for name, value in limits.options.items() if name not in ("nodelist", "exclude")}
    return _Narrower(limits.model_copy(update={"options": options}), inventory, reported, "", hides_nodes=True).run()


class _Narrower:
    def __init__(
        self,
        limits: Limits,
        inventory: Inventory,
        reported: Mapping[str, Sequence[int]],
        if_unknown: str,
        hides_nodes: bool,
    ) -> None:
        self._limits, self._inventory, self._if_unknown, self._hides_nodes = limits, inventory, if_unknown, hides_nodes
        self._sizes = GpuSizes(limits.table if limits.gpu_mb else "", reported)
        self._options = options = checked_options(limits)
        self._nodes = list(inventory.nodes.values())
        self._own_partitions = words.names(options.get("partition", ""))
        self._required = set(_hosts(options, "nodelist")) & inventory.nodes.keys()
        excluded = set(_hosts(options, "exclude"))
        features = words.feature_sets(options.get("constraint", "")) or (frozenset(),)
        # Without --partition, the site's rules may send the job to any.
        reach = self._members(self._own_partitions or inventory.partitions)
        self._usable = [
            node
            for node in self._nodes
            if node.name in reach and node.name not in excluded and any(each <= node.features for each in features)
        ]
        self._home = self._members(self._own_partitions or [inventory.default_partition or ""])
        self._barred: set[str] = set()

    def run(self) -> Narrowing:
        limits, options, wanted = self._limits, dict(self._options), list[Gres]()
        for gres in {gres[:2]: gres for _, gres in accelerators_asked(options)}.values():
            if limits.models(kind_of(gres.device)) or (limits.gpu_mb and gres.name == "gpu"):
                wanted.append(chosen := self._choose(gres._replace(count=self._on_each_node(gres))))
                options |= with_model(options, gres.name, chosen.model) if chosen.model and not gres.model else {}
                self._barred |= self._unsafe(chosen, self._nodes)
        if limits.gpu_mb and not any(gres.name == "gpu" for gres in wanted):
            self._prepare_move()
        options_changed = {name: value for name, value in options.items() if value != limits.options.get(name)}
        open_kinds = tuple(kind_of(gres.device) for gres in wanted if not gres.model)
        if self._hides_nodes:
            # The job's own request is enough, in these partitions. Only a move needs the models.
            models, partitions = ((), tuple(self._own_partitions)) if wanted else (tuple(self._large_models()), ())
            return Narrowing(options=options_changed, open_kinds=open_kinds, partitions=partitions, gpu_models=models)
        unknown = (node.name for node in self._usable if node.name in self._barred and self._is_unknown(node))
        return Narrowing(
            options=options_changed,
            excluded=_host_list(self._barred),
            open_kinds=open_kinds,
            partitions=tuple(self._partitions_with(wanted)) if wanted else (),
            gpu_models=tuple(self._large_models()),
            unknown=_host_list(unknown),
        )

    def _choose(self, asked: Gres) -> Gres:
        """The request, with the model that it is to name."""
        by = {option for option, gres in accelerators_asked(self._options) if gres[:2] == asked[:2]}
        hosts = self._choices(asked, may_name="ntasks-per-gpu" not in by)
        if not hosts:
            raise HeteroError(self._why_not(asked, min(by)))
        most = max(hosts.values(), key=len)
        lossless = [each for each, own in hosts.items() if len(own) == len(most)]
        if len(named := [each for each in hosts if each.model]) == 1 and named[0] in lossless:
            # A name holds on nodes that are added later too. But Slurm would put it into $SLURM_GPUS and the like,
            # which scripts take for a number.
            return asked if asked in lossless and not by.isdisjoint(COUNTS) else named[0]
        node_count = words.number(self._options.get("nodes", "1").partition("-")[0]) or 1
        cores = words.number(self._options.get("cpus-per-task", "1")) or 1

        def merit(choice: Gres) -> tuple[bool, bool, bool, bool, int, bool]:
            wanted, own = Resources(cores, gres=(choice,)), hosts[choice]
            fitting = [node for node in own if node.total.holds(wanted)]
            near = [node for node in fitting if node.name in self._home]
            free = sum(node.available and node.free.holds(wanted) for node in near or fitting)
            is_free = free >= node_count and not self._hides_nodes
            devices = sum(each.count for node in near or fitting for each in _serving(node, choice))
            is_open = choice.model is None
            return len(fitting) >= node_count, len(near) >= node_count, is_free, is_free and is_open, devices, is_open

        return max(hosts, key=merit)

    def _choices(self, asked: Gres, may_name: bool) -> dict[Gres, list[Node]]:
        """Each way to ask, with the nodes on which that can get only what is allowed."""
        models = {each.model for node in self._usable for each in _serving(node, asked)} if may_name else set()
        choices = {}
        for choice in dict.fromkeys([asked, *(asked._replace(model=each) for each in sorted(filter(None, models)))]):
            unsafe = self._unsafe(choice, self._usable)
            hosts = [node for node in self._usable if _serving(node, choice) and node.name not in unsafe]
            if hosts and self._required <= {node.name for node in hosts} and not (self._hides_nodes and unsafe):
                choices[choice] = hosts
        return choices

    def _prepare_move(self) -> None:
        """A move names a model. That is enough only if the job can reach no smaller GPU of that model."""
        large = [gpu for node in self._nodes for gpu in _gpus(node) if self._allows(node, gpu)]
        if not large:
            raise HeteroError(self._why_not(Gres("gpu", None, 1), "gres"))
        for gpu in set(large) if not self._hides_nodes else ():
            self._barred |= self._unsafe(gpu, self._nodes) - self._home  # as a CPU job, it keeps all of its nodes

    def _large_models(self) -> list[str]:
        if not self._limits.gpu_mb:
            return []
        left = [node for node in self._nodes if node.name not in self._barred]
        gpus = {gpu._replace(count=1) for node in left for gpu in _gpus(node)}
        return sorted(gpu.model or UNTYPED for gpu in gpus if not self._unsafe(gpu, left)) or [NO_MODEL]

    def _unsafe(self, wanted: Gres, nodes: Iterable[Node]) -> set[str]:
        return {node.name for node in nodes if not all(self._allows(node, each) for each in _serving(node, wanted))}

    def _allows(self, node: Node, own: Gres) -> bool:
        if not self._is_listed(node, own):
            return False
        least = self._limits.gpu_mb if own.name == "gpu" else None
        return not least or ((size := self._sizes.of(node, own)) is not None and size.meets(least))

    def _is_listed(self, node: Node, own: Gres) -> bool:
        listed = self._limits.models(ACCELERATOR_KINDS[own.name])
        return not listed or all(model in listed for model in _models(node, own))

    def _is_unknown(self, node: Node) -> bool:
        sizes = (self._sizes.of(node, gpu) for gpu in _gpus(node) if self._is_listed(node, gpu))
        return bool(self._limits.gpu_mb) and None in sizes

    def _on_each_node(self, gres: Gres) -> int:
        asked = accelerators_asked(self._options)
        return max((each.count for by, each in asked if each[:2] == gres[:2] and by != "gpus"), default=1)

    def _members(self, partitions: Iterable[str]) -> set[str]:
        return {name for each in partitions for name in self._inventory.partitions.get(each, ())}

    def _partitions_with(self, wanted: Sequence[Gres]) -> list[str]:
        def has(node: Node, gres: Gres) -> bool:
            return any(self._allows(node, own) for own in _serving(node, gres))

        able = {node.name for node in self._nodes if all(has(node, gres) for gres in wanted)}
        return sorted(name for name, members in self._inventory.partitions.items() if members & able)

    def _why_not(self, asked: Gres, option: str) -> str:
        if self._hides_nodes:
            return (
                "no model in the job's partitions is known to meet this on all of its nodes, and this cluster hides "
                "its nodes, so none can be excluded. Ask for less or for another partition, or ask an admin"
            )
        able = {node.name for node in self._usable for own in _serving(node, asked) if self._allows(node, own)}
        if self._required - able and able:
            return f"{_host_list(self._required - able)} has no such device. Drop it from --nodelist"
        if able:
            return f"each such device shares its node with others, and --{option} names none. Add --gres with a model"
        if partitions := self._partitions_with([asked]):
            return (
                f"no node that the job may use has such a device. They are in the partitions {', '.join(partitions)}. "
                "Check --partition, --constraint and --exclude"
            )
        listed = [(node, own) for node in self._nodes for own in _serving(node, asked) if self._is_listed(node, own)]
        if listed and self._limits.gpu_mb:
            return self._why_too_small(listed, self._limits.gpu_mb, asked, option)
        there = {own.device for node in self._nodes for own in _serving(node, asked._replace(model=None))}
        kind = ACCELERATOR_KINDS[asked.name]
        if not there:
            return f"no node has the GRES {asked.name}. Ask for a device that `sinfo --format=%G` shows"
        if there == {kind}:
            return f"Slurm knows no models of {asked.name} here. Write {kind} in the list, with no model"
        return f"no node has such a device. This cluster has {', '.join(sorted(there - {kind}))}. List one of those"

    def _why_too_small(self, gpus: Sequence[tuple[Node, Gres]], least: int, asked: Gres, option: str) -> str:
        sizes = [(node, self._sizes.of(node, gpu)) for node, gpu in gpus]
        most = max((size.most_up_to(least) for _, size in sizes if size), default=0)
        unknown = _host_list(node.name for node, size in sizes if size is None)
        parts = [
            f"no {asked.model or 'GPU'} that the job could get is known to have that much",
            most and f"Ask for at most {f'{most}M' if most % 1024 else f'{most // 1024}G'}",
            asked.model and f"Drop the model from --{option} to take any",
            unknown and f"The memory of the GPUs on {unknown} is not known. {self._if_unknown}",
        ]
        return ". ".join(map(str, filter(None, parts)))


def _serving(node: Node, wanted: Gres) -> list[Gres]:
    return [each for each in node.total.gres if each.count and each.serves(wanted)]


def _gpus(node: Node) -> list[Gres]:
    return _serving(node, Gres("gpu", None, 1))


def _models(node: Node, own: Gres) -> list[str | None]:
    """A share that has no type can be on any of the node's GPUs."""
    shared = [gpu.model for gpu in _gpus(node)] if own.name in SHARE_NAMES and not own.model else []
    return shared or [own.model]


def _hosts(options: Mapping[str, str], option: str) -> tuple[str, ...]:
    try:
        return words.hosts_from_a_user(options.get(option, ""))
    except ValueError as error:
        raise HeteroError(f"--{option} has a {error}. Correct it") from error


def _host_list(names: Iterable[str]) -> str:
    return fold(names)
