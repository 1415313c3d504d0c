"""Every option of sbatch from Slurm 22.05 to 26.05, by what it means for placement. Any other leaves a job to Slurm."""

import functools

# They bear on where a job fits, or on when it may start, and placement follows them.
MODELLED = frozenset(
    """
    account array begin constraint cpus-per-gpu cpus-per-task dependency exclude exclusive gpus gpus-per-node
    gpus-per-task gres hint hold licenses mem mem-per-cpu mem-per-gpu mincpus nice nodes ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node partition priority qos tasks-per-node threads-per-core time time-min tmp
    tres-per-task
    """.split()  # noqa: SIM905
)
NO_BEARING = frozenset(
    """
    acctg-freq autocomplete chdir cluster cluster-constraint clusters comment container container-id container-type
    context cpu-freq delay-boot distribution error export export-file get-user-env gid gpu-bind gpu-freq help
    ignore-pbs input job-name kill-on-invalid-dep mail-type mail-user mem-bind mem-update no-kill no-requeue
    oom-kill-step open-mode output parsable profile propagate quiet requeue signal stepmgr test-only tres-bind uid usage
    use-min-nodes verbose version wait wait-all-nodes wckey wrap
    """.split()  # noqa: SIM905
)
# These choose among several nodes, so a job on one node is placed in spite of them.
LEFT_ON_SEVERAL_NODES = frozenset(["consolidate-segments", "contiguous", "segment", "spread-segments"])
LEFT_TO_SLURM = frozenset(
    """
    batch bb bbf core-spec cores-per-socket deadline external extra extra-node-info gpus-per-socket gres-flags mcs-label
    network nodefile nodelist ntasks-per-socket ntasks-per-tres overcommit oversubscribe power prefer
    reboot reservation resources resv-ports sockets-per-node spread-job switches thread-spec
    """.split()  # noqa: SIM905
)
# Of srun and salloc, which also have most of those above.
ONLY_FOR_STEPS = frozenset(
    """
    bcast bcast-exclude bell compress cpu-bind debugger-test disable-status epilog exact external-launcher immediate
    interactive kill-command kill-on-bad-exit label mpi msg-timeout multi-prog no-bell no-shell overlap preserve-env
    prolog pty quit-on-interrupt send-libs slurmd-debug task-epilog task-prolog threads unbuffered wait-for-children x11
    """.split()  # noqa: SIM905
)
_PLACED = MODELLED | NO_BEARING
ALL = _PLACED | LEFT_ON_SEVERAL_NODES | LEFT_TO_SLURM


@functools.lru_cache(maxsize=1024)
def unmodelled_option(options: tuple[str, ...], several_nodes: bool, names_gpus: bool = False) -> str | None:
    """The first of them for which a job is left to Slurm."""
    if "ntasks-per-gpu" in options and (several_nodes or not names_gpus):
        return "ntasks-per-gpu"  # squeue shows the tasks that Slurm works out from GPUs, but not the reverse
    unplaced = (name for name in options if name not in _PLACED)
    return next((name for name in unplaced if several_nodes or name not in LEFT_ON_SEVERAL_NODES), None)
