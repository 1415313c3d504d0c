"""Each user's latest jobs, by their request. However large the export, few enough are kept for one value in Redis."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from slurm_hetero.accounting.export import Accounted
from slurm_hetero.model.warm_start import Ended, Habit, PastJob
from slurm_hetero.predict.attempts import LATEST

MOST_JOBS, MOST_USERS = 10_000, 2_000
_JOBS_A_USER = 60
_Request = tuple[int | None, int, int]  # a time limit, cores and GPUs
_Job = tuple[int, int, str, Ended]  # its start, its seconds, its device


class Habits:
    def __init__(self) -> None:
        self._users: dict[int, dict[_Request, list[_Job]]] = defaultdict(lambda: defaultdict(list))  # heaps

    def add(self, user: int, job: Accounted, device: str, seconds: int, ended: Ended) -> None:
        held = job.allocation
        jobs = self._users[user][round(job.limit or 0) or None, held.cores, held.amount * (held.unit == "gpu")]
        (heapq.heappush if len(jobs) < LATEST else heapq.heappushpop)(jobs, (round(job.start), seconds, device, ended))

    def kept(self) -> tuple[tuple[str, ...], tuple[Habit, ...]]:
        """The devices, and the habits that refer to them."""
        latest = heapq.nlargest(MOST_USERS, self._users, key=lambda user: max(map(max, self._users[user].values())))
        # Users take turns, so that each has a few jobs before any has many.
        turns = ((turn, user, *each) for user in latest for turn, each in enumerate(self._most_telling(user)))
        places, habits = dict[str, int](), defaultdict[tuple[int, _Request], list[PastJob]](list)
        for _, user, request, (start, seconds, device, ended) in heapq.nsmallest(MOST_JOBS, turns, key=lambda t: t[0]):
            habits[user, request].append(PastJob(places.setdefault(device, len(places)), start, seconds, ended))
        return tuple(places), tuple(Habit(user, *request, tuple(jobs)) for (user, request), jobs in habits.items())

    def _most_telling(self, user: int) -> Iterator[tuple[_Request, _Job]]:
        """The latest first."""
        jobs = ((request, job) for request, own in self._users[user].items() for job in own)
        return iter(heapq.nlargest(_JOBS_A_USER, jobs, key=lambda each: each[1]))
