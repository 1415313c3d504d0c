import time


def eventually(condition, seconds=30):
    """The first true value of `condition`."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause := min(0.4, 1.3 * pause))
    return value
