"""Has clpeak and hashcat work on each device under the layer: `python benchmarks/opencl_layer.py`.

hashcat takes most of a minute to compile for each device, which is why the tests only have it list them.
"""

import hashlib
import os
import re
import subprocess
import tempfile

from scale import report

from slurm_hetero.demo.machine import shipped
from slurm_hetero.opencl.devices import all_devices

WORD = "slurm"
HASHCAT = ["hashcat", "--hash-type=0", "--attack-mode=3", "-O", "--potfile-disable", "--restore-disable"]
# Each with what names a device in its output, and what shows that it worked.
PROGRAMS = (
    (["clinfo"], r"Device Name +(.*)", r"Number of devices +\d+"),
    (["clpeak", "--compute-sp"], r"Device: (.*)", r"float16 *: .*"),
    (
        [*HASHCAT, hashlib.md5(WORD.encode()).hexdigest(), "?l" * len(WORD)],
        r"\* Device #\d+: ([^,]*)",
        r"Status\.+: \w+",
    ),
)


def main(folder: str) -> None:
    subprocess.run(["make", "--silent", "-C", shipped("spank"), f"OUT={folder}", "layer"], check=True, timeout=120)
    for device in all_devices():
        print(device.name)
        chosen = {"OPENCL_LAYERS": f"{folder}/hetero-opencl.so", "HETERO_OPENCL_DEVICE": device.name}
        for command, names, result in PROGRAMS:
            output = subprocess.check_output(
                command, env=os.environ | chosen, stdin=subprocess.DEVNULL, text=True, timeout=900
            )
            used = set(re.findall(names, output))
            outcome = " ".join(re.findall(result, output)[-1].split())
            report(f"  {command[0]}: {outcome}", "only this device" if used == {device.name} else f"used {used}")


if __name__ == "__main__":
    os.environ.setdefault("POCL_DEVICES", "pthread basic")
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
