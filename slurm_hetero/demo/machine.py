"""What a private cluster needs from this machine: programs, a loopback address, and the plugin built for its Slurm."""

import contextlib
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from slurm_hetero.model.base import HeteroError

PACKAGES = {
    "munged": "munge",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "redis-server": "redis-server",
    "make": "make",
    "cc": "gcc libc6-dev",
}
_FOR_ACCOUNTING = {
    "slurmdbd": "slurmdbd slurm-wlm-mysql-plugin",
    "mariadbd": "mariadb-server",
    "mariadb-install-db": "mariadb-server",
}


def program(name: str) -> str:
    path = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"]))
    if path is None:
        raise HeteroError(
            f"{name} is not installed. On Debian: sudo apt-get install {(PACKAGES | _FOR_ACCOUNTING)[name]}"
        )
    return path


def shipped(folder: str) -> Path:
    """`spank` or `deploy`: inside a wheel's package, or at the top of a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def build_plugin(folder: Path) -> None:
    program("cc")
    # Slurm installs its headers beside its daemons.
    include = Path(program("slurmctld")).resolve().parent.parent / "include"
    command = [program("make"), "--silent", "-C", str(shipped("spank")), f"OUT={folder}", f"SLURM_INCLUDE={include}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode != 0:
        raise HeteroError(f"the plugin did not build. On Debian, Slurm's headers are in libslurm-dev.\n{done.stderr}")
    shutil.copy(shipped("spank") / "hetero.lua", folder)
    # It needs OpenCL's headers. Without it, a job that asks for it is told so.
    subprocess.run([*command, "layer"], capture_output=True, timeout=120)


@dataclass(frozen=True)
class Loopback:
    host: str
    address: str
    environment: dict[str, str]  # makes Slurm's daemons listen there


def loopback() -> Loopback:
    """Slurm's daemons listen either on every address or on that of the host's name.

    Where that is not a loopback address, nss_wrapper shows them another name.
    """
    with contextlib.suppress(OSError):
        address = str(socket.getaddrinfo(socket.gethostname(), None, socket.AF_INET)[0][4][0])
        if address.startswith("127."):
            return Loopback(socket.gethostname().partition(".")[0], address, {})
    wrapper = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "localhost"}
    if subprocess.run(["true"], env=os.environ | wrapper, capture_output=True, timeout=10).stderr:
        raise HeteroError(
            "this host's name is not a loopback address, so the private cluster would be open to the network. "
            "On Debian: sudo apt-get install libnss-wrapper"
        )
    return Loopback("localhost", "127.0.0.1", wrapper)
