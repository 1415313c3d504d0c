"""What holds between the jobs, their indexes, the reservations and the questions, after every event."""

from collections import Counter

from slurm_hetero.model.job import State
from slurm_hetero.place import steering
from slurm_hetero.scheduler.instructions import UpdateJob
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.phases import Phase, phase_of
from slurm_hetero.scheduler.view import View


def validate(view: View, outbox: Outbox, is_after_pass: bool) -> None:
    jobs, shown = view.jobs, list(view.jobs.tracked.values())
    everyone = {*shown, *(task for array in jobs.arrays.values() for task in array.unsplit.values()), *jobs.sending}
    for tracked in shown:
        job, phase = tracked.job, tracked.phase
        assert jobs.has(tracked), f"{job.id} is kept under another id"
        assert (phase is Phase.ENDED) == (tracked in jobs.unstored), f"{job.id} is {phase.name}"
        if phase not in (Phase.SENDING, Phase.STORED) and outbox.now < tracked.phase_ends:
            assert phase is phase_of(job, outbox.now), f"{job.id} is {phase.name}, which Slurm does not show"
        array = jobs.arrays.get((job.submission, job.user))
        assert not job.tasks or (array and array is tracked.array and array.shown[job.id] is tracked)
    for tracked in everyone:
        assert (tracked.phase is Phase.SENDING) == (tracked.flight is not None) == (tracked in jobs.sending)
        assert tracked.job.mark or not tracked.flight, f"{tracked.job.id} is unmarked"
    flights = Counter(each.array for each in jobs.sending)
    assert all(each.shown and each.flights == flights[each] for each in jobs.arrays.values())

    assert set(jobs.pending) == {each for each in shown if each.job.pending}
    assert set(jobs.moved) == {t for t in jobs.pending if t.job.state is State.WAITING and steering.is_moved(t.job)}
    assert set(jobs.rescuable) == {t for t in shown if t.job.state is State.RUNNING and t.job.may_be_rescued}
    running = {(node, each) for each in shown if each.job.state is State.RUNNING for node in each.job.nodes}
    assert running == {(node, each) for node, own in jobs.running_on.items() for each in own}

    updated = Counter((each.job.id, each.job.restarts) for each in outbox.open_questions if isinstance(each, UpdateJob))
    for tracked in (each for each in jobs.sending if each.flight and each.flight.ended <= outbox.now):
        job = tracked.job
        assert not updated[job.id, job.restarts] or tracked.array, f"{job.id} has an update that no flight awaits"
    if cluster := view.cluster:
        reserved = {(each.reserved_for, host.node.name) for host in cluster.hosts for each in host.occupants}
        listed = {(job, node) for job, nodes in cluster.reserved.items() for node in nodes}
        assert listed == {each for each in reserved if each[0]}, "a reservation is not on its host"
        waiting = {each.job.id for each in everyone if each.job.pending and each.job.mark}
        holders = {*cluster.reserved, *cluster.awaited.values()}
        assert not is_after_pass or holders <= waiting, f"{holders - waiting} do not wait, and have reservations"
