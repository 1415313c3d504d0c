"""Puts ranks that talk most under one socket, and then under one cache.

The ranks are halved wherever the topology branches, from the top down, so a byte between sockets outweighs any
number between caches. Each cut is refined by Kernighan and Lin's swaps, from several starts.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from slurm_hetero.diagnose.deep.topology import Cpu

Integers = NDArray[np.int64]
_Side = NDArray[np.bool_]
_STARTS = 12


def slots_for(ranks: int, cpus: Sequence[Cpu]) -> list[Cpu]:
    """One for each core, unless the ranks fit on the node only with all its hardware threads."""
    cores = [next(threads) for _, threads in groupby(cpus, lambda cpu: cpu.under("Core") or cpu.path)]
    return list(cpus) if len(cores) < ranks <= len(cpus) else cores


def on_one_node(traffic: Integers, slots: int) -> Integers:
    """One map serves every node of a job, so with ranks dealt out in blocks, the nodes' matrices add up."""
    size = min(slots, len(traffic))
    total = np.zeros((size, size), np.int64)
    for first in range(0, len(traffic), size):
        block = traffic[first : first + size, first : first + size]
        total[: len(block), : len(block)] += block
    return total


def crossing(traffic: Integers, placed: Sequence[Cpu], kind: str) -> int:
    """The bytes that pass between objects of this hwloc type."""
    groups: dict[object, int] = {}
    labels = np.array([groups.setdefault(cpu.under(kind), len(groups)) for cpu in placed])
    return int(traffic[labels[:, None] != labels].sum())


def bind(traffic: Integers, slots: Sequence[Cpu]) -> list[Cpu]:
    """Each rank's slot. A spare slot is taken by a rank that says nothing."""
    weights = np.pad(traffic + traffic.T, (0, len(slots) - len(traffic)))
    np.fill_diagonal(weights, 0)
    placed: dict[int, Cpu] = {}

    def divide(ranks: Integers, among: Sequence[Cpu], depth: int) -> None:
        branches = [len(list(each)) for _, each in groupby(among, lambda cpu: cpu.path[: depth + 1])]
        if len(among) == 1:
            placed[int(ranks[0])] = among[0]
        elif len(branches) == 1:
            divide(ranks, among, depth + 1)
        else:
            size = sum(branches[: len(branches) // 2])
            first = _halve(weights[np.ix_(ranks, ranks)], size)
            divide(ranks[first], among[:size], depth)
            divide(ranks[~first], among[size:], depth)

    divide(np.arange(len(slots)), slots, 0)
    return [placed[rank] for rank in range(len(traffic))]


def _halve(weights: Integers, size: int) -> _Side:
    """Which `size` ranks go first. Between equal cuts, they keep their order."""

    def cut(side: _Side) -> int:
        return int(weights[np.ix_(side, ~side)].sum())

    in_order = np.arange(len(weights)) < size
    if not cut(in_order):
        return in_order
    seeds = np.random.default_rng(0).permutation(np.flatnonzero(weights.any(axis=1)))[:_STARTS].tolist()
    starts = [in_order, *(_grown(weights, seed, size) for seed in seeds)]
    starts += [~_grown(weights, seed, len(weights) - size) for seed in seeds] if 2 * size != len(weights) else []
    return min((_refined(weights, start) for start in starts), key=cut)


def _grown(weights: Integers, seed: int, size: int) -> _Side:
    """From one rank, by adding the one that talks most to those taken."""
    side, pull = np.zeros(len(weights), bool), np.zeros(len(weights), np.int64)
    for _ in range(size):
        side[seed] = True
        pull += weights[seed]
        seed = int(np.where(side, -1, pull).argmax())
    return side


def _refined(weights: Integers, side: _Side) -> _Side:
    """Swaps the best pair until all have moved, even at a loss, and keeps the best point on the way. Then again."""
    while True:
        signs, free = np.where(side, 1, -1), np.ones(len(side), bool)
        pull, gained, best = weights @ signs, 0, 0
        for _ in range(min(side.sum(), (~side).sum())):
            ones, others = np.flatnonzero(free & (signs > 0)), np.flatnonzero(free & (signs < 0))
            gains = pull[others] - pull[ones, None] - 2 * weights[np.ix_(ones, others)]
            row, column = divmod(int(gains.argmax()), len(others))
            pair = [ones[row], others[column]]
            signs[pair], free[pair] = (-1, 1), False
            pull += 2 * (weights[pair[1]] - weights[pair[0]])
            if (gained := gained + int(gains[row, column])) > best:
                best, side = gained, signs > 0
        if not best:
            return side
