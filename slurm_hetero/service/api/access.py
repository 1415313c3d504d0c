"""Who is calling the API, what they may see, and how often they may ask."""

import contextlib
import hmac
import threading
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus

from slurm_hetero.model.sight import OPERATORS, Sight
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.munge import Munge
from slurm_hetero.slurm.settings import Rights, sight_from
from slurm_hetero.store.connection import StoreError
from slurm_hetero.trust import is_trusted

_MOST_CHECKS_AT_ONCE = 8  # each starts a process
_WINDOW_SECONDS, _REQUESTS_A_WINDOW = 10, 200  # from one user
_RIGHTS_SECONDS, _SETTINGS_SECONDS, _RETRY_SECONDS = 30, 10, 1


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        self.status, self.why = status, why


class Access:
    def __init__(self, slurm: Slurm, read_token: Callable[[], str]) -> None:
        self._slurm, self._munge = slurm, Munge()
        self._checks, self._lock = threading.BoundedSemaphore(_MOST_CHECKS_AT_ONCE), threading.Lock()
        self._window, self._requests = 0, Counter[int]()
        self._rights: dict[int, Rights] = {}
        self._rights_until = 0.0
        self._read_token, self._token = read_token, ""
        self._users_see = Sight()  # the least, until Slurm has said

    def read_settings(self) -> float:
        """Returns the seconds until it is due again. While Slurm is down, its last word stands."""
        try:
            self._users_see = sight_from(self._slurm.settings())
        except SlurmError:  # other parts report an outage
            return _RETRY_SECONDS
        return _SETTINGS_SECONDS

    def caller(self, authorization: str, signed: str) -> int:
        scheme, _, credential = authorization.partition(" ")
        if scheme != "Munge":
            raise Refusal(HTTPStatus.UNAUTHORIZED, "send `Authorization: Munge CREDENTIAL`, made for this request")
        if not self._checks.acquire(blocking=False):
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, "too many requests at once. Try again")
        try:
            uid = self._munge.signer(credential, signed)
        except SlurmError as error:
            raise Refusal(HTTPStatus.UNAUTHORIZED, str(error)) from error
        finally:
            self._checks.release()
        if (window := int(time.monotonic() // _WINDOW_SECONDS)) != self._window:
            self._window, self._requests = window, Counter()
        self._requests[uid] += 1
        if self._requests[uid] > _REQUESTS_A_WINDOW:
            why = f"more than {_REQUESTS_A_WINDOW} requests in {_WINDOW_SECONDS} s. Wait, and ask less often"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, why)
        return uid

    def rights(self, uid: int) -> Rights:
        with self._lock:
            if time.monotonic() > self._rights_until:
                self._rights, self._rights_until = {}, time.monotonic() + _RIGHTS_SECONDS
                with contextlib.suppress(SlurmError):
                    self._rights = self._slurm.rights()
            return self._rights.get(uid, "user")

    def sight(self, uid: int) -> Sight:
        return OPERATORS if is_trusted(uid) or self.rights(uid) != "user" else self._users_see

    def sees_all_metrics(self, authorization: str) -> bool:
        """Prometheus cannot use munge, so it has a token."""
        if self._users_see.jobs and self._users_see.nodes and self._users_see.accounts:
            return True
        scheme, _, token = authorization.partition(" ")
        if scheme != "Bearer" or not token:
            return False
        with contextlib.suppress(StoreError):  # an outage is when an admin needs the dashboards most
            self._token = self._read_token()
        return hmac.compare_digest(token.encode(), self._token.encode())
