"""Scripts that a tool writes. They all run the tool's own worker, so the work is named by what else they say."""

import re

_WORKERS = {
    "submitit": r"submitit\.core\._submit",
    "dask": r"distributed\.cli\.dask_worker|\bdask[- ]worker\b",
    "parsl": r"process_worker_pool|\bparsl\.\w+",
    "batchtools": r"batchtools::doJobCollection",
    "clustermq": r"clustermq:::worker",
    "rslurm": r"slurm_run\.R",
    "toil": r"_toil_worker",
}
_ANY_WORKER = re.compile("|".join(f"(?P<{tool}>{pattern})" for tool, pattern in _WORKERS.items()))
_SAYS_NOTHING = re.compile(
    rf"|{'|'.join(_WORKERS)}|slurm|logs?|outputs?|out|runs?|multirun|jobs?|worker|block|tmp|temp|scratch|home|work|data"
    r"|results?|checkpoints?|experiments?|exps?|users?|projects?"
)


def generated_name(script: str) -> str | None:
    if match := re.search(r"^(?:# NEXTFLOW TASK: |### name: ')([\w:.-]+)", script, flags=re.MULTILINE):
        return f"nextflow {match[1]}"
    if match := re.search(r'^# properties = \{.*?"(?:rule|groupid)": "([\w.-]+)"', script, flags=re.MULTILINE):
        return f"snakemake {match[1]}"
    if "snakemake" in script and (match := re.search(r"--(?:target-jobs|allowed-rules)[ =]['\"]?([\w.-]+)", script)):
        return f"snakemake {match[1]}"
    if match := re.search(r"/call-(\w+)/(?:[\w-]+/){0,2}execution/script", script):
        return f"cromwell {match[1]}"
    if match := re.search(r"^#SBATCH +--job-name=parsl\.(\S+)\.block-\d", script, flags=re.MULTILINE):
        return f"parsl {match[1]}"
    if (worker := _ANY_WORKER.search(re.sub(r"(?m)^[ \t]*#.*", "", script))) is None:
        return None
    job_names = re.findall(r"^#SBATCH +(?:--job-name[= ]|-J *)['\"]?([\w.-]+)", script, flags=re.MULTILINE)
    folders = re.findall(r"submitit\.core\._submit +['\"]?([^\s'\"]+)", script)
    parts = [*job_names[-1:], *reversed("".join(folders[:1]).split("/"))]
    return " ".join(filter(None, (worker.lastgroup, next(filter(None, map(_telling_part, parts)), None))))


def _telling_part(name: str) -> str:
    """Without numbers, dates and ids, which differ from job to job."""
    words = (each for each in re.split(r"[._-]", name) if not re.fullmatch(r"v?\d+|%.*|(?=.*\d)[\da-f]{6,}", each))
    kept = list(filter(None, words))
    return "" if all(_SAYS_NOTHING.fullmatch(each.lower()) for each in kept) else "_".join(kept)
