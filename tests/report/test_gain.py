import re

from builders import drawn_job

from slurm_hetero.model.failure import Failure
from slurm_hetero.report.writing import report_page

NOBODY = 1_999_999_999


def written(jobs, folder):
    report_page(jobs, []).save(folder / "page.html")
    return re.sub(r"<[^>]*>", "|", (folder / "page.html").read_text()).replace("||", "|")


def test_a_gain_is_given_with_its_interval_and_users_by_name(tmp_path):
    jobs = [drawn_job(number, number % 2 == 0, 50 if number % 2 else 100) for number in range(400)]
    page = written([*jobs, drawn_job(400, True, user=NOBODY, failure=Failure.TIME_LIMIT)], tmp_path)
    assert "Run time: shorter when placed. Lost jobs: not yet clear. Billing: lower when placed." in page
    assert re.search(r"\|run time\|-(49|50)\.\d%\|-5\d\.\d to -4\d\.\d%", page)
    assert re.search(rf"\|all\|200\|0\|201\|1\|\s+\|{NOBODY}\|0\|0\|1\|1\|\s+\|root\|200\|0\|200\|0\|", page)
    assert "|root/solver|" in page and "Waits are left out" in page and "do not fit" not in page


def test_a_group_that_is_too_small_for_its_share_is_noted(tmp_path):
    page = written([drawn_job(number, number < 5) for number in range(100)], tmp_path)
    assert "Run time: not yet clear." in page and "it takes 20 submissions" in page and "do not fit the share" in page
