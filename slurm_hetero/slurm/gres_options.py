"""The options by which sbatch, srun and salloc ask for accelerators."""

import re
from collections.abc import Mapping

from slurm_hetero.model.resources import Gres
from slurm_hetero.slurm import words

COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")  # each takes [MODEL:]COUNT
_LISTS = ("gres", "tres-per-task")
ALL = (*COUNTS, *_LISTS, "ntasks-per-gpu")


def accelerators_asked(options: Mapping[str, str]) -> list[tuple[str, Gres]]:
    """Each with the option that asks for it."""
    found = [
        (option, gres)
        for option in (*COUNTS, *_LISTS)
        for entry in words.names(options.get(option, ""))
        for gres in _read(option, entry)
        if gres.is_accelerator and gres.count
    ]
    if "ntasks-per-gpu" in options and not found:  # slurmctld works the GPUs out from the tasks
        return [("ntasks-per-gpu", Gres("gpu", None, 1))]
    return found


def with_gpu(options: Mapping[str, str]) -> dict[str, str]:
    others = [entry for entry in words.names(options.get("gres", "")) if entry.lower() != "none"]
    return {"gres": ",".join([*map(_bare, others), "gpu:1"])}


def with_model(options: Mapping[str, str], name: str, model: str) -> dict[str, str]:
    """The options that ask for this GRES with no model, with the model put in."""
    changed = {}
    for option in {option for option, gres in accelerators_asked(options) if gres[:2] == (name, None)}:
        if option in (*COUNTS, *_LISTS):
            changed[option] = ",".join(_named(option, entry, name, model) for entry in words.names(options[option]))
    return changed


def _named(option: str, entry: str, name: str, model: str) -> str:
    count = next((gres.count for gres in _read(option, entry) if gres[:2] == (name, None)), None)
    if option in COUNTS:
        return entry if count is None else f"{model}:{count}"
    if option == "gres":
        return _bare(entry) if count is None else f"{name}:{model}:{count}"
    return entry if count is None else entry.replace(name, f"{name}:{model}", 1)


def _read(option: str, entry: str) -> tuple[Gres, ...]:
    return words.gres_list(f"gpu:{entry}" if option in COUNTS else entry)


def _bare(entry: str) -> str:
    """The commands print --gres with a prefix, and add another to what they are given."""
    return re.sub("^gres[:/]", "", entry)
