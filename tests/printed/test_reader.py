"""On made-up output, in the styles that programs have."""

import json
import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from typer.testing import CliRunner

from slurm_hetero.cli import app
from slurm_hetero.client.log_progress import progress_in
from slurm_hetero.model.base import HeteroError
from slurm_hetero.printed.reader import Reader


def lines(pattern, values, end="\n"):
    """`n` is the count, and `x` is noise."""
    chance = random.Random(1)
    return "".join(pattern.format(n=n, x=f"{chance.uniform(1, 9):.3f}") + end for n in values)


def bar(name, values, total):
    return "".join(f"\r{name}{n / total:4.0%}|██▌  | {n}/{total} [00:{n % 60:02}<01:10, 2.50it/s]" for n in values)


def read(text, piece=10**9):
    reader = Reader()
    for place in range(0, len(text), piece):
        reader.feed(text[place : place + piece], place)
    reader.feed("\n", len(text))
    found = reader.progress()
    return found and (pytest.approx(found.advance), found.total)


FIVE, HUNDREDS = range(1, 6), range(100, 600, 100)
ATOMS = lines("  {n}  {x}  {x}  {x}", range(1, 9))
HEADING = "Cycle  Energy  Change  Norm\n"
TABLE = HEADING + lines(" {n} {x} {x} {x}", FIVE)
WORK = {
    "sampler": (lines("Iteration: {n:4} / 2000 [ 5%]  (Warmup)", HUNDREDS), 400, 2000),
    "brackets": (lines("Epoch: [3][{n}/5005]\tTime {x} ({x})\tLoss {x}", HUNDREDS), 400, None),
    "boosting": (lines("[{n}]\ttrain-rmse:{x}", FIVE), 4, None),
    "boosting with tabs": (lines("{n}:\tlearn: {x}\ttotal: {x}s", FIVE), 4, None),
    "video": (lines("frame={n:5} fps= 25 q=28.0 size= {n}kB time=00:00:04.00", HUNDREDS, "\r"), 400, None),
    "of": (lines("{n} of 40 steps (8%) done", FIVE), 4, 40),
    "percent": (lines("Approx {n}% complete for a_1.fq", range(5, 30, 5)), 20, 100),
    "csv": ('#"Progress (%)","Step","Energy (kJ/mole)"\n' + lines("{x}%,{n},-{x}", HUNDREDS), 400, None),
    "columns": ("|  Inner_Iter|  rms[Rho]|\n" + lines("|  {n}|  -{x}|", FIVE), 4, None),
    "no heading": (lines("  {n}  {x}  -{x}", HUNDREDS), 400, None),
    "json": (lines('{{"time": "2025-01-01T10:00:0{n}", "step": {n}, "loss": {x}}}', FIVE), 4, None),
    "suffix": (lines(" {n} events have been generated", HUNDREDS), 400, None),
    "thousands": (lines("INFO 03/14 10:00:01 global_step={n:,}", range(1000, 6000, 1000)), 4000, None),
    "names": ("".join(f"Processing {name}.tif ({n}/70)\n" for n, name in enumerate("abcd", 1)), 3, 70),
    "stated total": ("max_steps = 900\n" + lines("step {n} loss {x}", HUNDREDS), 400, 900),
    "simulated time": (lines("Time = 0.0{n}\nSolving for p, No Iterations 3\nClockTime = {n} s", FIVE), 4, None),
    "lists between steps": (lines("Cycle {n}\n" + ATOMS, FIVE), 4, None),
    "a rank that lags": (lines("step {n} loss {x}", [50, 60, 50, 70, 60, 80, 70, 90, 80]), 40, None),
    "labelled ranks": ("0: step 1\n0: step 2\n0: step 3\n1: step 1\n1: step 2\n0: step 4\n", 3, None),
    "epochs": ("".join(f"Epoch {n}/9\n" + bar("", range(0, 51, 10), 50) + "\n" for n in (1, 2)), 100, 450),
    "evaluations": ("".join(bar("", range(n, n + 4), 900) + "\n" + bar("", range(21), 20) + "\n" for n in (0, 4, 8))
                    + bar("", [12], 900), 12, 900),
    "preparation": (bar("Map: ", range(0, 999, 9), 999) + "\n" + bar("", FIVE, 80), 4, 80),
    "an evaluation that is longer": ("".join(bar("", range(n, n + 4), 12) + "\n" + bar("", range(41), 40) + "\n"
                                             for n in (0, 4, 8)), 11, 12),
    "a list after a table": (TABLE + "Charges\n" + ATOMS, 4, None),
    "a list long after a table": (TABLE + "text\n" * 30 + lines(" {n} {x} {x} {x}", range(6, 40)), 4, None),
    "remarks in a table": (HEADING + lines(" {n} {x} {x} {x}\n** next cycle begins **\n 1 0 2", FIVE), 4, None),
    "a second heading": (TABLE + "Cycle A B C D E F G\n" + lines(" {n}" + " {x}" * 7, (6, 7)), 6, None),
    "a heading out of line": ("Newton iter Value Norm\n" + lines(" {n} {x} {x}", FIVE), 4, None),
    "words in a table": ("Step Method Energy Change\n" + lines(" {n} mix {x} {x}", FIVE), 4, None),
    "a change of name": (lines("CG: {n} {x}", FIVE) + lines("LBFGS: {n} {x}", range(6, 9)), 7, None),
    "a word of its own": (lines("sheet={n} rate={x}", (90, 200, 300, 410, 500)), 410, None),
    "rows far apart": (lines(" {n} P= {x} V= {x}\nmixing done\n", range(7, 12)), 4, None),
    "a number alone": (lines("Fitting subject {n}", range(1, 9)), 7, None),
    "simulated time of a whole": (lines("t = {n}.5 / 80.0", FIVE), 4, 80),
    "a step beside a wait": (lines("step {n} loss {x} data wait {x} s", HUNDREDS), 400, None),
    "epochs told at their end": ("".join(bar(f"Epoch {n}", range(9), 8) + f"\nEpoch {n}/9\n" for n in FIVE), 40, 72),
    "steps through epochs": ("Resume epoch 1\n" + lines("Epoch {n} [{n}00/900]", FIVE), 400, 900),
    "an outer count with no name": (bar("1/30 ", FIVE, 80), 4, None),
    "a sentence over a list": (lines("cycle {n}", FIVE) + "The cycle term in forces\n" + ATOMS, 4, None),
    "bytes with no unit": (bar("", range(0, 10**9, 10**7), 10**9) + "\nstep 1\nstep 2\n", 1, None),
    "a first and a last": ("Infer: [ 0/40] loss 1.5\nInfer: [39/40] loss 1.2\n", 39, 40),
    "a total in words": ("Max steps : 9,000\n" + lines("step {n}", HUNDREDS), 400, 9000),
    "a joined number": (lines("Epoch{n} is over", FIVE), 4, None),
    "exponents": ("draw 50000 of 4e+05\ndraw 1e+05 of 4e+05\ndraw 1.5e+05 of 4e+05\n", 100_000, 400_000),
    "one batch a line": (lines("Finished {n} rows in {x} s", (5000, 5002, 4999, 5000)), 15_001, None),
    "a sum so far": (lines("Finished {n} rows in {x} s", (5000, 5010, 5020, 5030)), 30, None),
    "bars of time": (lines("Sweep {n} of 8\n" + lines("\r{n}/30 s ...", range(0, 31, 5)), FIVE), 4, 8),
    "a bar from each rank": (bar("", [0, 0, 1, 2, 1, 3, 4, 2, 5, 3, 6, 4, 5, 6], 90), 6, 90),
    "ranks at an epoch's end": (bar("", [17, 18, 17, 19, 20, 18, 0, 19, 1, 20, 2, 0, 3, 1, 4], 20), 7, None),
    "early stopping": (lines("Epoch {n}/100", [*range(1, 21), *range(1, 9)]), 27, None),
    "one fold": ("Fold 1/5\n" + lines("Epoch {n}/40", FIVE), 4, None),
    "stages": ("[1/3] Warm the box\n[2/3] Cool it down\n" + lines("step {n}/900", HUNDREDS), 400, None),
    "epochs within a line": (lines("loss {x}, epoch 1, batch {n}/50", FIVE), 4, None),
    "epochs among settings": ("Namespace(lr=0.1, epochs=30, max_steps=9)\n" + lines("Epoch {n}", FIVE), 4, 30),
    "a solver's limit": ("Maximum number of steps: 200\nmax_iter = 90\n" + lines("step {n} iter {n}", FIVE), 4, None),
    "a running total": (lines("total steps: {n}\nstep {n}", HUNDREDS), 400, None),
    "a bar after early stopping": (lines("Epoch {n}/90", FIVE) + bar("", range(30), 60), 29, None),
}  # fmt: skip
NO_WORK = {
    "loss": lines("loss {x}", range(30)),
    "memory": lines("RSS: {n} MB, {x} GB free", HUNDREDS) + lines("GPU memory {n}/16000 MiB", HUNDREDS),
    "clock": lines("elapsed time: {n} s", HUNDREDS) + lines("time: 1716088{n}", HUNDREDS),
    "monitors": lines("Uptime {n} s, load {x}", HUNDREDS) + lines("Temperature: {n} C, {x} W", FIVE),
    "retries": lines("Connection failed, attempt {n}/10", FIVE),
    "ranks": lines("{n}: hello from a rank, {x} GB", FIVE) + lines("worker {n} of 8 is up", FIVE),
    "a list": ATOMS * 3 + lines("layer {n}: {x} M", FIVE),
    "a build": lines("[{n}/90] Building CXX object a.o", FIVE),
    "dates": lines("0{n}/12/2025 job is queued", FIVE),
    "phases": "[1/4] Read the mesh\n[2/4] Solve the flow\n[3/4] Draw the plots\n",
    "a list left behind": lines("root = {n} energy {x}", FIVE) + "text\n" * 50,
    "greetings": lines("Hello from {n} of 16", range(16)),
    "paths": lines("kept runs/a/epoch={n}.ckpt", FIVE),
    "two readings": "finished cycle 15111\nfinished cycle 22407\n",
    "averages": "Mean points per batch 62\nMean points per batch 63\n",
    "dates of the clock": lines("[Time: 2025-01-01 10:00:0{n}] [Elapsed: short]", FIVE),
    "solver effort": "".join(f"converged after {n} iterations\n" for n in random.Random(1).choices(range(3, 30), k=40)),
}


@pytest.mark.parametrize("style", WORK)
def test_work_is_found_however_the_text_is_cut(style):
    text, *expected = WORK[style]
    assert read(text) == read(text, 7) == tuple(expected)


@pytest.mark.parametrize("style", NO_WORK)
def test_numbers_that_only_rise_are_no_progress(style):
    assert read(NO_WORK[style]) is None


def test_a_bars_last_drawing_counts_at_once_and_a_cut_number_does_not():
    reader = Reader()
    reader.feed(bar("", FIVE, 80), 1)
    assert (reader.progress().left, reader.progress().time) == (75, 1)
    reader = Reader()
    reader.feed("\rstep 100\rstep 200\rstep 3", 1)
    assert reader.progress().last == 200


def test_lines_that_go_unread_cost_a_plain_count_nothing_and_end_one_that_restarts():
    plain, restarting = Reader(), Reader()
    for start in (0, 1000):
        plain.feed(lines("step {n}", range(start, start + 1000)), start, most_lines=5)
    assert plain.progress().advance == 1004
    restarting.feed(bar("", [*range(50), *range(9)], 50), 0)
    before = restarting.progress().number
    restarting.feed(bar("", [*range(9, 50), *range(50), *range(30)], 50), 1, most_lines=5)
    assert restarting.progress().number != before


def test_a_busy_job_keeps_its_whole_total_when_most_lines_go_unread():
    reader, seen = Reader(), []
    text = "".join(f"Epoch {epoch}/9\n" + lines("{n}/200 loss {x}", range(1, 201)) for epoch in range(1, 5))
    every = text.splitlines(keepends=True)
    for start in range(0, len(every), 67):
        assert reader.feed("".join(every[start : start + 67]), start, most_lines=8) <= 8
        seen.append(reader.progress()[4:6])
    assert seen == [(1800, 1800 - 200 * (end // 201) - max(0, end % 201 - 1)) for end in range(67, 805, 67)]


def test_of_a_long_bar_that_has_only_risen_the_last_drawings_are_enough():
    reader = Reader()
    looked_at = [reader.feed(bar("", range(n, n + 100), 900), n, most_lines=20) for n in range(0, 500, 100)]
    assert (looked_at, reader.progress()[2:6]) == ([21, 4, 4, 4, 4], (499, 420, 900, 401))


def test_a_bar_that_started_again_unseen_gives_no_total():
    reader = Reader()
    for start in range(0, 400, 80):
        reader.feed(bar("", [n % 100 for n in range(start, start + 80)], 100), start, most_lines=5)
    assert reader.progress().total is None


def test_epochs_are_followed_where_their_bars_are_too_short_to_be():
    reader, numbers = Reader(), []
    for first in range(1, 30, 3):
        text = "".join(bar(f"Epoch {n}/50 ", range(21), 20) + "\n" for n in range(first, first + 3))
        reader.feed(text, first, most_lines=12)
        numbers.append(reader.progress().number)
    assert len(set(numbers[3:])) == 1 and reader.progress()[4:6] == (50, 20)


NOISE = st.lists(st.sampled_from([*"\r\n/ %|:.,-\x1b[", "step", "Epoch", "time", "1", "20", "9" * 400, "e999", "٣"]))


@given(NOISE.map("".join), NOISE.map("".join))
@example("", "/" + "9" * 400)
@example("", "e999")
def test_a_count_amid_any_text_gives_plain_numbers(before, after):
    reader = Reader()
    reader.feed("".join(f"{before}step {n}{after}\n" for n in HUNDREDS) + lines("iteration {n}", FIVE), 0)
    assert all(each is None or 0 <= each < 1e40 for each in reader.progress())


def test_the_command(tmp_path):
    def shown(text, *options):
        (tmp_path / "out").write_bytes(text)
        return CliRunner().invoke(app, ["progress", str(tmp_path / "out"), *options]).stdout

    text = b"\xff\n" + bar("", FIVE, 80).encode()
    assert json.loads(shown(text, "--json")) == {"first": 1, "last": 5, "advance": 4, "total": 80}
    assert json.loads(shown(b"", "--json")) == dict.fromkeys(["first", "last", "advance", "total"])
    assert "from 1 to 5" in shown(text) and "No progress" in shown(b"hello")


def test_a_file_that_is_named_like_a_job_is_read_and_a_missing_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "17").write_text(lines("step {n}", FIVE))
    assert "from 1 to 5" in CliRunner().invoke(app, ["progress", "17"]).stdout
    with pytest.raises(HeteroError, match="Give a job's id, or its output file"):
        progress_in([tmp_path / "gone.out"])
