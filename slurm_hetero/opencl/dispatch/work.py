"""A kernel's instruction mix and memory accesses, counted from its source, as a function of its launch."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_hetero.opencl.dispatch.source import Function, Source, Tokens, closing, find, split

# In units of one addition.
_OPERATIONS = {
    **dict.fromkeys(["+", "-", "*", "&", "|", "^", "<<", ">>", "<", ">", "<=", ">=", "==", "!=", "++", "--"], 1),
    **dict.fromkeys(["+=", "-=", "*=", "&=", "|=", "^=", "<<=", ">>=", "&&", "||", "?", "[", "if"], 1),
    **dict.fromkeys(["min", "max", "fmin", "fmax", "fabs", "floor", "select", "rotate", "mul_hi", "popcount"], 1),
    **dict.fromkeys(["mad", "fma", "clamp", "mix"], 2),
    **dict.fromkeys(["/", "/=", "%", "%=", "sqrt", "rsqrt", "dot", "cross", "length", "distance", "barrier"], 6),
    **dict.fromkeys(["exp", "exp2", "log", "log2", "sin", "cos", "tan", "tanh", "atan", "atan2", "erf", "pow"], 20),
}
_ATOMIC, _NATIVE = 12, 4
_TYPE = re.compile(r"u?(char|short|half|int|float|long|double)(\d*)")
_BYTES = {"char": 1, "short": 2, "half": 2, "long": 8, "double": 8}
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|\d{1,19})[uUlL]*")
_SIDE = -1  # in a count, beside the positions of arguments: the global size in one dimension
_UNKNOWN_TRIPS, _HALVING_TRIPS, _USUAL_GROUP, _MOST_TRIPS = 16, 8, 64, 1e15
_MOST_POWERS = 6  # so that no product overflows
_MOST_STEPS, _DEEPEST = 3000, 16  # the rest of a larger kernel is left out, so that its first launch stays quick


class _Count(NamedTuple):
    """A product of a number and of powers of the kernel's arguments."""

    factor: float = 1.0
    powers: tuple[tuple[int, int], ...] = ()

    def times(self, other: "_Count", sign: int = 1) -> "_Count":
        powers = (*self.powers, *((position, sign * power) for position, power in other.powers))
        return _Count(min(_MOST_TRIPS, self.factor * max(other.factor, 1 / _MOST_TRIPS) ** sign), powers[:_MOST_POWERS])

    def value(self, values: Mapping[int, float]) -> float:
        product = self.factor * math.prod(values[position] ** power for position, power in self.powers)
        return min(_MOST_TRIPS, max(1.0, product))


@dataclass(slots=True)
class Work:
    operations: float = 0.0
    streamed_bytes: float = 0.0
    scattered: float = 0.0  # accesses whose address comes from memory or from a hash
    lanes: int = 1  # of its widest vector type


@dataclass(slots=True)
class _Scope:
    counts: dict[str, _Count] = field(default_factory=dict)
    pointers: dict[str, int] = field(default_factory=dict)  # into global memory, with the bytes of an element
    irregular: set[str] = field(default_factory=lambda: {"%", "^", "["})  # what makes an index so


class Mix:
    """Every branch is taken to run. A loop whose bound is not a product of known numbers gets a usual one."""

    def __init__(self, source: Source, kernel: str, integers: list[int]) -> None:
        """`integers` are the positions of the kernel's integer arguments."""
        self._source, self._steps, self._lanes = source, 0, 1
        self._by_loops: dict[tuple[_Count, ...], Work] = defaultdict(Work)
        if function := source.functions.get(kernel):
            self._call(function, {position: _Count(1, ((position, 1),)) for position in integers}, (), 0)
        used = {position for loops in self._by_loops for count in loops for position, _ in count.powers}
        self.bounds = sorted(used - {_SIDE})  # the arguments that loops depend on

    def work(self, items: int, dimensions: int, bounds: tuple[int, ...]) -> Work:
        values = {position: max(1.0, bound) for position, bound in zip(self.bounds, bounds, strict=True)}
        values[_SIDE] = max(1, items) ** (1 / max(1, dimensions))
        total = Work(float(items), lanes=self._lanes)
        for loops, once in self._by_loops.items():
            times = items * math.prod(count.value(values) for count in loops)
            total.operations += times * once.operations
            total.streamed_bytes += times * once.streamed_bytes
            total.scattered += times * once.scattered
        return total

    def _call(self, function: Function, given: Mapping[int, _Count], loops: tuple[_Count, ...], depth: int) -> None:
        scope = _Scope()
        for position, tokens in enumerate(map(self._source.expanded, function.parameters)):
            if tokens and position in given:
                scope.counts[tokens[-1]] = given[position]
            elif "*" in tokens and not {"global", "__global"}.isdisjoint(tokens):
                kind = next(filter(None, map(_TYPE.fullmatch, tokens)), None)
                scope.pointers[tokens[-1]] = _BYTES.get(kind[1], 4) * int(kind[2][:2] or 1) if kind else 4
        self._block(self._source.expanded(function.body[:_MOST_STEPS]), scope, loops, depth)

    def _block(self, tokens: Tokens, scope: _Scope, loops: tuple[_Count, ...], depth: int) -> None:
        work, at = self._by_loops[loops], 0
        while at < len(tokens) and self._steps < _MOST_STEPS and depth < _DEEPEST:
            self._steps += 1
            token, following = tokens[at], tokens[at + 1] if at + 1 < len(tokens) else ""
            work.operations += _OPERATIONS.get(token, 0)
            if token == "do" or (token in ("for", "while") and following == "("):
                at = self._loop(tokens, at, scope, loops, depth)
            elif following == "=":
                _assign(token, tokens[at + 2 : find(tokens, at + 2, ";", ",", ")")], scope)
            elif following == "[" and token in scope.pointers:
                if scope.irregular.isdisjoint(tokens[at + 2 : closing(tokens, at + 1)]):
                    work.streamed_bytes += scope.pointers[token]
                else:
                    work.scattered += 1
            elif following == "(" and token in self._source.functions and depth + 1 < _DEEPEST:
                arguments = enumerate(split(tokens[at + 2 : closing(tokens, at + 1)], ","))
                given = {position: count for position, each in arguments if (count := _count(each, scope))}
                self._call(self._source.functions[token], given, loops, depth + 1)
            elif token.startswith(("atom", "native_", "half_")) and following == "(":
                work.operations += _ATOMIC if token.startswith("atom") else _NATIVE
            elif vector := re.fullmatch(r"v(?:load|store)(\d\d?)", token) if token[0] == "v" else None:
                work.streamed_bytes += 4 * int(vector[1])
            elif token[-1].isdecimal() and (kind := _TYPE.fullmatch(token)):
                self._lanes = max(self._lanes, int(kind[2][:2]))
            at += 1

    def _loop(self, tokens: Tokens, at: int, scope: _Scope, loops: tuple[_Count, ...], depth: int) -> int:
        """Returns where it ends."""
        start = at + 1 if tokens[at] == "do" else closing(tokens, at + 1) + 1
        end = find(tokens, start, ";", "{")
        if tokens[end : end + 1] == ["{"]:
            end = closing(tokens, end)
        head = split(tokens[at + 2 : start - 1], ";")
        first, condition, step = head if len(head) == 3 else ([], head[0], [])
        trips = _trips(first, condition, step, scope)
        self._block(first, scope, loops, depth + 1)
        for name in (*first[:2], *step[:2]):  # its counter
            scope.counts.pop(name, None)
        self._block([*condition, *step, ";", *tokens[start:end]], scope, (*loops, trips), depth + 1)
        return end


def _assign(name: str, value: Tokens, scope: _Scope) -> None:
    scope.counts.pop(name, None)
    if count := _count(value, scope):
        scope.counts[name] = count
    elif not scope.irregular.isdisjoint(value):
        scope.irregular.add(name)


def _trips(first: Tokens, condition: Tokens, step: Tokens, scope: _Scope) -> _Count:
    if not {"*=", "/=", "<<=", ">>="}.isdisjoint(step):
        return _Count(_HALVING_TRIPS)
    begins, stride = first[find(first, 0, "=") + 1 :], _count(step[find(step, 0, "+=", "-=") + 1 :], scope)
    for test in split(condition, "&&"):
        # It counts either up to its bound, or down from its start.
        bound = begins if {"--", "-="}.intersection(step) else test[find(test, 0, "<", "<=", "!=") + 1 :]
        if count := _count(bound, scope):
            return count.times(stride or _Count(), -1)
    return _Count(_UNKNOWN_TRIPS)


def _count(tokens: Tokens, scope: _Scope) -> _Count | None:
    """Of `n`, `2 * n / TILE` or `(n - 1)`. What is added or taken away is ignored."""
    count, sign, at = None, 1, 0
    while at < len(tokens) and tokens[at] not in ("+", "-"):
        token, factor = tokens[at], None
        if token in ("get_global_size", "get_local_size"):
            factor, at = _Count(1, ((_SIDE, 1),)) if token == "get_global_size" else _Count(_USUAL_GROUP), at + 3
        elif integer := _INTEGER.fullmatch(token):
            factor = _Count(int(integer[1], 16 if "x" in token.lower() else 10))
        elif token in scope.counts:
            factor = scope.counts[token]
        elif token in ("*", "/"):
            sign = 1 if token == "*" else -1
        elif token not in ("(", ")") and not _TYPE.fullmatch(token):
            return None
        count, at = (count or _Count()).times(factor, sign) if factor else count, at + 1
    return count if count and count.factor > 1 / _MOST_TRIPS else None
