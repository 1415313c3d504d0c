"""The simple commands of a batch script, as tree-sitter parses it. None of it is run."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

_MOST_READ = 4 << 20  # the most that Slurm takes by default
_MOST_CHARACTERS, _MOST_WORDS = 4096, 200  # of one value, and of one command
_MOST_DEPTH, _MOST_NODES = 60, 20_000
_MOST_PARSED = 16 * 1024  # of its code. Text that is no shell is slow to parse.
_MOST_PIPES, _MOST_UNCLOSED, _READ_BYTES, _MOST_READS = 300, 8, 256, 2000
_LOOK_UP = re.compile(r"(?:\$\(|`)\s*(?:which|command -v|type -[pP]|realpath|readlink -f)\s+([^\s)`]+)\s*[)`]")
_LINE = re.compile(r"(?:\s|#.*+)*+(.+)")
_HERE = re.compile(r"(?<!<)<<-? ?['\"\\]?([^\s'\"<>|&;()\d][^\s'\"<>|&;()]*+)(?! ?\))")
_SHELL = re.compile(r"(?<![\w.])(?:ba|da|k|z|t?c)?sh\b")
_NOT_RUN = {"comment", "heredoc_body", "test_command", "command_substitution", "file_redirect"}
_BLANK = "\0"  # where an unquoted value falls into words


class Command(NamedTuple):
    """A variable that the script does not set stays in its words, as `${NAME}`."""

    words: list[str]
    stdin: str | None  # the file
    here: str | None  # the text of its here-document
    is_piped_to: bool
    variables: Mapping[str, list[str]]  # as they stand when it runs


def commands(script: str, variables: Mapping[str, list[str]] | None = None) -> Iterator[Command]:
    """In order, with each function's commands where it is called."""
    text = _code(script[:_MOST_READ].replace("\0", " ")).encode(errors="replace")[:_MOST_PARSED]
    return _Walk(text, dict(variables or {})).commands(_parsed(text), 0)


def _code(script: str) -> str:
    """Without comments, blank lines, and the text of a here-document that no shell is given."""
    kept: list[str] = []
    place = size = unclosed = 0
    while size < _MOST_PARSED and unclosed < _MOST_UNCLOSED and (found := _LINE.match(script, place)):
        line, place = " ".join(found[1].split()), found.end()
        kept.append(line)
        size += len(line) + 1
        if (here := _HERE.search(line[:_MOST_CHARACTERS])) and not _SHELL.search(line):
            end = re.compile(rf"^[ \t]*{re.escape(here[1])}[ \t\r]*$", re.MULTILINE).search(script, place)
            place, unclosed = (end.start(), unclosed) if end else (place, unclosed + 1)
    return "\n".join(kept) + "\n"


def _parsed(text: bytes) -> Node:
    """The parser is quadratic in a pipeline's length, and in unclosed here-documents, so both end the script early."""
    text = b"|".join(text.split(b"|", _MOST_PIPES)[:_MOST_PIPES])
    reads = itertools.count()

    def read(offset: int, _: object) -> bytes:
        return text[offset : offset + _READ_BYTES] if next(reads) < _MOST_READS else b""

    return tree_sitter.Parser(_bash()).parse(read).root_node


@functools.cache
def _bash() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


class _Walk:
    def __init__(self, source: bytes, variables: dict[str, list[str]]) -> None:
        self._source, self._variables, self._nodes_left = source, variables, _MOST_NODES
        self._functions: dict[str, Node] = {}

    def commands(self, node: Node, depth: int, is_piped_to: bool = False) -> Iterator[Command]:
        self._nodes_left -= 1
        if depth > _MOST_DEPTH or self._nodes_left < 0 or node.type in _NOT_RUN:
            return
        if node.type == "command":
            yield from self._command(node, depth, is_piped_to)
        elif node.type == "variable_assignment":
            self._assign(node)
        elif node.type == "function_definition":
            self._functions[self._text(node.child_by_field_name("name"))] = node.children[-1]
        else:
            if node.type == "for_statement" and (values := node.children_by_field_name("value")):
                self._variables[self._text(node.child_by_field_name("variable"))] = self._words(values[0])[:1]
            for index, child in enumerate(node.named_children):
                yield from self.commands(child, depth + 1, is_piped_to or (node.type == "pipeline" and index > 0))

    def _command(self, node: Node, depth: int, is_piped_to: bool) -> Iterator[Command]:
        name = node.child_by_field_name("name")
        parts, stdin = [*(name.named_children if name else ()), *node.children_by_field_name("argument")], None
        here: str | None = None
        outer = node.parent if node.parent and node.parent.type == "redirected_statement" else node
        for redirect in outer.children_by_field_name("redirect"):
            files = redirect.children_by_field_name("destination")
            parts += files[1:]  # the parser takes the arguments after a redirection for files
            here = next((self._text(each) for each in redirect.children if each.type == "heredoc_body"), here)
            stdin = " ".join(self._words(files[0])) if files and redirect.children[0].type == "<" else stdin
        words = [word for part in parts[:_MOST_WORDS] for word in self._words(part)][:_MOST_WORDS]
        if words and (body := self._functions.get(words[0])):
            self._variables |= {"@": words[1:], "*": words[1:]} | {str(n): words[n : n + 1] for n in range(1, 10)}
            yield from self.commands(body, depth + _MOST_DEPTH // 6, is_piped_to)
        elif words[:1] in (["set"], ["setenv"]) and len(words) > 2 and words[1].isidentifier():  # in csh
            self._variables[words[1]] = words[2 + (words[2] == "=") :]
        elif words:
            yield Command(words, stdin, here, is_piped_to, self._variables)

    def _assign(self, node: Node) -> None:
        name, value = self._text(node.child_by_field_name("name")), node.child_by_field_name("value")
        before = self._variables.get(name, []) if any(each.type == "+=" for each in node.children) else []
        if value and value.type == "array":
            words = [word for each in value.named_children if each.type != "comment" for word in self._words(each)]
            self._variables[name] = [*before, *words][:_MOST_WORDS]
        else:
            text = self._expanded(value, quoted=True).replace(_BLANK, " ") if value else ""
            self._variables[name] = [("".join(before[:1]) + text)[:_MOST_CHARACTERS]]

    def _words(self, node: Node) -> list[str]:
        return list(filter(None, self._expanded(node, quoted=False).split(_BLANK)))[:_MOST_WORDS]

    def _expanded(self, node: Node, quoted: bool) -> str:
        text = self._text(node)
        match node.type:
            case "concatenation" | "string":
                inside, parts = quoted or node.type == "string", node.named_children[:_MOST_WORDS]
                # The blanks and line ends between the parts of a string belong to no part.
                gaps = (
                    self._source[before.end_byte : after.start_byte].decode(errors="replace").replace("\\\n", " ")
                    for before, after in zip([*parts[:1], *parts], parts, strict=False)
                )
                return "".join(gap + self._expanded(each, inside) for gap, each in zip(gaps, parts, strict=True))[
                    :_MOST_CHARACTERS
                ]
            case "raw_string":
                return text[1:-1]
            case "simple_expansion" | "expansion":
                value = self._value(text.strip().removeprefix("$"))
                return text[: len(text) - len(text.lstrip())] * quoted + (
                    value if quoted else _BLANK.join(value.split())
                )
            case "command_substitution":
                found = _LOOK_UP.fullmatch(text.strip())
                return found[1].strip("\"'") if found else "${}"
            case "word" | "string_content" | "number":
                return re.sub(r"\\(.)", lambda each: each[1].strip("\n"), text, flags=re.DOTALL)
        return "${}"

    def _value(self, inside: str) -> str:
        found = re.match(r"\{?(\w+|[@*])(?:\[([@*]|\d{1,4})\])?(?::?[-=]([^}$]*)\}|(.?))", inside)
        if found is None:
            return "${}"
        name, index, default, rest = found.groups()
        if (values := self._variables.get(name)) is None or rest not in (None, "", "}"):
            return default.strip("\"'") if default else f"${{{name}}}"
        chosen = values if (index or name) in "@*" else values[int(index or 0) :][:1]
        return _BLANK.join(chosen)[:_MOST_CHARACTERS]

    def _text(self, node: Node | None) -> str:
        start, end = node.byte_range if node else (0, 0)
        return self._source[start : min(end, start + _MOST_CHARACTERS)].decode(errors="replace")
