"""A Redis connection on which every call has a deadline and fails with one kind of error."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar, cast

import redis
from pydantic import AfterValidator, TypeAdapter, ValidationError
from redis.backoff import NoBackoff
from redis.retry import Retry

from slurm_hetero.model.base import HeteroError

log = logging.getLogger(__name__)
M = TypeVar("M")

PREFIX = "hetero:1"
TIMEOUT_SECONDS = 1.0


class StoreError(HeteroError):
    pass


def _checked_url(url: str) -> str:
    redis.ConnectionPool.from_url(url)  # raises ValueError, and connects to nothing
    return url


RedisUrl = Annotated[str, AfterValidator(_checked_url)]
DEFAULT_URL = "redis://localhost:6379/0"


class Connection:
    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(
            url,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),  # for a connection that a restart has closed
            protocol=2,
        )

    @contextlib.contextmanager
    def use(self) -> Iterator[Any]:
        try:
            yield self._redis
        except redis.RedisError as error:
            raise StoreError(f"Redis: {error}") from error

    def ping(self) -> bool:
        with self.use() as client:
            return bool(client.ping())


_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def encoded(value: object) -> bytes:
    return _adapter(type(value)).dump_json(value, exclude_defaults=True)


def decoded(model: type[M], raw: bytes | None) -> M | None:
    """A damaged value counts as a missing one."""
    if raw is None:
        return None
    try:
        return cast(M, _adapter(model).validate_json(raw))
    except ValidationError as error:
        log.warning("ignoring a damaged %s in Redis: %r", model.__name__, error.errors()[0]["msg"])
        return None
