"""The job that `explain --dry-run` describes."""

import pwd

from slurm_hetero.model.draft import Draft
from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.resources import Resources
from slurm_hetero.slurm import words
from slurm_hetero.slurm.variants import read_variant


def job_of(draft: Draft, user: int) -> Job:
    """Raises ValueError for a draft that makes no sense."""
    if (features := words.feature_sets(draft.constraint)) is None:
        raise ValueError("a job with this --constraint is left to Slurm")
    variants = tuple(map(read_variant, draft.variants))
    try:
        group = pwd.getpwuid(user).pw_gid
    except KeyError:
        group = 65534
    return Job(
        raw_id=0,
        id="0",
        user=user,
        state=State.WAITING,
        partitions=draft.partitions,
        request=Resources(draft.cores, draft.memory_mb, words.gres_list(draft.gres)),
        node_count=draft.node_count,
        shape=draft.shape,
        group=group,
        account=draft.account,
        qos=draft.qos,
        features=features,
        excluded=frozenset(words.hosts_from_a_user(draft.exclude)),
        exclusive=draft.exclusive,
        time_limit=draft.time_limit,
        mark=Mark(
            draft.devices,
            draft.claimed,
            draft.own_partition,
            watched=draft.watched,
            size=draft.size,
            variants=variants,
            gpu_models=draft.gpu_models,
        ),
    )
