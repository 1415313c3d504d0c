import csv
import sys
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.model.base import HeteroError


def predict(
    runs: Annotated[Path, typer.Option(metavar="FILE", help="CSV of app,device,neighbours,seconds.")],
    queries: Annotated[Path, typer.Option(metavar="FILE", help="CSV of app,device,neighbours.")],
    features: Annotated[Path | None, typer.Option(metavar="FILE", help="CSV of app and numeric columns.")] = None,
) -> None:
    """Print each query's predicted seconds, with a 90% interval from low to high."""
    from slurm_hetero.tables import runs as tables
    from slurm_hetero.tables.names import Spellings
    from slurm_hetero.tables.reader import as_text

    known, asked = tables.read_runs(runs), tables.read_queries(queries)
    described = tables.read_features(features) if features else {}
    if not any(run.owner is None for run in known):
        raise HeteroError(f"{runs}: no runs without an owner below the header. Add at least one")
    from slurm_hetero.predict.predictor import Predictor, company

    spelt = Spellings(known)
    described = {spelt(app): own for app, own in described.items()}
    predictor = Predictor(spelt.runs(known), described)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow((*tables.QUERY_COLUMNS, "seconds", "low", "high"))
    for query in asked:
        estimate = predictor.seconds(spelt(query.app), query.device.lower(), company([*map(spelt, query.neighbours)]))
        numbers = (f"{each:.6g}" for each in (estimate.value, estimate.low, estimate.high))
        writer.writerow((*map(as_text, query.as_written), *numbers))
    untimed = {query.app for query in asked if not predictor.has_times(spelt(query.app))}
    if strangers := sorted(app for app in untimed if spelt(app) not in described):
        print(f"slurm-hetero: no times or features, so only a guess, for: {', '.join(strangers[:10])}", file=sys.stderr)
