"""The page as a real browser lays it out."""

import html
import json
import re
import subprocess

from accounting_kit import HOUR

# The page allows no script, so one in a page around it takes the measurements.
AROUND = """<iframe src="page.html" width="1000" height="800"></iframe><iframe src="page.html" width="380"></iframe>
<pre id="found"></pre><script>
onload = () => {
  const [page, narrow] = [...document.querySelectorAll("iframe")].map(frame => frame.contentDocument);
  const all = selector => [...page.querySelectorAll(selector)];
  const shown = () => all("details table").map(table => table.checkVisibility());
  const folded = shown();
  all("summary").forEach(summary => summary.click());
  found.textContent = JSON.stringify({
    verdict: all(".verdict strong")[0].innerText,
    tops: [".verdict", "img", "table"].map(selector => all(selector)[0].getBoundingClientRect().top),
    pictures: all("img").map(image => image.naturalWidth),
    headings: all("h2").map(heading => heading.innerText),
    cells: all("td").map(cell => cell.innerText),
    folded, unfolded: shown(),
    overflow: narrow.documentElement.scrollWidth - narrow.documentElement.clientWidth,
  });
};
</script>"""


def test_the_verdict_and_a_picture_come_first_and_tables_fold(past, tmp_path):
    past.on_two_models(2 * HOUR, HOUR, name="<b>net</b>", Constraints="volta", waited=HOUR)
    past.add(HOUR)
    past.page()
    (tmp_path / "around.html").write_text(AROUND)
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    as_root = "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'browser'}"
    command = "chromium-headless-shell", *offline, *as_root, "--allow-file-access-from-files", "--dump-dom"
    dom = subprocess.run([*command, tmp_path / "around.html"], capture_output=True, text=True, check=True, timeout=150)
    found = json.loads(html.unescape(re.search('id="found">(.*?)</pre>', dom.stdout)[1]))
    assert (
        found["verdict"].startswith("Too few jobs")
        and found["tops"] == sorted(found["tops"])
        and found["tops"][2] < 800
    )
    assert len(found["pictures"]) == 4 and min(found["pictures"]) > 500 and found["overflow"] == 0
    assert found["headings"][:2] == ["40 GPU jobs, 60 GPU-hours", "1 CPU job, 1 core-hours"]
    assert (found["folded"], found["unfolded"]) == ([False] * 2, [True] * 2) and "ada/<b>net</b>" in found["cells"]
