"""An explanation, laid out for a terminal."""

import time
from collections.abc import Mapping

from slurm_hetero.cli.terminal import plain_console, plain_table, short_time
from slurm_hetero.client.explain import Explanation
from slurm_hetero.diagnose.units import duration
from slurm_hetero.model.decision import Option
from slurm_hetero.slurm.words import host_list

_SOURCES = {
    "output": "the progress printed by {count} job{s}",
    "progress": "the $HETERO_PROGRESS of {count} job{s}",
    "wall": "the wall time{s} of {count} job{s}",
    "timeout": "the timeout{s} of {count} job{s}",
    "profile": "{count} profiled run{s}",
    "core-wait": "{count} measured wait{s} for a core",
    "instructions": "{count} count{s} of instructions",
    "kernels": "{count} timing{s} of OpenCL kernels",
    "gpu-activity": "{count} measure{s} of GPU activity",
}
_IMPORTED = "{count} imported run{s}"


def print_explanation(explanation: Explanation) -> None:
    console = plain_console()
    console.print(explanation.summary, soft_wrap=True)
    decision = explanation.decision
    if decision is None:
        return
    if decision.app:
        console.print(f"App: {decision.app.removeprefix(f'{decision.user}/')}")
    if decision.learned_from:
        console.print(f"Learned from: {runs_in_words(decision.learned_from)}.", soft_wrap=True)
    if decision.saving and decision.saving >= 0.005:
        console.print(f"Predicted saving, to it and its neighbours: {decision.saving:.0%} of its run time.")
    is_past = bool(explanation.job)  # a dry run has no id
    if is_past and (decision.chosen or decision.rejected):
        console.print(f"\nAs it was weighed {short_time(max(0.0, time.time() - decision.time))} ago:")
    if decision.chosen:
        table = plain_table(
            "node", "device", "wait" + " then" * is_past, "time (90%)", "slowdown", "billing", "verdict"
        )
        for option in (decision.chosen, *decision.runners_up):
            table.add_row(*_row(option))
        console.print(*[""] * (not is_past), table, sep="")
    for rejection in decision.rejected:
        more = rejection.count - len(rejection.nodes)
        console.print(f"Not {host_list(rejection.nodes)}{f' and {more} more' if more else ''}: {rejection.reason}.")


def runs_in_words(runs: Mapping[str, int]) -> str:
    learned = (_SOURCES.get(source, _IMPORTED).format(count=n, s="s" * (n != 1)) for source, n in runs.items())
    return ", ".join(sorted(learned, reverse=True))


def _row(option: Option) -> tuple[str, ...]:
    taken = "no runs yet"
    if option.seconds and option.low and option.high:
        taken = f"{duration(option.seconds)} ({duration(option.low)} to {duration(option.high)})"
    return (
        option.node,
        option.device,
        _wait(option),
        taken,
        f"{option.slowdown:.2f}×",
        "unknown"
        if option.billing is None
        else f"{option.billing:.3g}"
        if option.billing < 100
        else f"{option.billing:.0f}",
        option.lost_because or "best",
    )


def _wait(option: Option) -> str:
    if option.wait_seconds is not None:
        return duration(option.wait_seconds) if option.wait_seconds else "none"
    return f"up to {duration(option.wait_at_most_seconds)}" if option.wait_at_most_seconds else "some"
