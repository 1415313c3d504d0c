"""Prints the addresses of this host that a name leads to, or else why other hosts could not use that name."""

import contextlib
import ipaddress
import socket
import sys


def own_addresses(host: str) -> list[str]:
    found = set()
    with contextlib.suppress(socket.gaierror):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                found.add(str(address[0]))
    return sorted(each for each in found if not each.startswith("fe80:"))


def main(host: str) -> int:
    if not (addresses := own_addresses(host)):
        print(f"{host} is no address of this host")
        return 1
    # Debian's /etc/hosts gives the host's own name 127.0.1.1.
    if host not in ("localhost", *addresses) and all(ipaddress.ip_address(each).is_loopback for each in addresses):
        print(f"on this host {host} is only {addresses[0]}, which no node can reach")
        return 1
    print(*addresses)
    return 0


sys.exit(main(sys.argv[1]))
