"""Says where a script would go now, and what its app's jobs have taken. It submits nothing."""

import contextlib
import time

from pydantic import ValidationError

from slurm_hetero.client.drafts import draft_of, why_left
from slurm_hetero.client.explain import Explanation
from slurm_hetero.client.history import History, history_of
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.client.submission import narrow_request, other_clusters
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.draft import Draft
from slurm_hetero.model.job import NEVER_SECONDS
from slurm_hetero.model.narrowing import Narrowing
from slurm_hetero.model.node import Partition
from slurm_hetero.naming.script import read_script
from slurm_hetero.slurm import plugstack, words
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.sbatch import Tested, try_out
from slurm_hetero.slurm.sbatch_options import HETJOB
from slurm_hetero.slurm.script import Script

_SOON_SECONDS = 60  # Slurm's estimate of a start includes the gate


class DryRun(Explanation):
    """`nodes` are those that Slurm would choose, where that is left to it."""

    history: History | None = None


def explain_script(script: Script, url: str) -> DryRun:
    options, slurm, service = script.options, Slurm(), ServiceClient(url)
    tested = try_out(script)
    if HETJOB in options:
        return _left("It would be left to Slurm, since it is a heterogeneous job.", tested)
    if other := other_clusters(tested.options):
        raise HeteroError(f"{script} is for the cluster {other}. Run this on one of its hosts")
    partition = next((each for each in slurm.partitions() if each.name == tested.partition), None)
    if "ntasks-per-gpu" in tested.options:  # see requests.with_fewest_nodes
        tested = tested._replace(node_count=int(tested.options.get("nodes", "1").partition("-")[0]))
    is_off = options.get("hetero-auto") == "off"
    if why := "it has --hetero-auto=off" if is_off else why_left(tested.options, tested.node_count):
        history = None
        with contextlib.suppress(HeteroError, ValueError):  # Slurm alone can say where it would go
            draft = _draft(script, tested, partition, Narrowing())
            app = service.dry_run(draft.model_copy(update={"constraint": ""})).app  # only the service can name it
            history = history_of(service, app, draft, partition)
        return _left(f"It would be left to Slurm, since {why}.", tested, history=history)
    try:
        narrowing = _narrowing(script, tested, slurm, url)
        draft = _draft(script, tested, partition, narrowing)
    except ValueError as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise HeteroError(f"{script}: an option cannot be read ({cause}). Correct it") from error
    decision = service.dry_run(draft)
    history = history_of(service, decision.app, draft, partition)
    start = "Submitted now" if "hetero-auto" in options else "Submitted now with --hetero-auto"
    what = "each of its tasks" if "array" in tested.options else "it"
    unknown = f" It is kept off {narrowing.unknown}, where the GPUs' memory is not known." if narrowing.unknown else ""
    if decision.chosen and decision.outcome != "left":
        summary = f"{start}, {what} would be {decision.outcome} to {decision.chosen.device} on {decision.chosen.node}"
    else:
        summary = f"{start}, {what} would not be steered to one node"
    summary += f": {decision.why}.{unknown}"
    if decision.outcome == "left":
        return _left(summary, tested, decision, history)
    return DryRun(job="", summary=summary, nodes=(), decision=decision, history=history)


def _left(summary: str, tested: Tested, decision: Decision | None = None, history: History | None = None) -> DryRun:
    has_counts = not set("*[").isdisjoint(tested.options.get("constraint", ""))
    if has_counts or (decision and decision.kept_off):  # its estimate ignores these
        return DryRun(job="", summary=summary, nodes=(), decision=decision, history=history)
    summary += f" Slurm would put it on {words.host_list(tested.nodes)}"
    summary += f", in the partition {tested.partition}" if tested.partition else ""
    if _SOON_SECONDS < tested.start - time.time() < NEVER_SECONDS:
        summary += time.strftime(", by %Y-%m-%d %H:%M", time.localtime(tested.start))
    return DryRun(job="", summary=f"{summary}.", nodes=tested.nodes, decision=decision, history=history)


def _devices(script: Script) -> tuple[str, ...]:
    return tuple(each for each in script.options.get("hetero-auto", "").split(",") if each not in ("", "off"))


def _narrowing(script: Script, tested: Tested, slurm: Slurm, url: str) -> Narrowing:
    """sbatch prints its options before the plugin has changed them."""
    size = script.options.get("hetero-gpu-mem", "")
    table = size and plugstack.setting(plugstack.plugin_line(plugstack.plugstack_path(slurm.settings())), "gpu_memory")
    return narrow_request(tested.options, _devices(script), size, table or "", url)


def _draft(script: Script, tested: Tested, partition: Partition | None, narrowing: Narrowing) -> Draft:
    """sbatch has read the options, all but our own."""
    own, tested = script.options, tested._replace(options=tested.options | narrowing.changes_to(tested.options))
    size = float(own["hetero-size"]) if "hetero-size" in own else None
    reading, app = read_script(script.text), own.get("hetero-app") or None
    draft = draft_of(tested, partition.default_seconds if partition else None, reading, _devices(script), app, size)
    own_fields = {
        "variants": own.get("hetero-variant", "").split(),
        "gpu_models": narrowing.gpu_models,
        "watched": "\nNXF_ENTRY=" in script.text and "\n#SBATCH -p " in script.text,  # as in hetero.lua
    }
    return Draft.model_validate(dict(draft) | own_fields)
