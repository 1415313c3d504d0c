import os
import socket
import subprocess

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
    event, pid, *_ = events.receive(5)
    assert (event.job, event.app, pid) == (7, "a", os.getpid())
    with pytest.raises(HeteroError, match="another agent"):
        EventSocket(path)


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as a second user takes root")
def test_another_users_message_is_dropped_even_if_it_reaches_the_socket(tmp_path):
    events = EventSocket(path := tmp_path / "s")
    assert path.stat().st_mode & 0o77 == 0
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(str(path))
        for user in (65534, 0):
            subprocess.run(["printf", '{"event":"start","job":7,"time":1}'], stdout=sender, user=user, check=True)
    assert (events.receive(5), events.receive(5)[0].job) == (None, 7)
