"""Which notices have been sent, so that no replica sends one again."""

from slurm_hetero.model.outlook import Channel, Notice
from slurm_hetero.store.connection import PREFIX, Connection

_DAY, _NO_LIMIT_SECONDS = 86400, 365 * 86400


class SentNotices:
    def __init__(self, connection: Connection, keep_seconds: float) -> None:
        self._connection, self._keep_seconds = connection, keep_seconds

    def has(self, notice: Notice, channel: Channel) -> bool:
        with self._connection.use() as client:
            return client.get(_key(notice, channel)) is not None

    def claim(self, notice: Notice, channel: Channel) -> bool:
        """True for the one caller that is to send it. The claim outlasts the job."""
        seconds = max(self._keep_seconds, (notice.job.time_limit or _NO_LIMIT_SECONDS) + _DAY)
        with self._connection.use() as client:
            return bool(client.set(_key(notice, channel), 1, nx=True, ex=round(seconds)))


def _key(notice: Notice, channel: Channel) -> str:
    """Slurm uses an id again in time, but not with the same time of submission."""
    return f"{PREFIX}:notice:{notice.job.submission}:{notice.job.submitted}:{notice.trouble}:{channel}"
