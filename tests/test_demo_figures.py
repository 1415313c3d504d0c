import io

from rich.console import Console

from slurm_hetero.demo.burst import Timing, figures
from slurm_hetero.demo.show import _comparison
from slurm_hetero.demo.workload import App, shuffled_bursts

BUSY, IDLE = App("solver", busy=True), App("sleep", busy=False)
LOST = figures([Timing(BUSY, 0, ((1, 3), (4, 8))), Timing(IDLE, 0, ((1, 4),))])


def test_a_lost_attempt_counts_in_its_jobs_figures():
    assert (LOST.lost_jobs, LOST.busy_seconds, LOST.turnaround, LOST.worst_slowdown) == (1, 6, 6, 2)


def test_every_seed_plays_every_order_once():
    first, second = shuffled_bursts(1), shuffled_bursts(2)
    assert (first != second, set(first) == set(second), len(set(first))) == (True, True, 6)


def test_the_table_fits_80_columns_and_its_gain_is_over_the_better_rival():
    slow, ours = (figures([Timing(BUSY, 0, ((0, seconds),))]) for seconds in (100, 3))
    Console(file=(text := io.StringIO()), width=200).print(
        _comparison({"packing": slow, "CR_LLN": LOST, "--hetero-auto": ours})
    )
    lines = text.getvalue().splitlines()
    assert max(map(len, lines)) <= 80
    assert "2.00×" in next(line for line in lines if "turnaround" in line)
