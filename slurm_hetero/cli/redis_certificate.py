"""Redis's own certificate. Each daemon's URL carries it, so a host needs that one file to verify the server."""

import ipaddress
import subprocess
from pathlib import Path
from urllib.parse import quote, urlsplit

from slurm_hetero.model.base import HeteroError

# Its clients trust this very key, as with SSH, so an expiry would guard nothing and cut off every node on one day.
_DAYS = 36500
_SECONDS = 30


def make_certificate(url: str, folder: Path) -> None:
    """One that the folder has already is kept."""
    if (folder / "tls.crt").exists():
        return
    kind, host = _name_in(url)
    (key := folder / "tls.key").touch(mode=0o600)
    _openssl(
        *("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", str(_DAYS)),
        *("-subj", "/CN=Redis of slurm-hetero", "-addext", f"subjectAltName={kind}:{host}"),
        *("-keyout", str(key), "-out", str(folder / "tls.crt")),
    )


def with_certificate(url: str, folder: Path) -> str:
    """The URL with the folder's certificate, if it uses TLS and names no other."""
    if not (file := folder / "tls.crt").exists() or not url.startswith("rediss://") or "ssl_ca_" in url:
        return url
    kind, host = _name_in(url)
    check = "-checkip" if kind == "IP" else "-checkhost"
    if "does match" not in _openssl("x509", "-in", str(file), "-noout", check, host, may_fail=True):
        raise HeteroError(f"{file} is no certificate for {host}. Give its host in --url, or move it and tls.key away")
    return f"{url}{'&' if '?' in url else '?'}ssl_ca_data={quote(file.read_text(), safe='')}"


def _name_in(url: str) -> tuple[str, str]:
    host = urlsplit(url).hostname or ""
    try:
        return "IP", str(ipaddress.ip_address(host))
    except ValueError:
        return "DNS", host


def _openssl(*arguments: str, may_fail: bool = False) -> str:
    try:
        done = subprocess.run(["openssl", *arguments], capture_output=True, text=True, timeout=_SECONDS)
    except FileNotFoundError:
        raise HeteroError("Redis's certificate takes the command openssl. Install it") from None
    if done.returncode and not may_fail:
        raise HeteroError(f"openssl made no certificate: {done.stderr.strip()}")
    return done.stdout
