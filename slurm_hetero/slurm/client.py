"""Every question and request that slurm-hetero puts to Slurm."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from slurm_hetero.model.job import Job, Update, digest
from slurm_hetero.model.node import Node, Partition, trackable
from slurm_hetero.model.resources import Resources
from slurm_hetero.slurm import jobs, nodes, words
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.comment import write_comment
from slurm_hetero.slurm.limits import broken_limit

log = logging.getLogger(__name__)
Raw = TypeVar("Raw")
Parsed = TypeVar("Parsed")

JOB_NAME = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
_RETRY_SECONDS = 0.02
_UPDATE_TRIES = 40  # Slurm 26.05 without accounting refuses a change of partition at random


class Slurm:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._commands = Commands(environment)

    def jobs(self) -> list[Job]:
        """Every job that slurmctld knows, recently finished ones too."""
        return self._jobs("--states=all")

    def pending_jobs(self, users: Iterable[int] = ()) -> list[Job]:
        chosen = ",".join(map(str, users))
        return self._jobs("--states=pending", *([f"--user={chosen}"] if chosen else []))

    def job(self, name: str) -> Job | None:
        """For a task that still waits with the rest of its array, the record of them all."""
        submission, _, task = name.replace("+", "_").partition("_")
        try:
            found = self._jobs("--states=all", f"--jobs={submission}")
        except SlurmError as error:
            if "Invalid job id" in str(error):
                return None
            raise
        for job in sorted(found, key=lambda job: job.name != name):
            in_array = task and job.tasks and any(int(task) in indexes for indexes in job.tasks.indexes)
            if name in (job.name, str(job.id)) or in_array:
                return job
        return None

    def nodes(self) -> list[Node]:
        rows = {row["NodeList"]: row for row in self._commands.table(["sinfo", "--all", "--Node"], nodes.FIELDS)}
        return _readable(nodes.node_from_row, rows.values())

    def partitions(self) -> list[Partition]:
        lines = self._commands.run("scontrol", "--all", "--oneliner", "show", "partition").splitlines()
        return _readable(nodes.partition_from_line, lines)

    def script(self, job: Job) -> str:
        return self._commands.run("scontrol", "write", "batch_script", str(job.id), "-")

    def submit(self, script: str, options: Sequence[str]) -> str:
        return self._commands.run("sbatch", "--parsable", *options, stdin=script).strip().partition(";")[0]

    def cancel(self, name: str) -> None:
        self._commands.run("scancel", name)

    def update(self, job: Job, update: Update) -> None:
        """Nodes are narrowed by exclusion alone, which Slurm refuses, with the whole update, once a job has started."""
        fields = []
        if update.partitions is not None:
            fields.append(f"Partition={','.join(update.partitions)}")
        if update.excluded is not None:
            fields.append(f"ExcNodeList={words.host_list(update.excluded)}")
        if update.add_gres is not None:
            fields.append(f"Gres={','.join(map(words.gres_text, (*job.request.gres, update.add_gres)))}")
        if update.mark is not None:
            fields.append(f"AdminComment={write_comment(update.mark, job.site_comment)}")
        if update.open_gate:
            fields.append("StartTime=now")
        for tries_left in reversed(range(_UPDATE_TRIES)):
            try:
                self._commands.run("scontrol", "update", f"JobId={job.name}", *fields)
                return
            except SlurmError as error:
                if not tries_left or "temporarily unavailable" not in str(error):
                    raise
                time.sleep(_RETRY_SECONDS)

    def why_refused(self, job: Job, partition: Partition, request: Resources) -> str | None:
        """Why the job's owner could not submit and start this request now. An admin's update skips these checks."""
        if os.geteuid() not in (0, job.user):
            return "the service must run as root to test a move as the job's owner"
        options = {
            "partition": partition.name,
            "gres": ",".join(map(words.gres_text, request.gres)),
            "cpus-per-task": request.cores,
            "mem": request.memory_mb,
            "time": job.time_limit and math.ceil(job.time_limit / 60),
            "account": job.account,
            "qos": job.qos,
        }
        command = ["sbatch", "--test-only", "--export=NONE", "--chdir=/", "--wrap=true"]
        command += [f"--{name}={value}" for name, value in options.items() if value]
        command += ["--exclusive"] if job.exclusive else []
        command += [f"--uid={job.user}", f"--gid={job.group}"] if os.geteuid() != job.user else []
        try:
            answer = self._commands.run(*command, with_stderr=True)
            state = self._commands.run("scontrol", "show", "assoc_mgr", "flags=assoc,qos")
        except SlurmError as error:
            return f"its owner could not submit it there ({error})"
        if not re.search(rf"in partition {re.escape(partition.name)}$", answer, flags=re.MULTILINE):
            return "the site's submit rules send such a job to another partition"
        amounts = {**trackable(request), "billing": partition.billing_rate(request)}
        limit = broken_limit(state, job, partition.name, partition.own_qos, amounts)
        return limit and f"it would break the limit {limit}"

    def _jobs(self, *options: str) -> list[Job]:
        found = self._read_jobs(options)
        # A job can be steered between the two calls of a read, and then looks as if its owner had edited it.
        if any(
            job.pending and job.mark and job.mark.excluded_digest not in (None, digest(job.excluded)) for job in found
        ):
            return self._read_jobs(options)
        return found

    def _read_jobs(self, options: Sequence[str]) -> list[Job]:
        squeue = ["squeue", "--all", *options]
        found = _readable(jobs.job_from_row, self._commands.table(squeue, jobs.fields(self._commands.version)))
        if not any(job.pending and job.mark for job in found):
            return found
        # Slurm 22.05 gives excluded nodes only to --format, and AdminComment only to --Format.
        lines = self._commands.run(*squeue, "--noheader", "--format=%A|%x").splitlines()
        excluded = dict(_readable(_excluded_nodes, lines))
        return [
            replace(job, excluded=excluded[job.id]) if job.pending and job.mark else job
            for job in found
            if job.id in excluded or not job.pending
        ]


def _excluded_nodes(line: str) -> tuple[int, frozenset[str]]:
    job, _, nodes = line.partition("|")
    return int(job), frozenset(words.hosts(nodes.strip()))


def _readable(parse: Callable[[Raw], Parsed], records: Iterable[Raw]) -> list[Parsed]:
    """One record that makes no sense must not hide the others."""
    parsed = []
    for record in records:
        try:
            parsed.append(parse(record))
        except (ValueError, KeyError) as error:
            log.warning("skipping a record from Slurm: %r in %.200r", error, record)
    return parsed
