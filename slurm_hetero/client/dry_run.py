"""Says where a script would go now, and submits nothing."""

from pydantic import ValidationError

from slurm_hetero.client.drafts import draft_of, why_left
from slurm_hetero.client.explain import Explanation
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.client.submission import narrow_request, other_clusters
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.draft import Draft
from slurm_hetero.model.narrowing import Narrowing
from slurm_hetero.naming.script import read_script
from slurm_hetero.slurm import plugstack
from slurm_hetero.slurm.client import Slurm, Tested
from slurm_hetero.slurm.script import Script


def explain_script(script: Script, url: str) -> Explanation:
    options, slurm = script.options, Slurm()
    if "hetjob" in options:
        return _explanation("It would be left to Slurm, since it is a heterogeneous job.")
    tested = slurm.test_submission(script.text)
    if other := other_clusters(tested.options):
        raise HeteroError(f"{script.path} is for the cluster {other}. Run this on one of its hosts")
    if (
        why := "it has --hetero-auto=off"
        if options.get("hetero-auto") == "off"
        else why_left(tested.options, tested.node_count)
    ):
        return _explanation(f"It would be left to Slurm, since {why}.")
    default_seconds = next((each.default_seconds for each in slurm.partitions() if each.name == tested.partition), None)
    try:
        narrowing = _narrowing(script, tested, slurm, url)
        draft = _draft(script, tested, default_seconds, narrowing)
    except (ValidationError, ValueError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise HeteroError(f"{script.path}: an #SBATCH line cannot be read ({cause}). Correct it") from error
    decision = ServiceClient(url).dry_run(draft)
    start = "Submitted now" if "hetero-auto" in options else "Submitted now with --hetero-auto"
    what = "each of its tasks" if "array" in tested.options else "it"
    if decision.chosen and decision.outcome != "left":
        summary = f"{start}, {what} would be {decision.outcome} to {decision.chosen.device} on {decision.chosen.node}"
    else:
        summary = f"{start}, {what} would not be steered to one node"
    unknown = f" It is kept off {narrowing.unknown}, where the GPUs' memory is not known." if narrowing.unknown else ""
    return Explanation(job="", summary=f"{summary}: {decision.why}.{unknown}", nodes=(), decision=decision)


def _explanation(summary: str) -> Explanation:
    return Explanation(job="", summary=summary, nodes=(), decision=None)


def _devices(script: Script) -> tuple[str, ...]:
    return tuple(filter(None, script.options.get("hetero-auto", "").split(",")))


def _narrowing(script: Script, tested: Tested, slurm: Slurm, url: str) -> Narrowing:
    """sbatch prints its options before the plugin has changed them."""
    size = script.options.get("hetero-gpu-mem", "")
    table = size and plugstack.setting(plugstack.plugin_line(plugstack.plugstack_path(slurm.settings())), "gpu_memory")
    return narrow_request(tested.options, _devices(script), size, table or "", url)


def _draft(script: Script, tested: Tested, default_seconds: float | None, narrowing: Narrowing) -> Draft:
    """sbatch has read the options, all but our own."""
    own, tested = script.options, tested._replace(options=tested.options | narrowing.changes_to(tested.options))
    size = float(own["hetero-size"]) if "hetero-size" in own else None
    reading, app = read_script(script.text), own.get("hetero-app") or None
    draft = draft_of(tested, default_seconds, reading, _devices(script), app, size)
    own_fields: dict[str, object] = {
        "variants": own.get("hetero-variant", "").split(),
        "gpu_models": narrowing.gpu_models,
    }
    own_fields["watched"] = "\nNXF_ENTRY=" in script.text and "\n#SBATCH -p " in script.text  # as in hetero.lua
    return Draft.model_validate(dict(draft) | own_fields)
