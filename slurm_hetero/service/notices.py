"""Sends notices, each at most once. Mail and the site's command have threads of their own, so neither holds up more."""

import logging
import os
import pwd
import shutil
import signal
import smtplib
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Any, get_args

from prometheus_client import Counter

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.outlook import Channel, Notice, NoticeSettings
from slurm_hetero.model.text import printable
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.instructions import SendNotice
from slurm_hetero.service.notice_text import Words, words_of
from slurm_hetero.service.workers import Post, WorkQueue, answer
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.groups import account_of
from slurm_hetero.slurm.mail import Addressee
from slurm_hetero.store.notices import SentNotices

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 30
_THREADS, _COMPLAINT_BYTES = 4, 300
_PASSED_ON = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER")  # the rest may hold Redis's password


class Notices:
    def __init__(
        self, settings: NoticeSettings, slurm: Slurm, sent: SentNotices, counter: Counter, outage: Outage, post: Post
    ) -> None:
        self._settings, self._slurm, self._sent, self._counter, self._post = settings, slurm, sent, counter, post
        self._queues = {each: WorkQueue(each, self._work, outage, threads=_THREADS) for each in get_args(Channel)}
        if settings.command and not shutil.which(settings.command[0]):  # jobs are placed all the same
            log.error("notices.command: %s is no program. Give its path, and each argument apart", settings.command[0])

    def ask(self, question: SendNotice) -> None:
        self._queues[question.channel].put((time.monotonic() + question.timeout, question))

    def _work(self, asked: Sequence[tuple[float, SendNotice]]) -> None:
        ((deadline, question),) = asked
        if time.monotonic() < deadline:
            self._post(answer(question, lambda: self._send(question.notice, question.channel)))

    def _send(self, notice: Notice, channel: Channel) -> None:
        """It is asked again after a failure before the claim. One after it may have sent the notice all the same."""
        if self._sent.has(notice, channel):
            return
        to = self._slurm.addressee(notice.job)
        if channel == "mail" and not to.addresses:
            return
        site = self._slurm.settings()
        if not self._sent.claim(notice, channel):
            return
        try:
            self._deliver(notice, channel, to, site)
        except (HeteroError, OSError) as error:
            self._counter.labels(notice.trouble, channel, "failed").inc()
            log.error("job %s: its notice by %s failed: %s", notice.job.id, channel, printable(str(error)))
        else:
            self._counter.labels(notice.trouble, channel, "sent").inc()
            log.info("job %s: notice by %s: %s", notice.job.id, channel, notice.trouble)

    def _deliver(self, notice: Notice, channel: Channel, to: Addressee, site: Mapping[str, str]) -> None:
        words, user = words_of(notice, to.job_name), site.get("SlurmUser", "root").partition("(")[0]
        if channel == "mail" and self._settings.smtp:
            return by_smtp(self._settings.smtp, user, to.addresses, words)
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
            "HETERO_NOTICE": notice.trouble.value,
            "HETERO_SUBJECT": words.subject,
            "HETERO_MAIL_TO": ",".join(to.addresses),
            "SLURM_CLUSTER_NAME": site.get("ClusterName", ""),
            "SLURM_JOB_ID": notice.job.id,
            "SLURM_JOB_NAME": printable(to.job_name),
            "SLURM_JOB_UID": str(notice.job.user),
            "SLURM_JOB_USER": to.user_name,
        }
        as_slurm_does = site.get("MailProg", "/bin/mail"), "-s", words.subject, ",".join(to.addresses)
        return run(self._settings.command if channel == "command" else as_slurm_does, words.body, environment, user)


def by_smtp(server: str, sender: str, addresses: Sequence[str], words: Words) -> None:
    message, host = EmailMessage(), socket.getfqdn()
    message["From"], message["To"], message["Subject"] = f"{sender}@{host}", ", ".join(addresses), words.subject
    message["Date"], message["Message-ID"] = formatdate(localtime=True), make_msgid(domain=host)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(words.body, cte="quoted-printable")
    with smtplib.SMTP(server, timeout=TIMEOUT_SECONDS) as connection:
        connection.send_message(message)


def run(command: Sequence[str], text: str, environment: Mapping[str, str], user: str) -> None:
    """Without a shell, and as `user` in place of root. Files, unlike pipes, cannot be held open by a child."""
    with open(os.memfd_create("text"), "rb") as stdin, open(os.memfd_create("output"), "rb") as output:  # noqa: PTH123
        os.pwrite(stdin.fileno(), text.encode(), 0)
        streams: dict[str, Any] = {"stdin": stdin, "stdout": output, "stderr": output}
        # The service may not signal another user's processes, and `timeout` ends the command's children too.
        limited = "timeout", "--signal=KILL", str(TIMEOUT_SECONDS), *command
        code = subprocess.run(
            limited, env=environment, cwd="/", start_new_session=True, **streams, **_as(user)
        ).returncode
        if code == -signal.SIGKILL:
            raise HeteroError(f"{command[0]} did not end in {TIMEOUT_SECONDS} s")
        if code:
            complaint = os.pread(output.fileno(), _COMPLAINT_BYTES, 0).decode(errors="replace").strip()
            raise HeteroError(f"{command[0]} ended with {code}: {complaint}")


def _as(user: str) -> dict[str, Any]:
    if os.geteuid() != 0:
        return {}
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise HeteroError(f"this host has no user {user}, who is SlurmUser. Add that user") from None
    return account._asdict() if (account := account_of(entry.pw_uid, entry.pw_gid)) else {}
