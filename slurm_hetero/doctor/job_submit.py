"""job_submit.lua: whether the Lua module runs, and the site's own rules with it."""

import re
from collections.abc import Iterator

from slurm_hetero.doctor.finding import Finding
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.switch import Switch

# The module refuses this job in words of its own, so nothing is submitted. hetero.lua knows the app's name.
_TEST_JOB = "#!/bin/sh\n#SBATCH --hetero-auto=gpu --hetero-app=slurm-hetero.doctor\n"
_RULES = {
    "absent": "job_submit.lua has none",
    "accepted": "they run first, and accepted a test job",
    "refused": "they run first, and refused a test job, as they may",
}
_REVISIONS = 300  # as in hetero.lua
_USE_THE_LINE = "Put the one line of deploy/slurm/job_submit.lua after the site's own rules"


def check_lua(slurm: Slurm, settings: dict[str, str]) -> Iterator[Finding]:
    if "lua" not in settings.get("JobSubmitPlugins", ""):
        fix = "In slurm.conf, add lua to JobSubmitPlugins"
        yield Finding("Lua module", "fault", "slurmctld runs no job_submit.lua", fix)
        return
    try:
        slurm.test_submission(_TEST_JOB)
        complaint = ""
    except SlurmError as error:
        complaint = str(error)
    rules = re.search(rf"the module ran\. Site's rules: ({'|'.join(_RULES)})", complaint)
    if rules or "a list without cpu" in complaint:
        yield Finding("Lua module", "ok", "it sees marked jobs")
    elif complaint:
        fix = f"If the site's rules refuse it: {_USE_THE_LINE}. Or run doctor as a user who may submit"
        yield Finding("Lua module", "warning", f"not tested, since {complaint}", fix)
    elif not Switch().is_off():
        fix = f"{_USE_THE_LINE}. slurmctld logs why it does not load"
        yield Finding("Lua module", "fault", "it did not see a marked job", fix)
    longest = re.search(r"max_switch_wait=(\d+)", settings.get("SchedulerParameters", ""), flags=re.IGNORECASE)
    if longest and int(longest[1]) < _REVISIONS:
        what = "max_switch_wait cuts its count of a job's updates short, so steering may overwrite an owner's edit"
        yield Finding("Lua module", "warning", what, f"In SchedulerParameters, raise it to {_REVISIONS}, the default")
    if rules:
        yield Finding("site's rules", "ok", _RULES[rules[1]])
