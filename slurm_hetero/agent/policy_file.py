"""Follows the policy in the agent's file."""

import logging
from pathlib import Path

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.config import ConfigError, load_config

log = logging.getLogger(__name__)
_MOST_ERROR_CHARACTERS = 500


class PolicyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._applied = self._seen = self._stamp()
        self.config = load_config(path, AgentConfig)  # as the agent started with it
        self.policy = self.config.policy
        self.error: str | None = None
        self.told_to_reload = False

    def refresh(self) -> bool:
        """Returns whether anything changed. A file must look the same twice: half saved, it can be valid and wrong."""
        seen, self._seen = self._seen, self._stamp()
        if not self.told_to_reload and (seen != self._seen or seen == self._applied):
            return False
        self._applied, self.told_to_reload, before = self._seen, False, (self.policy, self.error)
        try:
            config = load_config(self._path, AgentConfig)
        except ConfigError as error:
            self.error = str(error)[:_MOST_ERROR_CHARACTERS]
            log.error("the last good policy stays: %s", error)
        else:
            self.policy, self.error = config.policy, None
            log.info("policy: %s", config.policy.model_dump(exclude_none=True))
            if keys := [key for key, value in config if key != "policy" and value != getattr(self.config, key)]:
                log.warning("restart the agent to apply %s", ", ".join(keys))
        return before != (self.policy, self.error)

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_ctime_ns, status.st_size
