"""Has the predictor refitted in a process of its own: in a thread, a fit would hold up every decision."""

import contextlib
import logging
import pickle
import subprocess
import sys
import threading
import time

from slurm_hetero.model.base import HeteroError
from slurm_hetero.outage import Outage
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.service.metrics import Metrics

log = logging.getLogger(__name__)
_LOOK_SECONDS = 10  # for what another process has stored
_REST_PER_SECOND_OF_FIT = 9


class Learner:
    def __init__(self, redis_url: str, keep_seconds: float, metrics: Metrics) -> None:
        self.knowledge = Knowledge()
        self._order, self._metrics = (redis_url, keep_seconds), metrics
        self._news = threading.Event()
        self._fitter: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        threading.Thread(target=self._keep_fitting, name="learner", daemon=True).start()

    def wake(self) -> None:
        self._news.set()

    def _keep_fitting(self) -> None:
        outage = Outage(log, self._metrics.count_error)
        while True:
            self._news.clear()
            seconds = 1.0 / _REST_PER_SECOND_OF_FIT
            with outage.of("learning", Exception):
                seconds = self._fit()
            time.sleep(_REST_PER_SECOND_OF_FIT * seconds)
            self._news.wait(_LOOK_SECONDS)

    def _fit(self) -> float:
        """Returns the seconds that the fit took."""
        if self._fitter is None:
            command = [sys.executable, "-P", "-m", "slurm_hetero.service.fitter"]
            self._fitter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._fitter.stdin and self._fitter.stdout
        try:
            pickle.dump(self._order, self._fitter.stdin)
            self._fitter.stdin.flush()
            answer, seconds = pickle.load(self._fitter.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            fitter, self._fitter = self._fitter, None
            fitter.kill()
            with contextlib.suppress(OSError):
                fitter.communicate()
            raise HeteroError(
                f"the fitting process ended with status {fitter.returncode}. It will be started again"
            ) from error
        if isinstance(answer, HeteroError):
            raise answer
        if answer is not None:
            self.knowledge = answer
            self._metrics.accuracy = answer.accuracy
            self._metrics.model_runs.set(answer.runs)
        return float(seconds)
