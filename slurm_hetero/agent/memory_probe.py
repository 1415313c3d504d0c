"""`python -m slurm_hetero.agent.memory_probe BYTES`: prints memory's latency and one core's bandwidth, as JSON.

Both are in CPU time, so that waiting for a core does not count.
"""

import json
import statistics
import sys
import time

_LINE_BITS, _SMALL_LINES = 6, 64
_STEPS, _ROUNDS, _COPIES = 20_000, 9, 3


def _chase(buffer: bytearray, lines: int, line: int) -> tuple[float, int]:
    """Seconds for a step. Each address needs the last load's value, so loads cannot overlap or be prefetched."""
    mask, started = lines - 1, time.thread_time()
    for _ in range(_STEPS):
        line = (line * 213 + buffer[line << _LINE_BITS]) & mask  # an odd increment visits every line
    return (time.thread_time() - started) / _STEPS, line


def main(size: int) -> None:
    buffer, line, latencies, copies = bytearray(b"\1") * size, 0, [], []
    for _ in range(_ROUNDS):
        far, line = _chase(buffer, size >> _LINE_BITS, line)
        latencies.append(far - _chase(buffer, _SMALL_LINES, 0)[0])  # which takes out the interpreter's own time
    view = memoryview(buffer)
    for _ in range(_COPIES):
        started = time.thread_time()
        view[: size // 2] = view[size // 2 :]
        copies.append(time.thread_time() - started)
    print(json.dumps([max(1e-9, statistics.median(latencies)), size / statistics.median(copies)]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
