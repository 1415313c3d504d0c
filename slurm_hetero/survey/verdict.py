"""The verdict, in plain words."""

from collections.abc import Iterator, Sequence

from slurm_hetero.model.text import span
from slurm_hetero.survey.findings import FEWEST_JOBS, WORTH_HOURS, Case, Findings, Verdict
from slurm_hetero.survey.wording import count, ranged, share, share_of_hours

_HEADLINES = {
    Verdict.TOO_FEW_JOBS: "Too few jobs to tell. Survey a longer history.",
    Verdict.TOO_LITTLE: "Too little to be worth installing.",
    Verdict.NONE_FOUND: "Nothing to gain was found, though this history is too short to be sure.",
    Verdict.NOT_CLEAR: "Not clear. This history shows no sure gain, and does not rule one out.",
    Verdict.WORTH_IT: "Worth a trial.",
}


def headline(parts: Sequence[Findings]) -> str:
    verdict = max(each.as_asked.verdict for each in parts)
    if verdict is not Verdict.WORTH_IT and any(each.unpinned and each.unpinned.gains for each in parts):
        if not parts[0].source.part.history.says_requests:
            return "Worth a trial if jobs may run on any model. The export does not say if they may."
        if verdict is Verdict.TOO_LITTLE:
            return "Too little to be worth installing, unless users stop pinning jobs to a model."
        return "Worth a trial if users stop pinning jobs to a model. Otherwise it is not clear."
    has_a_price = any(each.as_asked.gains and each.as_asked.costs for each in parts)
    return "Worth a trial, at a price." if has_a_price else _HEADLINES[verdict]


def reasons(parts: Sequence[Findings]) -> Iterator[str]:
    for found in parts:
        part, as_asked, cost = found.source.part, found.as_asked, found.pinning
        yield f"{part.name} jobs: {_outcome(found, as_asked) if as_asked.replayed else _why_no_replay(found)}"
        if found.unpinned and _adds_to(as_asked, found.unpinned):
            yield f"If users stopped pinning: {_outcome(found, found.unpinned)}{_more_lost(as_asked, found.unpinned)}"
        elif part.history.says_requests and cost.wanted >= WORTH_HOURS * part.hours > 0:
            beside_idle = share(cost.beside_idle / cost.waited)
            yield f"{part.name} jobs that are pinned to a model did {beside_idle} of their waiting beside idle nodes."
    if any(each.as_asked.replayed or each.unpinned for each in parts):
        yield "These estimates are from a simulation, in which all jobs use slurm-hetero."


def _adds_to(as_asked: Case, unpinned: Case) -> bool:
    said, figures = as_asked.gains + as_asked.costs, as_asked.figures._asdict()
    return any(
        name not in said or not figures[name].low <= getattr(unpinned.figures, name).value <= figures[name].high
        for name in unpinned.gains + unpinned.costs
    )


def _more_lost(as_asked: Case, unpinned: Case) -> str:
    """The price of unpinning, which need not show against today's losses."""
    lost = unpinned.figures.lost
    if "lost" in unpinned.gains + unpinned.costs or lost.value <= max(1, as_asked.figures.lost.high):
        return ""
    return f" But more jobs might then be lost on an unsuitable model: {ranged(lost)}."


def _outcome(found: Findings, case: Case) -> str:
    part, now, ours = found.source.part, found.now, case.figures
    saved = share_of_hours(part, ours.hours_saved)
    hours = f"save {ranged(saved, share)} of" if saved.value >= 0 else f"add {ranged(saved.onto(0, -1), share)} to"
    clauses = {
        "hours_saved": f"{hours} the {part.hours_name}",
        "wait": f"{'cut' if ours.wait.value < now.wait.value else 'raise'} the mean wait "
        f"from {span(now.wait.value)} to {ranged(ours.wait, span)}",
        "lost": f"{'cut' if ours.lost.value < now.lost.value else 'raise'} the number of jobs that fail or time out "
        f"on an unsuitable model from {count(now.lost.value)} to {ranged(ours.lost)}",
    }
    gains, costs = (", and ".join(clauses[name] for name in names) for names in (case.gains, case.costs))
    if gains:
        return f"slurm-hetero would {gains}." + f" But it would also {costs}." * bool(costs)
    if costs:
        return f"no gain is sure, and slurm-hetero would {costs}."
    if case.verdict is Verdict.TOO_LITTLE:
        most = f"{share(max(0, saved.high))} of the {part.hours_name}"
        return f"little to gain. At the most, {most} would be saved, and hardly any waits or jobs."
    return f"no large gain is sure. slurm-hetero might {clauses['hours_saved']}. More --replays may settle it."


def _why_no_replay(found: Findings) -> str:
    source, part = found.source, found.source.part
    if found.as_asked.verdict is Verdict.TOO_FEW_JOBS:
        return f"there are fewer than {FEWEST_JOBS}."
    crowds = "no app loses much beside other jobs"
    if len(part.kinds) == 1:
        guessed = " The model is guessed from the nodes' names: give --nodes to be sure."
        is_guess = part.history.guessed_nodes > 0 and "gpu:" not in part.labels[0]
        return f"little to gain. They all ran on one model, and {crowds}.{guessed * is_guess}"
    if not part.history.says_requests:
        return "the export does not say which models they may use. Export ReqTRES and Constraints too."
    if found.as_asked.verdict is Verdict.NOT_CLEAR:
        return "too few like jobs ran on two models to compare them. A longer history may have more."
    if found.as_asked.verdict is Verdict.NONE_FOUND:
        most = share(found.as_asked.figures.hours_saved.high / part.hours)
        return f"no model is surely faster than another, and {crowds}. At the most, {most} of the hours might be saved."
    hours, has_choice = part.history.hours[part.jobs], source.choices(part.jobs, unpinned=False).sum(axis=1) > 1
    if (free := hours[has_choice].sum() / max(part.hours, 1e-9)) < 2 * WORTH_HOURS:
        return f"little to gain. Jobs with a choice of model took only {share(free)} of the hours, and {crowds}."
    return f"little to gain. The models are about as fast as each other, and {crowds}."
