import base64
import re
from xml.etree import ElementTree

from slurm_hetero.model.run import Check, Harm, JobSummary, Run
from slurm_hetero.report.writing import report_page

ODD = "<script>$x^$</script>"


def job(number, app, **fields):
    same = {"user": 7, "start": 100, "end": 3700, "node": ODD, "device": "cpu", "succeeded": True, "listed": False}
    return JobSummary(job=number, app=app, seconds=3600, **same, **fields)


def written(jobs, runs, folder):
    report_page(jobs, runs).save(folder / "page.html")
    return (folder / "page.html").read_text()


def test_the_figures_add_up_and_names_stay_text(tmp_path):
    check = Check(actual=2, predicted=1.8, low=1.5, high=2.5, alone=1)
    jobs = [job(1, ODD, slowdown=2, saving=0.5, check=check), job(2, "b", predicted_slowdown=1.25, saving=0)]
    runs = [Run(ODD, "cpu", 10), Run("b", "cpu", 10), Run(ODD, "cpu", 20, ("b",))] * 10
    page = written(jobs, runs, tmp_path)
    for sentence in (
        "Of 2.0 h of run time, neighbours cost 30.0 min (25.0%) in the 1 job whose slowdown was measured",
        "a predicted 12.0 min (10.0%) in the other 1",
        "A predicted 30.0 min, or 25.0% of the run time",
        "greatest was 0.62",
        "the mean error was 10.0%. Ignoring neighbours would have erred by 50.0%",
    ):
        assert sentence in page
    assert re.search(r"&lt;script&gt;.*</td><td>b</td><td>cpu</td><td>10</td><td>(1\.9|2\.0)", page)
    assert "<script" not in page and set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    plots = [ElementTree.fromstring(base64.b64decode(each)) for each in re.findall(r'base64,([^"]+)', page)]
    assert len(plots) == 4


def test_what_steering_cost(tmp_path):
    harms = Harm(wait_seconds=2), Harm(wait_seconds=10, put_back=True), Harm(wait_seconds=600, idle_core_seconds=1800)
    page = written([job(number, "a", harm=harm) for number, harm in enumerate(harms)], [], tmp_path)
    cells = re.findall(r"<td>((?:wait|jobs put|room)[^<]*)</td><td>([^<]*)", page)
    assert [amount for _, amount in cells] == ["10.2 min", "10 s", "600 s", "600 s", "1", "0.50 core-hours"]


def test_what_was_not_measured_is_said_to_be_unknown(tmp_path):
    page = written([job(1, None)], [], tmp_path)
    assert "No job was weighed in shadow mode" in page and "take the predicted figures above as guesses" in page
