"""The long tables of a part, folded away."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from slurm_hetero.page import Page
from slurm_hetero.survey.findings import Findings
from slurm_hetero.survey.parts import Part
from slurm_hetero.survey.sharing import Sharing, Slowdown
from slurm_hetero.survey.speeds import Difference
from slurm_hetero.survey.wording import app_name, count, model_names, name, share, times

_ROWS = 25
Found = TypeVar("Found", Difference, Slowdown)


def apps_on_models(page: Page, part: Part, differences: Sequence[Difference]) -> None:
    history, own = part.history, [each for each in differences if each.unit == part.unit]
    rows = [
        [
            app_name(history, each.app),
            *(name(history.kinds[kind].removeprefix("gpu:")) for kind in (each.slower, each.faster)),
            times(each.ratio),
            "yes" if each.sure else "no",
            count(each.ratio.pairs),
            "its owner" if each.route is None else f"Slurm, in {name(history.routes[each.route].partition)}",
        ]
        for each in _foremost(own)
    ]
    header = ["app", "slower on", "than on", "by", "sure", "pairs", "model chosen by"]
    _folded(page, "Each app on two models", header, rows, len(own))


def failures(page: Page, found: Findings) -> None:
    part, losses, names = found.source.part, found.source.losses, model_names(found.source.part)
    moves = Counter(
        (int(part.history.app[job]), part.model[job], part.model[losses.reruns[job]])
        for job in losses.run_again(losses.failures).tolist()
    )
    foremost = sorted(moves.items(), key=lambda each: (-each[1] * losses.unfit[each[0][:2]], -each[1]))
    rows = [
        [app_name(part.history, app), names[one], names[other], count(jobs), f"{losses.unfit[app, one]:.0%}"]
        for (app, one, other), jobs in foremost[:_ROWS]
    ]
    header = ["app", "failed on", "then ran on", "jobs", "chance that the model is to blame"]
    _folded(page, "The apps that failed on one model", header, rows, len(moves))


def neighbours(page: Page, part: Part, shared: Sharing) -> None:
    own = [each for each in shared.by_app if each.unit == part.unit]
    rows = [
        [app_name(part.history, each.app), times(each.ratio), "yes" if each.sure else "no", count(each.ratio.pairs)]
        for each in _foremost(own)
    ]
    _folded(page, "Each app beside other jobs", ["app", "its time, over that alone", "sure", "pairs"], rows, len(own))


def nodes(page: Page, shared: Sharing) -> None:
    uses = sorted(((kind, use) for kind, use in shared.by_kind.items() if use.busy), key=lambda each: -each[1].busy)
    rows = [
        [name(kind), count(use.nodes), count(use.busy), share(use.shared / use.busy), f"{use.job_hours / use.busy:.1f}"]
        for kind, use in uses[:_ROWS]
    ]
    _folded(page, "The kinds of node", ["kind", "nodes", "busy node-hours", "shared", "jobs at once"], rows, len(uses))


def _foremost(found: Sequence[Found]) -> list[Found]:
    return sorted(found, key=lambda each: (not each.sure, -each.hours))[:_ROWS]


def _folded(page: Page, title: str, header: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> None:
    if rows:
        with page.folded(title + f" (the {len(rows)} that weigh most, of {total:,})" * (total > len(rows))):
            page.table(header, rows)
