import os
import socket

import pytest

from slurm_hetero.agent.events import EventSocket
from slurm_hetero.model.base import HeteroError


def test_an_event_comes_with_its_senders_pid_and_a_damaged_one_is_dropped(tmp_path):
    path = tmp_path / "s"
    events = EventSocket(path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        for text in (b"\xff{", b'{"event":"start","job":7,"time":1.5,"app":"a"}'):
            sender.sendto(text, str(path))
    assert events.receive(5) is None
    event, pid = events.receive(5)
    assert (event.job, event.app, pid) == (7, "a", os.getpid())
    with pytest.raises(HeteroError, match="another agent"):
        EventSocket(path)
