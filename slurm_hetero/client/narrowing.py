"""Turns a device list and --hetero-gpu-mem into options of Slurm's own, so that they hold as long as the job lives.

Slurm picks the device within a node. So a job either names one model, or leaves that open and excludes each node that
has a device which it must not get. It cannot change from one to the other later. A model that only the agents know,
as a CPU's, is kept to by exclusion alone.
"""

from collections.abc import Iterable, Mapping, Sequence

from slurm_hetero.client.gpu_memory import GpuSizes
from slurm_hetero.client.reported import Reported
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU, SHARE_NAMES, kind_of
from slurm_hetero.model.hardware import is_listed_on, names_on, with_hardware
from slurm_hetero.model.narrowing import NO_MODEL, UNTYPED, Limits, Narrowing
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm import words
from slurm_hetero.slurm.gres_options import COUNTS, accelerators_asked, with_gpu, with_model
from slurm_hetero.slurm.host_lists import fold
from slurm_hetero.slurm.inventory import Inventory

_ASK_AN_ADMIN = "An admin can start the agent there, or give the size in the plugin's gpu_memory"
_HIDDEN = (
    "no model in the job's partitions is known to meet this on all of its nodes, and this cluster hides "
    "its nodes, so none can be excluded. Ask for less or for another partition, or ask an admin"
)


def checked_options(limits: Limits) -> dict[str, str]:
    """The job's options, with any GPU that --hetero-gpu-mem implies. Raises HeteroError if they contradict it."""
    asked = accelerators_asked(limits.options)
    if limits.gpu_mb and any(gres.name in SHARE_NAMES for _, gres in asked):
        raise HeteroError("a share of a GPU comes with no memory of its own. Ask for --gres=gpu:1")
    if not limits.gpu_mb or any(gres.name == "gpu" for _, gres in asked):
        return limits.options
    if limits.devices and "gpu" not in map(kind_of, limits.devices):
        raise HeteroError("the list of --hetero-auto has no GPU. Add gpu to it")
    return limits.options if CPU in map(kind_of, limits.devices) else limits.options | with_gpu(limits.options)


def cpu_models(limits: Limits) -> list[str]:
    """Those that the job is kept to. One that asks for an accelerator of its list runs on that, whatever its host."""
    asked = {kind_of(gres.device) for _, gres in accelerators_asked(limits.options)}
    return limits.models(CPU) if asked.isdisjoint(map(kind_of, limits.devices)) else []


def why_not_listed(asked: Gres, option: str) -> str:
    return (
        f"--{option} asks for {asked.device}, which is not in the list. "
        f"Add it to the list, or drop the model from --{option}"
    )


def narrow(limits: Limits, inventory: Inventory, reported: Reported, trouble: str | None = None) -> Narrowing:
    """`trouble` is what to tell a user who is refused, if `reported` may be out of date."""
    return _Narrower(limits, inventory, reported, trouble, hides_nodes=False).run()


def narrow_hidden(limits: Limits, inventory: Inventory, reported: Reported) -> Narrowing:
    """The answer tells only of the model that the job would get: of no node, and of nothing that runs."""
    options = {name: value for name, value in limits.options.items() if name not in ("nodelist", "exclude")}
    return _Narrower(limits.model_copy(update={"options": options}), inventory, reported, None, hides_nodes=True).run()


class _Narrower:
    def __init__(
        self, limits: Limits, inventory: Inventory, reported: Reported, trouble: str | None, hides_nodes: bool
    ) -> None:
        self._limits, self._inventory, self._trouble, self._hides_nodes = limits, inventory, trouble, hides_nodes
        self._sizes = GpuSizes(limits.table if limits.gpu_mb else "", reported.megabytes)
        self._options = options = checked_options(limits)
        self._nodes = [with_hardware(node, reported.hardware.get(name)) for name, node in inventory.nodes.items()]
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
        partitions = self._partitions_with(wanted) if wanted else []
        if cpu_models(limits):
            partitions = self._keep_to_cpus()
        options_changed = {name: value for name, value in options.items() if value != limits.options.get(name)}
        open_kinds = (*(gres.device for gres in wanted if not self._is_named(gres)), *[CPU] * bool(cpu_models(limits)))
        if self._hides_nodes:
            # The job's own request is enough, in these partitions. Only a move needs the models.
            own = tuple(self._own_partitions) if partitions else ()
            models = () if wanted else tuple(self._large_models())
            return Narrowing(options=options_changed, open_kinds=open_kinds, partitions=own, gpu_models=models)
        unknown = (node.name for node in self._usable if node.name in self._barred and self._is_unknown(node))
        return Narrowing(
            options=options_changed,
            excluded=_host_list(self._barred),
            open_kinds=open_kinds,
            partitions=tuple(partitions),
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

    def _is_named(self, chosen: Gres) -> bool:
        """Whether hetero.lua can see by itself that it keeps to the list."""
        listed = self._limits.models(kind_of(chosen.device))
        return chosen.model is not None and (not listed or chosen.model in listed)

    def _keep_to_cpus(self) -> list[str]:
        """Returns the partitions in which that holds. The nodes that it may be moved to must stay within its reach."""
        devices = self._limits.devices
        able = {node.name for node in self._nodes if is_listed_on(node, None, devices)}
        usable = {node.name for node in self._usable}
        if not able & usable or self._required - able or (self._hides_nodes and usable - able):
            raise HeteroError(self._why_no_cpu(able, usable))
        added = set() if accelerators_asked(self._options) else set(map(kind_of, devices))
        targets = {
            node.name
            for node in self._nodes
            for own in node.total.gres
            if own.is_accelerator and kind_of(own.device) in added and self._allows(node, own)
        }
        spared = targets - able - self._home
        self._barred |= self._inventory.nodes.keys() - able - spared
        return sorted(name for name, own in self._inventory.partitions.items() if own & able and not own & spared)

    def _why_no_cpu(self, able: set[str], usable: set[str]) -> str:
        if self._hides_nodes:
            return _HIDDEN
        if able & usable:
            return f"{_host_list(self._required - able)} has no such device. Drop it from --nodelist"
        if partitions := sorted(name for name, own in self._inventory.partitions.items() if own & able):
            return _out_of_reach(partitions)
        return self._unknown_model({f"{CPU}:{node.hardware.cpu}" for node in self._nodes if node.hardware.cpu}, CPU)

    def _unknown_model(self, there: set[str], kind: str) -> str:
        if self._trouble:
            return (
                f"no node is known to have such a device. {self._trouble}. Or write {kind} in the list with no model, "
                "and choose the nodes by --partition or by a feature that `sinfo --format=%f` shows"
            )
        if not there:
            return f"no models of {kind} are known here. Write {kind} in the list, with no model"
        return f"no node has such a device. This cluster has {', '.join(sorted(there))}. List one of those"

    def _prepare_move(self) -> None:
        """A move names a GRES type. That is enough only if the job can reach no unfit GPU of that type."""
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
        return not listed or is_listed_on(node, own, self._limits.devices)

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
        listed = [(node, own) for node in self._nodes for own in _serving(node, asked) if self._is_listed(node, own)]
        if asked.model and not listed and not self._is_named(asked) and not self._trouble:
            return why_not_listed(asked, option)
        if self._hides_nodes:
            return _HIDDEN
        able = {node.name for node in self._usable for own in _serving(node, asked) if self._allows(node, own)}
        if self._required - able and able:
            return f"{_host_list(self._required - able)} has no such device. Drop it from --nodelist"
        if able:
            return f"each such device shares its node with others, and --{option} names none. Add --gres with a model"
        if partitions := self._partitions_with([asked]):
            return _out_of_reach(partitions)
        if listed and self._limits.gpu_mb:
            return self._why_too_small(listed, self._limits.gpu_mb, asked, option)
        any_model, kind = asked._replace(model=None), ACCELERATOR_KINDS[asked.name]
        nodes = [node for node in self._nodes if _serving(node, any_model)]
        there = {name for node in nodes for names in names_on(node, any_model) for name in names}
        if not there:
            return f"no node has the GRES {asked.name}. Ask for a device that `sinfo --format=%G` shows"
        if not there.isdisjoint(set(self._limits.devices) - {kind}) and not asked.model:
            return (
                "each such device shares its node and its GRES type with others, so Slurm could pick either. List both"
            )
        return self._unknown_model(there - {kind}, kind)

    def _why_too_small(self, gpus: Sequence[tuple[Node, Gres]], least: int, asked: Gres, option: str) -> str:
        sizes = [(node, self._sizes.of(node, gpu)) for node, gpu in gpus]
        most = max((size.most_up_to(least) for _, size in sizes if size), default=0)
        unknown = _host_list(node.name for node, size in sizes if size is None)
        parts = [
            f"no {asked.model or 'GPU'} that the job could get is known to have that much",
            most and f"Ask for at most {f'{most}M' if most % 1024 else f'{most // 1024}G'}",
            asked.model and f"Drop the model from --{option} to take any",
            unknown and f"The memory of the GPUs on {unknown} is not known. {self._trouble or _ASK_AN_ADMIN}",
        ]
        return ". ".join(map(str, filter(None, parts)))


def _serving(node: Node, wanted: Gres) -> list[Gres]:
    return [each for each in node.total.gres if each.count and each.serves(wanted)]


def _gpus(node: Node) -> list[Gres]:
    return _serving(node, Gres("gpu", None, 1))


def _out_of_reach(partitions: Iterable[str]) -> str:
    return (
        f"no node that the job may use has such a device. They are in the partitions {', '.join(partitions)}. "
        "Check --partition, --constraint and --exclude"
    )


def _hosts(options: Mapping[str, str], option: str) -> tuple[str, ...]:
    try:
        return words.hosts_from_a_user(options.get(option, ""))
    except ValueError as error:
        raise HeteroError(f"--{option} has a {error}. Correct it") from error


def _host_list(names: Iterable[str]) -> str:
    return fold(names)
