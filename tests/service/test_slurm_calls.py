"""slurmctld sends every node, under its write lock, whichever one is asked for."""

import queue
import threading
from unittest import mock

from story_kit import cpu

from slurm_hetero.scheduler.events import Unanswered
from slurm_hetero.scheduler.instructions import ReadNode
from slurm_hetero.service.slurm_calls import SlurmCalls
from slurm_hetero.slurm.commands import SlurmError


def test_nodes_that_are_asked_for_during_a_read_share_the_next():
    has_begun, may_end, answers, reads = threading.Event(), threading.Event(), queue.SimpleQueue(), []

    def nodes(*names):
        reads.append(names)
        has_begun.set()
        may_end.wait(60)
        if "first" in names:
            raise SlurmError("no answer")
        return [cpu(name) for name in names if name != "gone"]

    slurm = mock.Mock(batch_size=1, nodes=nodes)
    calls = SlurmCalls(slurm, mock.Mock(), mock.Mock(), mock.MagicMock(), answers.put, lambda: False)
    calls.ask(ReadNode("first"))
    assert has_begun.wait(60)
    for name in ("a", "b", "a", "gone"):
        calls.ask(ReadNode(name))
    may_end.set()
    first, *others = (answers.get(timeout=60) for _ in range(5))
    assert reads == [("first",), ("a", "b", "gone")]
    assert isinstance(first, Unanswered)
    assert [each.answer and each.answer.name for each in others] == ["a", "b", "a", None]
