"""`python -m slurm_hetero.slurm.pyslurm_worker`: answers each line of JSON on its input with one on its output."""

import json
import sys
from typing import Any

import pyslurm


def _script(job: int) -> str | None:
    try:
        return str(pyslurm.Job(job).get_batch_script())[: 64 * 1024]
    except pyslurm.RPCError:
        return None


def _update(job: int, changes: dict[str, Any]) -> str | None:
    try:
        pyslurm.Job(job).modify(pyslurm.JobSubmitDescription(**changes))
    except pyslurm.RPCError as error:
        return str(error)
    return None


def main() -> None:
    calls: dict[str, Any] = {
        "version": lambda: pyslurm.__version__,
        "script": _script,
        "update": _update,
    }
    answers, sys.stdout = sys.stdout, sys.stderr  # pyslurm has a stray print
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            answer = {"answers": [calls[name](*each) for each in arguments]}
        except Exception as error:
            answer = {"error": [repr(error)]}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
