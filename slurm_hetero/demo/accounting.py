"""slurmdbd and MariaDB for a private cluster, so that limits can be tested as real sites enforce them."""

import os
import pwd
import subprocess
from collections.abc import Mapping
from pathlib import Path

from slurm_hetero.demo.machine import Loopback, program


def slurm_settings(folder: Path, loopback: Loopback, ports: Mapping[str, int]) -> dict[str, object]:
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": loopback.address,
        "AccountingStoragePort": ports["slurmdbd"],
        "AccountingStoragePass": folder / "munge.sock",
        "AccountingStorageEnforce": "limits,qos",
        "AccountingStorageTRES": "gres/gpu,gres/phi",
    }


def prepare(folder: Path, loopback: Loopback, ports: Mapping[str, int]) -> dict[str, list[str]]:
    """Writes the files, and returns the two daemons' commands."""
    user = pwd.getpwuid(os.geteuid()).pw_name
    database = ["--no-defaults", f"--datadir={folder}/database", f"--user={user}", "--innodb-log-file-size=8M"]
    subprocess.run(
        [program("mariadb-install-db"), *database, "--skip-test-db"], capture_output=True, check=True, timeout=120
    )
    settings = {
        "AuthType": "auth/munge",
        "AuthInfo": f"socket={folder}/munge.sock",
        "DbdHost": loopback.host,
        "DbdAddr": loopback.address,
        "DbdPort": ports["slurmdbd"],
        "CommunicationParameters": "NoInAddrAny",
        "SlurmUser": user,
        "PidFile": folder / "state/slurmdbd.pid",
        "StorageType": "accounting_storage/mysql",
        "StorageHost": "localhost",
        "StorageUser": user,
    }
    config = folder / "slurmdbd.conf"
    config.touch(mode=0o600)
    config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    socket = folder / "database.sock"
    # slurmdbd can create its database, but then fails its first query with Debian 13's MariaDB client.
    (folder / "database.sql").write_text("CREATE DATABASE IF NOT EXISTS slurm_acct_db;\n")
    database.append(f"--init-file={folder}/database.sql")
    return {
        "database": [program("mariadbd"), *database, "--skip-networking", f"--socket={socket}", "--skip-grant-tables"],
        "slurmdbd": ["env", f"MYSQL_UNIX_PORT={socket}", program("slurmdbd"), "-D"],
    }
