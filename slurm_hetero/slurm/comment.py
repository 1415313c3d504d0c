"""The mark as one word of a job's AdminComment: `hetero1:KEY=VALUE;KEY=VALUE`. hetero.lua writes the first one."""

import functools
import math
import re
from urllib.parse import quote, unquote

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Mark
from slurm_hetero.model.variant import Variant
from slurm_hetero.slurm import words
from slurm_hetero.slurm.variants import read_variant, variant_text

PREFIX = "hetero1:"
_WORD = re.compile(rf"(?:^|\s){PREFIX}(\S*)")


@functools.lru_cache(maxsize=256)  # an array's tasks share one
def read_comment(comment: str) -> tuple[Mark | None, str]:
    """The mark, and the rest of the comment. Raises ValueError for a damaged mark."""
    matches = list(_WORD.finditer(comment))
    if not matches:
        return None, comment
    match = matches[-1]
    fields = {key: unquote(value) for key, _, value in (part.partition("=") for part in match[1].split(";"))}
    mark = Mark(
        devices=_names(fields.get("devices", "")),
        app=fields.get("app"),
        own_partition="own_partition" in fields,
        watched="watched" in fields,
        own_batch_node="own_batch_node" in fields,
        gate=int(fields["gate"]) if "gate" in fields else None,
        until=int(fields["until"]) if "until" in fields else None,
        to=words.host_set(fields.get("to", "")),
        barred=words.host_set(fields.get("barred", "")),
        pinned="pinned" in fields,
        excluded_before=words.host_set(fields.get("excluded_before", "")),
        excluded_digest=fields.get("excluded_digest"),
        partitions_before=_names(fields.get("partitions_before", "")),
        moved_to=fields.get("moved_to"),
        options=_names(fields["options"]) if "options" in fields else None,
        yields="yields" in fields,
        size=_size(fields["size"]) if "size" in fields else None,
        variants=_variants(fields.get("variants", "")),
        gpu_models=_names(fields.get("gpu_models", "")),
        late_gate="late_gate" in fields,
        restarts=int(fields.get("restarts", 0)),
        retry="retry" in fields,
        rescued_from=fields.get("rescued_from"),
        rescued_for=Failure(fields["rescued_for"]) if "rescued_for" in fields else None,
        unfit=words.host_set(fields.get("unfit", "")),
    )
    return mark, (comment[: match.start()] + comment[match.end() :]).strip()


def write_comment(mark: Mark, site_comment: str) -> str:
    fields = {
        "devices": ",".join(mark.devices),
        "app": mark.app,
        "size": mark.size,
        "variants": "+".join(map(variant_text, mark.variants)),
        "gpu_models": ",".join(mark.gpu_models),
        "options": ",".join(mark.options or ()),
        "own_partition": int(mark.own_partition),
        "watched": int(mark.watched),
        "own_batch_node": int(mark.own_batch_node),
        "gate": mark.gate,
        "late_gate": int(mark.late_gate),
        "restarts": mark.restarts,
        "retry": int(mark.retry),
        "rescued_from": mark.rescued_from,
        "rescued_for": mark.rescued_for,
        "unfit": words.host_list(mark.unfit),
        "until": mark.until,
        "to": words.host_list(mark.to),
        "barred": words.host_list(mark.barred),
        "pinned": int(mark.pinned),
        "yields": int(mark.yields),
        "excluded_before": words.host_list(mark.excluded_before),
        "excluded_digest": mark.excluded_digest,
        "partitions_before": ",".join(mark.partitions_before),
        "moved_to": mark.moved_to,
    }
    written = (key for key, value in fields.items() if value or (key == "options" and mark.options is not None))
    word = PREFIX + ";".join(f"{key}={quote(str(fields[key]), safe=',:[]')}" for key in written)
    return f"{site_comment} {word}".lstrip()


@functools.lru_cache(maxsize=1024)
def _variants(text: str) -> tuple[Variant, ...]:
    """A client can bypass the plugin's check. Its job must still be seen."""
    try:
        return tuple(map(read_variant, text.split("+"))) if text else ()
    except ValueError:
        return ()


def _size(text: str) -> float | None:
    return size if 0 < (size := float(text)) < math.inf else None


@functools.lru_cache(maxsize=1024)
def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()
