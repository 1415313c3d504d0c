"""The survey's page: the verdict, the figures behind it, what each part loses today, and what was assumed."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from slurm_hetero.accounting.export import left_out_notes
from slurm_hetero.model.device import CPU
from slurm_hetero.model.text import counted, span
from slurm_hetero.page import Page
from slurm_hetero.survey import plots, tables, verdict
from slurm_hetero.survey.findings import WORTH_HOURS, WORTH_JOBS, WORTH_SECONDS, WORTH_WAIT, Findings, known_figures
from slurm_hetero.survey.history import History
from slurm_hetero.survey.parts import MOST_MODELS
from slurm_hetero.survey.sharing import Sharing
from slurm_hetero.survey.speeds import differences
from slurm_hetero.survey.wording import (
    AS_ASKED,
    NOW,
    UNPINNED,
    count,
    model_names,
    ranged,
    share,
    share_of_hours,
    times,
)


def survey_page(history: History, shared: Sharing, parts: Sequence[Findings]) -> Page:
    page, by_app = Page("Would slurm-hetero pay on this cluster?"), differences(history)
    page.verdict(verdict.headline(parts), list(verdict.reasons(parts)))
    first, last = (datetime.fromtimestamp(each, UTC) for each in (history.start.min(), history.end.max()))
    users = len({app.user for app in history.apps} - {""})
    owners = f" of {counted(users, 'user')}" if users else ""
    page.text(
        f"From Slurm's accounting, {first:%Y-%m-%d} to {last:%Y-%m-%d}: {counted(len(history.start), 'job')}"
        f"{owners}, on {counted(len(history.node_kinds), 'node')}. "
        "Brackets and black lines are 95% ranges."
    )
    for found in parts:
        _gains(page, found)
    for found in parts:
        page.heading(f"What {found.source.part.name} jobs lose today")
        _speeds(page, found)
        tables.apps_on_models(page, found.source.part, by_app)
        if len(found.source.part.kinds) > 1:
            _pinning(page, found)
            _losses(page, found)
        _neighbours(page, found, shared)
    page.heading("What was assumed")
    _assumed(page, parts)
    _doubts(page, history, parts, users)
    tables.nodes(page, shared)
    return page


def _gains(page: Page, found: Findings) -> None:
    part = found.source.part
    page.heading(f"{counted(len(part.all_jobs), f'{part.name} job')}, {count(part.hours)} {part.hours_name}")
    cases = {NOW: found.now, AS_ASKED: found.as_asked.figures} | (
        {UNPINNED: found.unpinned.figures} if found.unpinned else {}
    )
    plots.gains(page, found, cases)
    known, unknown = known_figures(part.history), "not in the export"
    rows = [
        [
            case,
            "" if case == NOW else ranged(each.hours_saved),
            ranged(each.wait, span) if "wait" in known else unknown,
            ranged(each.lost) if "lost" in known else unknown,
        ]
        for case, each in cases.items()
    ]
    page.table(["", f"{part.hours_name} saved", "mean wait", "jobs lost"], rows, wraps=False)


def _speeds(page: Page, found: Findings) -> None:
    speeds, names = found.source.speeds, model_names(found.source.part)
    page.subheading("The models' speeds")
    if len(names) < 2:
        page.text(
            f"There is nothing to compare: {f'the only model is {names[0]}' if names else 'each job had several'}."
        )
        return
    left = set(range(len(names)))
    while len(models := sorted(left & set(np.flatnonzero(speeds.compared[min(left, default=0)]).tolist()))):
        left -= set(models)
        if len(models) == 1:
            page.text(f"Too few like jobs ran on {names[models[0]]} and on another model to compare it.")
            continue
        models.sort(key=speeds.logs.__getitem__)
        fastest = next(each for each in models if speeds.compared[each, models].all())
        plots.speeds(page, found, models, fastest)
        ratios = ", ".join(
            f"{times(speeds.ratio(each, fastest))} on {names[each]}" for each in models if each != fastest
        )
        page.text(f"Against its time on {names[fastest]}, the usual app takes {ratios}.")
    if speeds.apps_differ:
        page.text(
            f"Apps differ from that by about {np.expm1(speeds.spread):.0%}, so it matters which gets which model."
        )
    elif not speeds.differ and speeds.compared.sum() > len(names):
        page.text("No difference is sure.")


def _pinning(page: Page, found: Findings) -> None:
    part, cost = found.source.part, found.pinning
    page.subheading("Pinning")
    if not part.history.says_requests or not part.pinned.any():
        page.text(
            "No job is pinned to a model."
            if part.history.says_requests
            else "The export does not say which jobs are pinned."
        )
        return
    if cost.waited:
        plots.pinning(page, found)
    page.text(
        f"{share(part.pinned.sum() / len(part.all_jobs))} of jobs are pinned: their partition, constraint or GPU type "
        "keeps them from a model on which they would fit."
    )
    if not part.history.says_waits:
        return
    page.text(
        f"They waited {count(cost.waited)} hours in all, and "
        f"{count(cost.beside_idle)} of those beside an idle node of such a model. They could have filled "
        f"{count(cost.wanted)} idle {part.hours_name}, beside the {count(part.hours)} that were used."
    )


def _losses(page: Page, found: Findings) -> None:
    part, losses, hours = found.source.part, found.source.losses, found.source.part.history.hours
    page.subheading("Timeouts and failures")
    if not part.history.says_losses:
        page.text("The export does not say how jobs ended.")
        return
    proven, moved = losses.run_again(losses.timeouts), losses.run_again(losses.failures)
    if len(losses.timeouts) or losses.count.value >= 1:
        by_model = {
            f"{part.hours_name} in timeouts on a slow model": (losses.timeouts, hours[losses.timeouts]),
            "failures for which the model is to blame": (losses.failures, losses.blame[losses.failures]),
        }
        plots.losses(
            page,
            found,
            {
                title: np.bincount(part.model[jobs], each, len(part.kinds)).astype(float)
                for title, (jobs, each) in by_model.items()
            },
        )
    page.text(
        f"{counted(len(losses.timeouts), 'job')} ran out of time on a model that is surely slower than another, after "
        f"{count(hours[losses.timeouts].sum())} {part.hours_name}. Of those, {count(len(proven))} were then run "
        f"to their end on a faster model, so their {count(hours[proven].sum())} {part.hours_name} count as lost. "
        "The others may have saved their work, or been too long for any model."
        if len(losses.timeouts)
        else "No job ran out of time on a model that is surely slower than another."
    )
    if not part.history.has_states:
        return
    page.text(
        f"{counted(len(losses.failures), 'job')} failed within five minutes. After {count(len(moved))} of those, "
        "the same app ran on another model, which may be chance. "
        "By how each app fares elsewhere, the model is to blame for "
        f"{ranged(losses.count.onto(-len(proven), least=0))} of the failures."
        if len(losses.failures)
        else "No job failed within five minutes, as one does on a model that it cannot use."
    )
    tables.failures(page, found)


def _neighbours(page: Page, found: Findings, shared: Sharing) -> None:
    part = found.source.part
    page.subheading("Neighbours")
    if slowed := found.source.slowdowns:
        lost = ranged(share_of_hours(part, found.lost_to_neighbours), share)
        page.text(
            f"{counted(len(slowed), 'app')} surely ran slower beside others, which took {lost} of {part.hours_name}."
        )
    elif any(each.unit == part.unit for each in shared.by_app):
        page.text("No app is surely slower beside other jobs, so none is taken to be.")
    elif shared.crowded[part.all_jobs].any():
        page.text("No app has enough like jobs that started alone and beside others, so none is taken to be slowed.")
    else:
        page.text("None of these jobs started beside another.")
    tables.neighbours(page, part, shared)


def _assumed(page: Page, parts: Sequence[Findings]) -> None:
    page.text(
        f"A gain is worth a trial if its whole range is a gain, and it comes to {WORTH_HOURS:.0%} of the hours, or "
        f"{WORTH_WAIT:.0%} of the mean wait and {span(WORTH_SECONDS)}, or one job in {1 / WORTH_JOBS:.0f}. "
        "An app is one user's jobs with one name. A job is lost if it fails or times out because its model of GPU or "
        "CPU does not suit it. An hour counts the same on every model, whatever it is billed."
    )
    if replays := [
        f"{count(jobs)} {each.source.part.name} jobs"
        for each in parts
        if (jobs := each.as_asked.replayed or (each.unpinned and each.unpinned.replayed))
    ]:
        page.text(
            f"Samples with {' and '.join(replays)} were played on a simulated Slurm, with and without "
            "slurm-hetero's own scheduler, and the changes were scaled up. Each sample is a few nodes of each model, "
            "and a stretch of the jobs that ran on them. Every job has --hetero-auto, prints no progress, and keeps "
            "its own request. The scheduler is told no speeds: it knows only how the apps' earlier jobs ended."
        )
        page.text(
            "A replay has no priorities, QOS or billing. Interactive and multi-node jobs keep their model. "
            "The ranges cover chance and the doubt in the speeds, and not these differences. Waits are the least sure, "
            "since a few nodes queue otherwise than many."
        )
    for found in parts:
        if not found.as_asked.replayed:
            page.text(
                f"{found.source.part.name} jobs were not replayed as they are, since nothing was found to act on. "
                "Their ranges are the most that a choice of model might save or cost."
            )
    if any(each.unpinned for each in parts):
        page.text(
            "If users stopped pinning, slurm-hetero could give a job any model on which it fits, in any partition. "
            "Owners pin for reasons, so one app in three is taken to fail on a slower model that it never used."
        )
    page.text(
        "Accounting does not say how much work a job did, so speeds come from pairs of like jobs. Where owners send "
        "larger jobs to one model, it seems slower than it is. A node that was down counts as idle."
    )


def _doubts(page: Page, history: History, parts: Sequence[Findings], users: int) -> None:
    guessed = history.guessed_nodes
    unseen = max(1 - history.hours[each.source.part.jobs].sum() / max(each.source.part.hours, 1e-9) for each in parts)
    doubts = {
        f"Nodes whose model is guessed from their names: {guessed:,}. For an export, give --nodes.": guessed,
        "The export has no State, so a job that failed early is taken to have completed.": not history.has_states,
        "The export has neither Eligible nor Submit, so no job is taken to have waited.": not history.says_waits,
        "The export lacks User or JobName, so unlike jobs are compared, and the speeds may be wrong.": (
            not users or not any(app.name for app in history.apps)
        ),
        "The export lacks ReqTRES or Constraints, so every job keeps its model.": not history.says_requests,
        "Slurm does not account for the types of some GPUs, so a request for one does not show. Such a job keeps to "
        "the models on which its app ran. Add each type, as in gres/gpu:a100, to AccountingStorageTRES.": any(
            route.hides_model for route in history.routes
        ),
        f"Up to {share(unseen)} of a part's hours are taken to gain nothing: their jobs ran on several models at once, "
        f"or on none of the {MOST_MODELS} that were used most.": unseen > 0.01,
        "All of the jobs are one user's. If PrivateData hides the others, nodes are less idle than this page "
        "says. Have an operator make the export.": users == 1,
        "No job shows a GPU, though some nodes have one. Add gres/gpu to AccountingStorageTRES.": (
            history.units == [CPU] and any(kind.models for kind in history.node_kinds.values())
        ),
        **dict.fromkeys(left_out_notes(history.left_out), True),
    }
    for doubt in (doubt for doubt, holds in doubts.items() if holds):
        page.text(doubt)
