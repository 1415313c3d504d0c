"""Every link of the manual leads somewhere, and so does every page that the code names."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FOLDERS = "benchmarks", "deploy", "helm", "scripts", "slurm_hetero", "spank", "tests"
_NAMED_PAGE = re.compile(r"(?<!old/)\bdocs/[\w/-]+\.(?:md|svg|png)(?:#[\w-]+)?")  # old/ is a release
_RELEASED = ROOT / "tests/compat"


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    headings = (parsed[index + 1].content for index, each in enumerate(parsed) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = (each.attrGet("href") or each.attrGet("src") for block in tokens(page) for each in block.children or ())
    return [target for target in targets if target and "://" not in target]


def leads_somewhere(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_and_paths_exist(page):
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.-]*\w", page.read_text())
    assert [link for link in links(page) if not leads_somewhere(link, page.parent, page)] == []
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_and_picture_is_linked():
    linked = {(page.parent / link.partition("#")[0]).resolve() for page in PAGES for link in links(page)}
    assert [each for each in ROOT.glob("docs/**/*.*") if each.resolve() not in linked] == []


def test_the_pages_that_the_code_names_exist():
    files = (each for folder in FOLDERS for each in (ROOT / folder).rglob("*") if each.is_file())
    sources = (each for each in files if each.suffix != ".pyc" and _RELEASED not in each.parents)
    named = {(file, link) for file in sources for link in _NAMED_PAGE.findall(file.read_text(errors="replace"))}
    assert named
    assert sorted(f"{file.relative_to(ROOT)}: {link}" for file, link in named if not leads_somewhere(link, ROOT)) == []
