"""What a job's owner would get by submitting it to another partition. An administrator's update skips all of that.

Each test is an `sbatch --test-only` under the owner's uid. With --uid, the site's rules would see root.
"""

import itertools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from slurm_hetero.model.claim import BY_SUBMIT_RULES
from slurm_hetero.model.job import Job, Mark
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.shape import Per
from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.groups import account_of

Options = dict[str, object]  # of sbatch. One that is true takes no value, and one that is false is left out.
Terms = dict[str, str]  # the fields of job_submit.lua's job_desc

LABELS = {"job-name": "Name", "comment": "Comment", "wckey": "WCKey", "nice": "Nice"}  # and their names in squeue
_TERMS_OF = {"time": "time_limit", "cpus-per-task": "cpus_per_task", "mem": "min_mem_per_node", "qos": "qos"}
_TERMS_OF |= {"account": "account", "partition": "partition"}
# Slurm's own, which give a job no other terms in one partition than in another.
_EVEN_PLUGINS = {"all_partitions", "defaults", "logging", "partition", "pbs", "require_timelimit", "throttle"}
_NAMES_NO_PARTITION = 1 << 26  # USE_DEFAULT_PART in slurm.h
_SUBMIT_LIMIT = re.compile(r"error: \w*(Max|Grp)SubmitJob")


class Submission(NamedTuple):
    """A job, with what else a site's rules may look at."""

    commands: Commands
    job: Job
    labels: Mapping[str, str]
    script: str

    def why_refused(self, partition: str, request: Resources) -> str | None:
        try:
            answer = self._test(self._as_it_stands(partition, request))
        except SlurmError as error:
            # The test is one job more, which a move is not. `limits` looks at where the job is not counted yet.
            return None if _SUBMIT_LIMIT.search(str(error)) else f"its owner could not submit it there ({error})"
        if not re.search(rf"in partition {re.escape(partition)}$", answer, flags=re.MULTILINE):
            return f"{BY_SUBMIT_RULES} send such a job to another partition"
        return None

    def why_other_terms(self, partition: str, request: Resources, plugins: str) -> str | None:
        """A move changes no term but the partition and the device, so the site's rules must not either."""
        names = [each.rpartition("/")[2] for each in words.names(plugins)]
        after_lua = itertools.takewhile(lambda name: name != "lua", reversed(names))
        if unseen := [each for each in after_lua if each not in _EVEN_PLUGINS]:
            return f"what the submit plugin {unseen[0]} would do there is not seen, unless JobSubmitPlugins ends in lua"
        asked = self._as_it_stands(partition, request)
        got = self._terms(asked)
        there = self._terms(self._as_given(partition, request))
        here = self._terms(self._as_given(None, self.job.request))
        if not (got and there and here):
            return f"{BY_SUBMIT_RULES} did not say on what terms it would run there"
        changed = {term for name, term in _TERMS_OF.items() if asked[name] and got.get(term) != str(asked[name])}
        changed |= {"gres"} if set(words.gres_list(got.get("tres_per_node", ""))) != set(request.gres) else set()
        changed |= {term for term, _ in here.items() ^ there.items()} - {"partition", "tres_per_node"}
        return f"{BY_SUBMIT_RULES} would give it another {', '.join(sorted(changed))} there" if changed else None

    def _as_it_stands(self, partition: str | None, request: Resources) -> Options:
        job, shape = self.job, self.job.shape
        has_whole_tasks = shape.tasks * shape.cpus_per_task == request.cores
        return {
            "partition": partition,
            "gres": ",".join(map(words.gres_text, request.gres)),
            "nodes": job.node_count,
            "ntasks": job.node_count * (shape.tasks if has_whole_tasks else 1),
            "cpus-per-task": shape.cpus_per_task if has_whole_tasks else request.cores,
            "mem": request.memory_mb,
            "time": job.time_limit and math.ceil(job.time_limit / 60),
            "account": job.account,
            "qos": job.qos,
            "constraint": words.constraint(job.features),
            "tmp": shape.disk_mb,
            "exclusive": job.exclusive,
            "job-name": self.labels.get("job-name"),
            "comment": self.labels.get("comment"),
        }

    def _as_given(self, partition: str | None, request: Resources) -> Options:
        """Without what Slurm or the site has filled in, since a rule may fill in something else."""
        job, mark, memory = self.job, self.job.mark or Mark(), self.job.shape.memory
        given = {"gres", "job-name", *(mark.options or ())} - {"mem", "mem-per-cpu", "partition"}
        given |= {"time"} if any(each.needs.seconds for each in mark.variants) else set()
        given |= set() if job.shape.default_cpus else {"cpus-per-task"}
        all_of_them = self._as_it_stands(partition, request) | dict(self.labels)
        options = {name: value for name, value in all_of_them.items() if name in given}
        if memory and not job.shape.default_memory:
            options["mem" if memory.per is Per.NODE else f"mem-per-{memory.per}"] = str(memory.megabytes)
        return options | {"partition": partition or (mark.own_partition and ",".join(job.partitions))}

    def _terms(self, options: Options) -> Terms:
        """hetero.lua tells them, once the site's rules have run. None are told if those refuse the job."""
        told = self._test(options | {"export": "HETERO_TERMS=1"}, check=False)
        terms = {name: unquote(value) for name, value in re.findall(r"slurm-hetero term ([\w.]+)=(\S*)", told)}
        return terms and terms | {"bitflags": str(int(terms["bitflags"]) & ~_NAMES_NO_PARTITION)}

    def _test(self, options: Options, check: bool = True) -> str:
        options = {"test-only": True, "ignore-pbs": True, "export": "NONE", "chdir": "/"} | options
        given = (f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value)
        script = f"#!/bin/sh\nexit\n{self.script}\n"  # sbatch reads no options after a command
        owner = account_of(self.job.user, self.job.group)
        return self.commands.run("sbatch", *given, stdin=script, with_stderr=True, as_user=owner, check=check)
