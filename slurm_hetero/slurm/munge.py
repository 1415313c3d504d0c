"""Proves a caller's uid with the munge daemon that Slurm itself uses."""

import functools
import re
from collections.abc import Mapping

from slurm_hetero.slurm.commands import Commands, SlurmError


class Munge:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._commands = Commands(environment)

    @functools.cached_property
    def _socket_option(self) -> list[str]:
        config = self._commands.run("scontrol", "show", "config")
        match = re.search(r"^AuthInfo\s*=.*?socket=([^,\s]+)", config, flags=re.MULTILINE)
        return [f"--socket={match[1]}"] if match else []

    def sign(self, purpose: str) -> str:
        return self._commands.run("munge", *self._socket_option, stdin=purpose).strip()

    def signer(self, credential: str, purpose: str) -> int:
        """The uid behind a credential. Raises SlurmError for one that is forged, replayed or made for another use."""
        text = self._commands.run("unmunge", *self._socket_option, "--keys=UID", stdin=credential)
        match = re.fullmatch(r"UID:.*\((\d+)\)\n\n(.*)", text)
        if not match or match[2] != purpose:
            raise SlurmError("the credential was made for another request")
        return int(match[1])
