"""A folder that stands in for the host's /dev/shm, with jobs' files in it as the plugin makes them."""

import os
from typing import get_args

from slurm_hetero.agent.job_files import JobFiles, Kind
from slurm_hetero.agent.sources import LocalJob


class SharedMemory:
    def __init__(self, within):
        self.folder = within / "shm"
        self.folder.mkdir()
        self.folder.chmod(0o1777)
        self.files = JobFiles(within / "socket", self.folder)

    def give(self, job, pid=None, owner=-1):
        """Returns its files, by kind. With no `pid`, the job has no other /dev/shm that the agent could write to."""
        paths = {kind: self.folder / self.files.name(kind, job) for kind in get_args(Kind)}
        for path in paths.values():
            path.touch(0o600)
            os.chown(path, owner, -1)
        self.files.follow([LocalJob(job, {pid or os.getpid(): ()})])
        if pid is None:
            self.files.follow([LocalJob(job, {})])
        return paths
