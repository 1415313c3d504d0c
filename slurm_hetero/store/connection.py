"""A Redis connection on which every call has a deadline and fails with one kind of error."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import redis
from pydantic import AfterValidator, TypeAdapter, ValidationError
from redis.backoff import NoBackoff
from redis.retry import Retry

from slurm_hetero.model.base import Config, HeteroError
from slurm_hetero.model.text import decoded_text
from slurm_hetero.store.sentinel import Primary, address_of, is_sentinel_url

log = logging.getLogger(__name__)
M = TypeVar("M")

PREFIX = "hetero:1"
TIMEOUT_SECONDS = 1.0
MAX_VALUE_BYTES = 1 << 20


class StoreError(HeteroError):
    pass


class LoginRefused(StoreError):
    pass


def _checked_url(url: str) -> str:
    """Raises ValueError, and connects to nothing."""
    (address_of if is_sentinel_url(url) else redis.ConnectionPool.from_url)(url)
    return url


RedisUrl = Annotated[str, AfterValidator(_checked_url)]
DEFAULT_URL = "redis://localhost:6379/0"


class RedisConfig(Config):
    redis_url: RedisUrl = DEFAULT_URL
    redis_url_file: Path | None = None

    @property
    def redis(self) -> str:
        if self.redis_url_file is None:
            return self.redis_url
        try:
            return _checked_url(decoded_text(self.redis_url_file.read_bytes()).strip())
        except OSError as error:
            raise HeteroError(f"redis_url_file {self.redis_url_file}: {error.strerror}") from error
        except ValueError:  # its text may hold the password
            raise HeteroError(
                f"{self.redis_url_file} holds no Redis URL. Write one such as redis://head:6379/0"
            ) from None


class Connection:
    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),  # for a connection that a restart has closed
            "protocol": 2,
        }
        self.has_sentinels = is_sentinel_url(url)
        self._client: Callable[[], contextlib.AbstractContextManager[Any]] = (
            Primary(url, options).use
            if self.has_sentinels
            else functools.partial(contextlib.nullcontext, redis.Redis.from_url(url, **options))
        )

    @contextlib.contextmanager
    def use(self) -> Iterator[Any]:
        try:
            with self._client() as client:
                yield client
        except redis.AuthenticationError as error:
            raise LoginRefused(f"Redis: {error}") from error
        except (redis.RedisError, OSError) as error:  # the second for a certificate that cannot be read
            raise StoreError(f"Redis: {error}") from error

    def time(self) -> float:
        with self.use() as client:
            seconds, microseconds = client.time()
        return float(seconds + microseconds / 1e6)

    def about(self) -> dict[str, Any]:
        with self.use() as client:
            return dict(client.info())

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
    if len(raw) > MAX_VALUE_BYTES:
        log.warning("ignoring a %s of more than 1 MiB in Redis", model.__name__)
        return None
    try:
        return cast(M, _adapter(model).validate_json(raw))
    except ValidationError as error:
        log.warning("ignoring a damaged %s in Redis: %r", model.__name__, error.errors()[0]["msg"])
        return None
