"""Ports for a private cluster, which no other private cluster takes while this process lives."""

import contextlib
import random
import socket

from slurm_hetero.model.base import HeteroError

_PORTS = range(20000, 32000)  # below those that Linux hands to outgoing connections
_claims: list[socket.socket] = []


def free_ports(count: int) -> list[int]:
    ports = []
    for port in random.SystemRandom().sample(_PORTS, 50 * count):
        with (
            contextlib.suppress(OSError),
            socket.socket() as tcp,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            socket.socket(socket.AF_UNIX) as claim,
        ):
            # A port stands unbound until its daemon starts, so an abstract socket holds its name.
            claim.bind(f"\0slurm-hetero-port-{port}")
            tcp.bind(("", port))
            udp.bind(("", port))
            _claims.append(claim.dup())
            ports.append(port)
        if len(ports) == count:
            return ports
    raise HeteroError(f"found no {count} free ports between {_PORTS.start} and {_PORTS.stop}")
