"""What a job's owner would get by submitting it to another partition. An administrator's update skips all of that.

Each test is an `sbatch --test-only` under the owner's uid. With --uid, the site's rules would see root.
"""

import itertools
import math
import re
from urllib.parse import unquote

from slurm_hetero.model.allocation import BY_SUBMIT_RULES, NOT_SUBMITTED
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.variant import Needs, needs_on
from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.given_options import Options, given_options
from slurm_hetero.slurm.groups import account_of
from slurm_hetero.slurm.jobs import read_fields

Terms = dict[str, str]  # the fields of job_submit.lua's job_desc

# Slurm's own, which give a job no other terms in one partition than in another.
_EVEN_PLUGINS = {"all_partitions", "defaults", "logging", "partition", "pbs", "require_timelimit", "throttle"}
_NAMES_NO_PARTITION, _NOT_SET = 1 << 26, str(0xFFFFFFFE)  # USE_DEFAULT_PART and NO_VAL in slurm.h
_SUBMIT_LIMIT = re.compile(r"error: \w*(Max|Grp)SubmitJob")
_NOT_FOR_SLURM_TO_TEST = dict.fromkeys(("array", "begin", "dependency", "hold", "cpu-freq", "gpu-freq"))


class Submission:
    """Of a waiting job, to that partition and with that request."""

    def __init__(self, commands: Commands, job: Job, script: str, partition: Partition, request: Resources) -> None:
        self._commands, self._job, self._partition, self._request = commands, job, partition, request
        self._script = f"#!/bin/sh\nexit\n{script}\n"  # sbatch reads no options after a command
        self._given = given_options(commands, job)
        self._there = self._given | {"partition": partition.name, "gres": _gres(request)}

    def why_refused(self) -> str | None:
        options, job = self._there | _NOT_FOR_SLURM_TO_TEST, self._job
        try:
            answer = self._test(options)
        except SlurmError as error:
            # The test is one job more, which a move is not. `limits` looks at where the job is not counted yet.
            return None if _SUBMIT_LIMIT.search(str(error)) else f"{NOT_SUBMITTED} ({error})"
        if not re.search(rf"in partition {re.escape(self._partition.name)}$", answer, flags=re.MULTILINE):
            return f"{BY_SUBMIT_RULES} send such a job to another partition"
        if job.qos and "qos" not in options and "Invalid qos" in self._test(options | {"qos": job.qos}, check=False):
            return f"{NOT_SUBMITTED} with the QOS that it has"
        return None

    def why_other_terms(self, plugins: str) -> str | None:
        """A move changes no term but the partition and the device, so the site's rules must not either."""
        names = [each.rpartition("/")[2] for each in words.names(plugins)]
        after_lua = itertools.takewhile(lambda name: name != "lua", reversed(names))
        if unseen := [each for each in after_lua if each not in _EVEN_PLUGINS]:
            return f"what the submit plugin {unseen[0]} would do there is not seen, unless JobSubmitPlugins ends in lua"
        job = self._job
        host = read_fields(self._commands, job, ["AllocNodes"]).get("AllocNodes", "localhost")
        own = {
            "partition": job.mark and job.mark.own_partition and ",".join(job.partitions),
            "gres": _gres(job.request),
        }
        here, there = self._terms(self._given | own, host), self._terms(self._there, host)
        if not (here and there):
            return f"{BY_SUBMIT_RULES} refuse such a job, or did not say on what terms it would run there"
        if unknown := there.get("unknown"):
            return f"{BY_SUBMIT_RULES} look at its {unknown}, which cannot be tested"
        if changed := _differing(here, there) - {"partition", "tres_per_node"}:
            changed -= _differing(here, self._terms(self._given | own, host) or here)  # such as a time stamp
        if changed := changed | self._not_as_it_stands(there):
            return f"{BY_SUBMIT_RULES} would give it another {', '.join(sorted(changed))} there"
        default = self._partition.default_seconds or math.inf
        if there["time_limit"] == _NOT_SET and default < (job.time_limit or math.inf):
            return f"{BY_SUBMIT_RULES} would give it the shorter DefaultTime there, since it has no --time"
        return None

    def _not_as_it_stands(self, there: Terms) -> set[str]:
        """A rule that is the same everywhere has already been applied to the job, but not to its variant."""
        job, added = self._job, self._request.accelerator
        needs = needs_on(added.device, job.mark.variants) if added and job.mark else None
        cpus, memory, seconds = needs or Needs()
        wanted: dict[str, object] = {
            "partition": self._partition.name,
            "qos": job.qos,
            "account": job.account,
            "cpus_per_task": cpus,
        }
        wanted |= {"time_limit": seconds and round(seconds / 60), "min_mem_per_node": memory and memory.megabytes}
        changed = {
            term for term, text in there.items() if wanted.get(term) and text.lower() != str(wanted[term]).lower()
        }
        has_its_gres = set(words.gres_list(there.get("tres_per_node", ""))) == set(self._request.gres)
        return changed if has_its_gres else changed | {"gres"}

    def _terms(self, options: Options, host: str) -> Terms:
        """hetero.lua tells them, once the site's rules have run. None are told if those refuse the job."""
        told = self._test(options | {"export": f"HETERO_TERMS={host}"}, check=False)
        terms = {name: unquote(value) for name, value in re.findall(r"slurm-hetero term ([\w.]+)=(\S*)", told)}
        return terms and terms | {"bitflags": str(int(terms["bitflags"]) & ~_NAMES_NO_PARTITION)}

    def _test(self, options: Options, check: bool = True) -> str:
        options = {"test-only": True, "ignore-pbs": True, "export": "NONE"} | options
        given = (f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value)
        owner = account_of(self._job.user, self._job.group)
        return self._commands.run("sbatch", *given, stdin=self._script, with_stderr=True, as_user=owner, check=check)


def _gres(request: Resources) -> str:
    return ",".join(map(words.gres_text, request.gres))


def _differing(one: Terms, other: Terms) -> set[str]:
    return {term for term, _ in one.items() ^ other.items()}
