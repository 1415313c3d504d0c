"""The sending of notices, with a real Redis, real programs and a mail server of the test's own."""

import email
import os
import pwd
import queue
import socketserver
import threading
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from waiting import eventually

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.outlook import Notice, NoticeSettings, Outlook, Pause, Trouble
from slurm_hetero.model.resources import Resources
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import Answered, Unanswered
from slurm_hetero.scheduler.instructions import SendNotice
from slurm_hetero.service import notices
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.mail import Addressee, addresses_in
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.notices import SentNotices

JOB = Job(7, "7", 1000, State.RUNNING, ("cpu",), Resources(1), submitted=100, start=200)
NAME = "a\nBcc: eve@example.org\n~!id $(id) é \udcff"
US = pwd.getpwuid(os.geteuid()).pw_name


class Replica:
    def __init__(self, redis_url, mail_prog="/bin/false", user=US, **settings):
        self.answers, self.metrics = queue.SimpleQueue(), Metrics(lambda: True, lambda: 0)
        self.slurm = SimpleNamespace(
            addressee=lambda job: Addressee(NAME, "ann", ("ann@example.org",)),
            settings=lambda: {"MailProg": str(mail_prog), "SlurmUser": f"{user}(0)"},
        )
        sent, outage = SentNotices(Connection(redis_url), 60), Outage(notices.log)
        parts = self.slurm, sent, self.metrics.notices, outage, self.answers.put
        self.notices = notices.Notices(NoticeSettings(**settings), *parts)

    def ask(self, channel, job=JOB):
        self.notices.ask(SendNotice(Notice(Trouble.STALLED, job, "n1", Outlook(pause=Pause(900, 5)), None, 0), channel))

    def send(self, channel, job=JOB):
        self.ask(channel, job)
        return self.answers.get(timeout=30)

    def counted(self, channel, result):
        labels = {"trouble": "stalled", "channel": channel, "result": result}
        return self.metrics.registry.get_sample_value("hetero_notices_total", labels)


def test_of_two_leaders_one_sends_it_and_a_later_job_with_the_same_id_gets_its_own(redis_url, tmp_path):
    replicas = [Replica(redis_url, command=["sh", "-c", f"echo $HETERO_NOTICE >> {tmp_path}/told"]) for _ in "ab"]
    for replica in replicas * 3:
        replica.ask("command")
    assert all(isinstance(replica.answers.get(timeout=30), Answered) for replica in replicas * 3)
    assert (tmp_path / "told").read_text() == "stalled\n"
    replicas[0].send("command", replace(JOB, submitted=999))
    assert sum(each.counted("command", "sent") for each in replicas) == 2


def test_it_is_not_lost_to_a_silent_slurm(redis_url):
    def fail(job):
        raise SlurmError("down")

    replica = Replica(redis_url, command=["true"])
    works, replica.slurm.addressee = replica.slurm.addressee, fail
    assert isinstance(replica.send("command"), Unanswered)
    replica.slurm.addressee = works
    assert (type(replica.send("command")), replica.counted("command", "sent")) == (Answered, 1)


def test_a_command_gets_a_users_text_as_text_and_none_of_the_services_secrets(redis_url, tmp_path, monkeypatch):
    monkeypatch.setenv("HETERO_REDIS_URL", "secret")
    Replica(redis_url, command=["sh", "-c", f"env > {tmp_path}/env; cat > {tmp_path}/text"]).send("command")
    environment, text = ((tmp_path / name).read_text() for name in ("env", "text"))
    assert "SLURM_JOB_NAME=a?Bcc: eve@example.org?~!id $(id) é ?\n" in environment and "secret" not in environment
    assert text.startswith("Job 7 (a?Bcc: eve@example.org?~!id $(id) é ?) on n1 has shown no progress for 15 min.\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run it as another user")
def test_a_command_runs_as_slurms_user(redis_url):
    replica = Replica(redis_url, user="nobody", command=["sh", "-c", 'test "$(id -un)" = nobody'])
    replica.send("command")
    assert replica.counted("command", "sent") == 1


def test_a_hung_command_holds_up_no_mail_and_is_ended_with_its_children(redis_url, tmp_path, monkeypatch):
    monkeypatch.setattr(notices, "TIMEOUT_SECONDS", 2)
    replica = Replica(redis_url, "/bin/true", command=["sh", "-c", f"sleep 600 & echo $! >> {tmp_path}/pids; wait"])
    for number in range(4):
        replica.ask("command", replace(JOB, submitted=number))
    assert (replica.send("mail").question.channel, replica.counted("mail", "sent")) == ("mail", 1)
    eventually(lambda: replica.counted("command", "failed") == 4)
    pids = set(map(int, (tmp_path / "pids").read_text().split()))
    eventually(lambda: all(p.info["status"] == "zombie" for p in psutil.process_iter(["status"]) if p.pid in pids))


def test_a_mail_program_that_fails_is_counted_and_logged(redis_url, caplog):
    replica = Replica(redis_url, "/no/such/mail")
    replica.send("mail")
    assert (replica.counted("mail", "failed"), "/no/such/mail" in caplog.text) == (1, True)


def test_a_command_that_cannot_be_run_is_named_at_the_start(redis_url, caplog):
    Replica(redis_url, command=["echo hello"])
    assert "notices.command: echo hello is no program" in caplog.text


class MailServer(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220\r\n")
        while (line := self.rfile.readline().lower()) and not line.startswith(b"quit"):
            self.server.recipients += [line.strip()] * line.startswith(b"rcpt")
            if line.startswith(b"data"):
                self.wfile.write(b"354\r\n")
                self.server.message = email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"250\r\n")
        self.wfile.write(b"221\r\n")


def test_mail_by_smtp_goes_to_the_jobs_address_alone(redis_url):
    with socketserver.TCPServer(("127.0.0.1", 0), MailServer) as server:
        server.recipients = []
        threading.Thread(target=server.handle_request, daemon=True).start()
        Replica(redis_url, smtp=f"127.0.0.1:{server.server_address[1]}").send("mail")
    assert server.recipients == [b"rcpt to:<ann@example.org>"]
    assert (server.message["Subject"], server.message["Bcc"]) == ("Slurm job 7 has shown no progress for 15 min", None)
    assert "scancel 7" in server.message.get_payload(decode=True).decode()


@pytest.mark.parametrize(
    ("given", "addresses"),
    [
        ("ann", ("ann",)),
        ("a.b+c@x.org, d@y.org", ("a.b+c@x.org", "d@y.org")),
        *((each, ()) for each in ("-Sexec=x", "|id", "/etc/passwd", "+folder", "a b", "$(id)@x.org", "a@x.org;id")),
    ],
)
def test_only_plain_addresses_get_mail(given, addresses):
    assert addresses_in(f"JobId=1 JobName=x\n   MailUser={given} MailType=END,FAIL\n   \n") == addresses
