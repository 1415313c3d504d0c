"""Writes exports of sacct."""

from typer.testing import CliRunner

from slurm_hetero.accounting import export
from slurm_hetero.cli import app
from slurm_hetero.slurm.past import COLUMNS
from slurm_hetero.survey import history as histories
from slurm_hetero.survey.losses import losses_of
from slurm_hetero.survey.models import model_speeds
from slurm_hetero.survey.parts import parts_of
from slurm_hetero.survey.samples import Source
from slurm_hetero.survey.sharing import sharing

HOUR = 3600


class Past:
    """Unless told when, each job starts ten hours after the last."""

    def __init__(self, folder, columns=COLUMNS):
        self.file, self.lines, self.now = folder / "jobs.txt", [columns.replace(",", "|")], 1_800_000_000

    def add(self, seconds, node="n1", name="solver", gpu=None, after=10 * HOUR, waited=0, **cells):
        self.now += after
        asked = "cpu=1" + ",gres/gpu=1" * bool(gpu)
        row = {"JobID": len(self.lines), "JobName": name, "User": "ada", "Partition": "main",
               "Eligible": self.now - waited,
               "Start": self.now, "End": self.now + round(seconds), "State": "COMPLETED", "Timelimit": "09:00:00",
               "NodeList": node, "ReqTRES": asked, "AllocTRES": asked + f",gres/gpu:{gpu}=1" * bool(gpu),
               "Constraints": "", "Suspended": "00:00:00"}  # fmt: skip
        self.lines.append("|".join(str((row | cells)[column]) for column in self.lines[0].split("|")))

    def on_two_models(self, slow, fast, pairs=20, name="solver", **cells):
        for _ in range(pairs):
            self.add(slow, "g1", name, "v100", **cells)
            self.add(fast, "g2", name, "a100")

    def save(self, encoding="utf-8"):
        self.file.write_text("\n".join(self.lines) + "\n", encoding=encoding)
        return self.file

    def history(self, described=None):
        return histories.history_of(export.read_export(self.save()), described or {}, "jobs.txt")

    def source(self):
        """Of the first part."""
        history = self.history()
        part, shared = next(parts_of(history)), sharing(history)
        speeds, slowdowns = model_speeds(part), {each.app: each.ratio.value for each in shared.slowed(part.unit)}
        return Source(part, speeds, losses_of(part, speeds), slowdowns, shared.crowded)

    def page(self, *options):
        page = self.file.with_name("page.html")
        CliRunner().invoke(app, ["survey", "--sacct", str(self.save()), str(page), *options], catch_exceptions=False)
        return page.read_text()
