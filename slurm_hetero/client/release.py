"""Undoes steering with nothing but Slurm, for the timer beside slurmctld and for admins."""

import time

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.place import steering
from slurm_hetero.slurm import plugstack
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.switch import Switch

_TRIES = 5  # an update is refused if anyone has changed the job since it was read


def release_jobs(
    slurm: Slurm, everything: bool, switch: Switch, url: str | None = None
) -> tuple[list[str], dict[str, str]]:
    """The jobs that were released, and for each that could not be, why. `url` is the service's."""
    by_timer, everything = not everything, everything or switch.is_off()
    counters = "\n".join(slurm.counters() or ()) if by_timer else ""
    pending = [] if counters and counters == switch.was_idle_at() else slurm.pending_jobs()
    idle_at = "" if any(job.mark for job in pending) else counters
    has_service = (
        everything or not any(job.mark and job.mark.excludes for job in pending) or _service_is_alive(slurm, url)
    )
    released, failures, refusals = dict[str, None](), dict[str, str](), dict[str, str | None]()
    for tries_left in reversed(range(_TRIES + 1)):
        now = time.time()
        due = [(job, update) for job in pending if (update := steering.release(job, now, everything, has_service))]
        # One that is no longer due has started, or the service was quicker.
        failures = {job.id: why for job, _ in due if (why := refusals.get(job.id))}
        if not (due and tries_left):
            break
        refusals = {job.id: why for (job, _), why in zip(due, slurm.update(due), strict=True)}
        released |= {name: None for name, why in refusals.items() if why is None}
        # With an older Lua module, a move can have been finished just as it was undone.
        again = {job.submission for job, _ in due if refusals[job.id] or steering.is_half_moved(job)}
        pending = [job for job in slurm.pending_jobs() if job.submission in again] if again else []
    if by_timer and not failures:
        switch.note_release(idle_at)
    return list(released), failures


def _service_is_alive(slurm: Slurm, url: str | None) -> bool:
    address = (
        None if url else plugstack.service_address(plugstack.plugin_line(plugstack.plugstack_path(slurm.settings())))
    )
    return ServiceClient(url or f"http://{address or 'localhost:9787'}").is_alive()
