"""Lines in the forms that these programs print."""

import pytest

from slurm_hetero.printed.last_error import Weight, last_error

STEPS = "".join(f"step {n} loss 0.{n}\n" for n in range(9))
SHELL = "/var/spool/slurmd/job7/slurm_script: line 9: "
SRUN = "srun: error: n1: task 0: Exited with exit code 1"
PLACE = 'File "/home/a.py", line 3, in <module>'
MISSING = [f"{SHELL}{name}: command not found" for name in ("module", "R")]
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def raised(error):
    library = '  File "/env/lib/python3.11/site-packages/b.py", line 8, in f\n    raise Error(x)\n'
    return f"Traceback (most recent call last):\n  {PLACE}\n    main()\n{library}{error}\n"


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (raised("KeyError: 'a'") + f"{SRUN}\nERROR: it went wrong\ncp: cannot stat 'b'\n", [PLACE, "KeyError: 'a'"]),
        (raised("KeyError: 'a'") + raised("subprocess.CalledProcessError: 1"), [PLACE, "KeyError: 'a'"]),
        (raised("Stop") + "Exception ignored in: <f>\n" + raised("OSError: closed"), [PLACE, "Stop"]),
        (raised("Stop") + "wandb: epoch 3\nwandb: ERROR Nothing to sync.\n" * 9, [PLACE, "Stop"]),
        ("".join(f"[rank1]: {line}\n" for line in raised(OOM).splitlines()) + raised("EOFError"), [PLACE, OOM]),
        (f"{OOM}\nretrying\n" + raised("KeyError: 'a'"), [PLACE, "KeyError: 'a'"]),
        (f"Error in f(x) : \n  too long\nExecution halted\n{SRUN}", ["Error in f(x) :", "too long"]),
        ("\n".join([*MISSING, "done"]), MISSING),
        (f"{SHELL}syntax error near `fi'\n{SHELL}`fi'", [f"{SHELL}syntax error near `fi'"]),
        (f"terminate called\n  what():  bad\n{SHELL}4 Aborted (core dumped) a", ["terminate called", "what():  bad"]),
        (f"b.h:9: {'T' * 900}: Assertion\n{SRUN}", [f"b.h:9: {'T' * 193}…{'T' * 189}: Assertion"]),
        (f"a.c:3:1: error: expected ';'\nmake: *** [all] Error 1\n{SRUN}", ["a.c:3:1: error: expected ';'"]),
        (f"grid too coarse\nn must be even\n[n1:12] [ 0] a.out\n{SRUN}", ["grid too coarse", "n must be even", SRUN]),
        ("\0\0\x1b[31mERROR\x1b[0m: \x1b]0;title\x07\u202e\tx\r\n" + "\ufffd\ufffda\n" * 9, ["ERROR: ?]0;title??  x"]),
    ],
)  # fmt: skip
def test_the_error_is_picked_from_among_what_follows_it(text, lines):
    assert list(last_error(STEPS + text).lines) == lines


@pytest.mark.parametrize(
    "line", ["validation error: 0.03", "0 failed", "WARNING: cannot find a cache", "+ test -f error.log", "no errors"]
)
def test_other_uses_of_the_words_are_no_error(line):
    assert last_error(f"a\nb\nc\n{line}\n") == (Weight.NONE, ("b", "c", line))


def test_an_error_that_work_follows_gives_way_to_any_later_one():
    assert last_error(raised("KeyError") + STEPS).weight is Weight.PASSED
    assert last_error(raised("KeyError") + STEPS + SRUN).lines[-1] == SRUN
