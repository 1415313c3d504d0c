"""What `top` shows one caller."""

from collections.abc import Sequence

from slurm_hetero.model.fairness import fairness
from slurm_hetero.model.hardware import devices_on
from slurm_hetero.model.sight import Sight
from slurm_hetero.model.status import ClusterStatus, JobStatus, NodeStatus
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.service.api.screening import screened_slowdown
from slurm_hetero.service.overview import BASES, Overview, Running


def cluster_status(
    overview: Overview, names: Sequence[str], limit: int, caller: int, sight: Sight, knowledge: Knowledge
) -> ClusterStatus:
    """The nodes with faults and the most slowed jobs come first."""
    visible = {
        name: [each for each in running if sight.is_operator or each.job.user == caller]
        for name, running in overview.running.items()
    }
    known = {name for name in overview.nodes if sight.nodes or visible[name]}
    sees_load = sight.jobs and sight.nodes

    def urgency(name: str) -> tuple[bool, float, str]:
        jobs = (overview.running if sees_load else visible)[name]
        worst = max((each.measured or each.predicted for each in jobs), default=0)
        return not (sight.nodes and overview.faults(name)), -worst, name

    def job_status(running: Running, node: str) -> JobStatus:
        job, app, device, measured, predicted = running
        return JobStatus(
            job=job.id,
            user=job.user,
            app=app,
            device=device,
            cpu_cores=overview.state(node).jobs.get(job.raw_id, (None, None))[1],
            measured_slowdown=measured,
            predicted_slowdown=screened_slowdown(predicted, app, device, job.user, sight, knowledge),
        )

    def node_status(name: str) -> NodeStatus:
        jobs = tuple(job_status(each, name) for each in visible[name])
        if not sight.nodes:
            return NodeStatus(name=name, jobs=jobs)
        return NodeStatus(
            name=name,
            mode=overview.modes[name],
            devices=tuple(devices_on(overview.nodes[name])),
            has_sample=name in overview.states,
            pressure=overview.state(name).pressure if sees_load else {},
            faults=tuple(overview.faults(name)),
            running=len(overview.running[name]) if sees_load else None,
            jobs=jobs,
        )

    everyone = [each for running in overview.running.values() for each in running if sight.jobs]
    slowdowns = {basis: list(filter(None, (getattr(each, basis) for each in everyone))) for basis in BASES}
    return ClusterStatus(
        node_count=len(known) if sight.nodes else None,
        job_count=len({each.job.raw_id for each in everyone}) if sight.jobs else None,
        fairness={basis: fairness(each) for basis, each in slowdowns.items() if each},
        nodes=tuple(map(node_status, sorted(known.intersection(names) if names else known, key=urgency)[:limit])),
        unknown_nodes=tuple(name for name in names if sight.nodes and name not in known)[:5],
    )
