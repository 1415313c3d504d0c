"""Collects the instructions of one event, and takes up each rule where it stopped when its answer comes."""

import contextlib
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from slurm_hetero.model.base import HeteroError
from slurm_hetero.scheduler.instructions import Instruction, Question, ReportFault, Steps


class NoAnswer(HeteroError):
    """Raised in a rule whose question failed or timed out."""


class _Rule(NamedTuple):
    steps: Steps[None]
    part: str
    line: Hashable | None


class Outbox:
    def __init__(self) -> None:
        self.now = 0.0  # of the event in hand
        self._instructions: list[Instruction] = []
        self._waiting: dict[Question[Any], tuple[float, list[_Rule]]] = {}  # until when, and who
        self._lines: dict[Hashable, deque[_Rule]] = {}

    def put(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def take(self) -> list[Instruction]:
        taken, self._instructions = self._instructions, []
        return taken

    @contextlib.contextmanager
    def guard(self, part: str) -> Iterator[None]:
        """A fault in here is reported, and costs nothing else."""
        try:
            yield
        except Exception as error:
            self.put(ReportFault(part, error))

    def run(self, steps: Steps[None], part: str, line: Hashable | None = None) -> None:
        """Rules that are given the same `line` run one after another. `part` names a fault in them."""
        rule = _Rule(steps, part, line)
        if line in self._lines:
            self._lines[line].append(rule)
            return
        if line is not None:
            self._lines[line] = deque()
        self._advance(rule, None)

    @property
    def open_questions(self) -> Iterable[Question[Any]]:
        return self._waiting

    def is_open(self, question: Question[Any]) -> bool:
        return question in self._waiting

    def answer(self, question: Question[Any], answer: object) -> None:
        """An answer that is repeated, or comes after its timeout, finds nobody waiting."""
        for rule in self._waiting.pop(question, (0.0, []))[1]:
            self._advance(rule, answer)

    def fail(self, question: Question[Any], why: str) -> None:
        self.answer(question, NoAnswer(why))

    def expire(self, everything: bool = False) -> None:
        for question in [each for each, (until, _) in self._waiting.items() if everything or until <= self.now]:
            self.fail(question, f"{type(question).__name__} got no answer in {question.timeout:.0f} s")

    def _advance(self, rule: _Rule, answer: object) -> None:
        while True:
            try:
                question = rule.steps.throw(answer) if isinstance(answer, NoAnswer) else rule.steps.send(answer)
            except StopIteration:
                pass
            except Exception as error:
                self.put(ReportFault(rule.part, error))
            else:
                return self._wait_for(question, rule)
            if not self._lines.get(rule.line):
                self._lines.pop(rule.line, None)
                return None
            rule, answer = self._lines[rule.line].popleft(), None

    def _wait_for(self, question: Question[Any], rule: _Rule) -> None:
        """Several rules can wait for one question, which is put only once."""
        if question not in self._waiting:
            self._waiting[question] = self.now + question.timeout, []
            self.put(question)
        self._waiting[question][1].append(rule)
