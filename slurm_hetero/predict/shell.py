"""Splits a batch script into simple commands, without running any of it."""

import re
import shlex
from collections.abc import Iterator

MAX_CHARACTERS = 64 * 1024  # the rest of a longer script is not read
_MAX_WORD = 4096
_KEYWORDS = {"!", "{", "}", "do", "done", "elif", "else", "esac", "fi", "if", "then", "until", "while"}
_DECLARATIONS = {"export", "declare", "local", "readonly"}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

_TOKEN = re.compile(
    r"""
      (?P<blank>[ \t\r]+|\\\r?\n|\#[^\n]*)
    | <<-?[ \t]*(?P<heredoc>"\w+"|'\w+'|\\?\w+)
    | (?P<redirect>\d*[<>]&[\d-]+)
    | (?P<to_file>\d*(?:<<<|>>|>\||[<>])|&>>?)
    | (?P<end>[\n;&|()])
    | (?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*+"|`[^`]*`|\$\((?:[^()]|\([^()]*\))*+\)|\\[^\r\n]|[^\s;&|()<>\\])++)
    """,
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"'[^']*'|\$\((?:[^()]|\([^()]*\))*+\)|`[^`]*`|\$\{(\w+)(?::?[-=]([^}]*))?[^}]*\}|\$(\w+)")


def commands(script: str, variables: dict[str, str] | None = None) -> Iterator[list[str]]:
    """Each command's words, with the script's own variables filled in and all others left as `$`."""
    variables = dict(variables or {})
    for raw_words in _raw_commands(script[:MAX_CHARACTERS]):
        while raw_words and raw_words[0] in _KEYWORDS | _DECLARATIONS:
            raw_words.pop(0)
        while raw_words and (assignment := ASSIGNMENT.fullmatch(raw_words[0])):
            variables[assignment[1]] = " ".join(_expand(assignment[2], variables))
            raw_words.pop(0)
        if words := [word for raw in raw_words for word in _expand(raw, variables)]:
            yield words


def _raw_commands(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    heredoc_ends: list[str] = []
    position, skip_word = 0, False
    while token := _TOKEN.search(script, position):
        position = token.end()
        if token["word"] and not skip_word:
            words.append(token["word"])
        if not token["blank"]:
            skip_word = bool(token["to_file"])
        if token["heredoc"]:
            heredoc_ends.append(token["heredoc"].strip("\"'\\"))
        if token["end"]:
            defines_function = token["end"] == "(" and script.startswith(")", position)
            if not defines_function:
                yield words
            words = []
        while token["end"] == "\n" and heredoc_ends:
            end = re.compile(rf"^\t*{heredoc_ends.pop(0)}\r?$", re.MULTILINE).search(script, position)
            position = end.end() if end else len(script)
    yield words


def _expand(raw: str, variables: dict[str, str]) -> list[str]:
    def value(match: re.Match[str]) -> str:
        if match[0].startswith("'"):
            return match[0]
        known = variables.get(match[1] or match[3] or "", match[2] or "$")
        return re.sub(r"[\"'\\]", "", known)

    try:
        return shlex.split(_VARIABLE.sub(value, raw[:_MAX_WORD])[:_MAX_WORD])
    except ValueError:  # an unclosed quote
        return [raw[:_MAX_WORD]]
