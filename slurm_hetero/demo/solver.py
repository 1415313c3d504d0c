"""Keeps a core busy for a while. With a second time, it then dies as a program built for a newer processor does."""

import os
import signal
import sys
import time

if __name__ == "__main__":
    seconds, *dies_after = map(float, sys.argv[1:])
    while time.process_time() < min([seconds, *dies_after]):
        sum(range(10_000))
    if dies_after:
        os.kill(os.getpid(), signal.SIGILL)
