"""An explanation, laid out for a terminal."""

from collections.abc import Mapping

from slurm_hetero.cli.terminal import plain_console, plain_table
from slurm_hetero.client.explain import Explanation
from slurm_hetero.model.decision import Option
from slurm_hetero.slurm.words import host_list

_SOURCES = {
    "output": "the progress printed by {} jobs",
    "progress": "the $HETERO_PROGRESS of {} jobs",
    "wall": "the wall times of {} jobs",
    "timeout": "the timeouts of {} jobs",
    "profile": "{} profiled runs",
    "core-wait": "{} measured waits for a core",
    "instructions": "{} counts of instructions",
    "kernels": "{} timings of OpenCL kernels",
    "gpu-activity": "{} measures of GPU activity",
}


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
    if decision.chosen:
        table = plain_table("node", "device", "wait", "time (90%)", "slowdown", "billing", "verdict")
        for option in (decision.chosen, *decision.runners_up):
            table.add_row(*_row(option))
        console.print("", table, sep="")
    for rejection in decision.rejected:
        more = rejection.count - len(rejection.nodes)
        console.print(f"Not {host_list(rejection.nodes)}{f' and {more} more' if more else ''}: {rejection.reason}.")


def runs_in_words(runs: Mapping[str, int]) -> str:
    learned = (_SOURCES.get(source, "{} imported runs").format(count) for source, count in runs.items())
    return ", ".join(sorted(learned, reverse=True)).replace(" 1 jobs", " 1 job")


def _row(option: Option) -> tuple[str, ...]:
    time = "no runs yet"
    if option.seconds and option.low and option.high:
        time = f"{_duration(option.seconds)} ({_duration(option.low)} to {_duration(option.high)})"
    return (
        option.node,
        option.device,
        _wait(option),
        time,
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
        return _duration(option.wait_seconds) if option.wait_seconds else "none"
    return f"up to {_duration(option.wait_at_most_seconds)}" if option.wait_at_most_seconds else "some"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
