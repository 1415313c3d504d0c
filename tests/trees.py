"""Fixture trees of /proc and /sys."""


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def two_sockets(system):
    """Each has two cores of two threads, numbered as Linux does: thread 4 is the sibling of thread 0."""
    write(system, {"cpu/online": "0-7", "node/node0/cpulist": "0-1,4-5", "node/node1/cpulist": "2-3,6-7"})
    for cpu in range(8):
        siblings, socket = f"{cpu % 4},{cpu % 4 + 4}", "0-1,4-5" if cpu % 4 < 2 else "2-3,6-7"
        write(system / f"cpu/cpu{cpu}", {"topology/thread_siblings_list": siblings})
        for index, level, size, shared in ((0, 1, "32K", siblings), (3, 3, "1024K", socket)):
            write(
                system / f"cpu/cpu{cpu}/cache/index{index}", {"level": level, "size": size, "shared_cpu_list": shared}
            )
