"""How much memory each GPU has: as its node's agent has measured it, or else as its type or the site's table says."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.gpu_size import gigabytes_sold_as
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Gres
from slurm_hetero.slurm import words

_LEAST_OF_A_STATED_SIZE = 0.88  # the smallest MIG slices lose most


class Size(NamedTuple):
    megabytes: int
    sold_as: int  # megabytes too

    def meets(self, asked: int) -> bool:
        """To its user, `40G` is the card that is sold as 40 GB, which reports 39.6."""
        return asked <= self.megabytes or asked in (self.sold_as, _whole_gigabytes(self.megabytes))

    def most_up_to(self, asked: int) -> int:
        """The largest request of at most `asked` that it meets."""
        return max((each for each in (*self, _whole_gigabytes(self.megabytes)) if each <= asked), default=asked)


class GpuSizes:
    def __init__(self, table: str, reported: Mapping[str, Sequence[int]]) -> None:
        """`table` is the plugin's gpu_memory, and `reported` has each node's megabytes in Slurm's order."""
        entries = [re.fullmatch(r"([\w.-]+):(\d+[MGT])B?", each, re.IGNORECASE) for each in words.names(table)]
        if not all(entries):
            raise HeteroError(
                "the plugin's gpu_memory is not of the form a100:40G,v100:16G. Ask an admin to correct it"
            )
        self._table, self._reported = {each[1]: words.megabytes(each[2]) for each in entries if each}, reported

    def of(self, node: Node, gpu: Gres) -> Size | None:
        """The smallest of the node's GPUs of that type, since Slurm picks among them."""
        gpus, stated = [each for each in node.total.gres if each.name == "gpu"], self._stated(node, gpu)
        count = sum(each.count for each in gpus)
        measured = self._reported.get(node.name, ())[:count]  # GPUs that are not Slurm's come last
        if len(measured) < count:
            return Size(stated, stated) if stated else None
        if by_type := _by_type(gpus, measured):
            return _size(by_type[gpus.index(gpu)], stated)
        # It is not known which is which. A stated size tells, if some GPU has it.
        alike = [each for each in measured if _bears_out(each, stated)]
        return _size(min(alike if len(alike) >= gpu.count else measured), stated)

    def _stated(self, node: Node, gpu: Gres) -> int:
        if gpu.model is None:
            return min((self._table[name] for name in node.features if name in self._table), default=0)
        in_name = re.findall(r"(?<!\d)(\d+)gb", gpu.model, re.IGNORECASE)  # a slice's own size comes last
        return self._table.get(gpu.model) or (1024 * int(in_name[-1]) if in_name else 0)


def _by_type(gpus: Sequence[Gres], measured: Sequence[int]) -> list[int] | None:
    """Slurm lists types in the order of their first GPUs. With AutoDetect, those of one type need not be together."""
    if len(gpus) == 1:
        return [min(measured)]
    ends = itertools.pairwise(itertools.accumulate((each.count for each in gpus), initial=0))
    together = [measured[start:stop] for start, stop in ends]
    if all(len(set(map(_whole_gigabytes, each))) == 1 for each in together):
        return list(map(min, together))
    alike: dict[int, list[int]] = {}
    for megabytes in measured:
        alike.setdefault(_whole_gigabytes(megabytes), []).append(megabytes)
    is_clear = list(map(len, alike.values())) == [each.count for each in gpus]
    return list(map(min, alike.values())) if is_clear else None


def _size(measured: int, stated: int) -> Size:
    return Size(measured, stated if _bears_out(measured, stated) else 1024 * gigabytes_sold_as(measured))


def _bears_out(measured: int, stated: int) -> bool:
    return _LEAST_OF_A_STATED_SIZE * stated <= measured <= stated


def _whole_gigabytes(megabytes: int) -> int:
    return 1024 * math.ceil(megabytes / 1024)
