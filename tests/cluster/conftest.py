import re

import pytest
from site_kit import private_site


@pytest.fixture(scope="module")
def shared_site(request):
    """One cluster for a module, laid out by its LAYOUT."""
    with private_site(getattr(request.module, "LAYOUT", None)) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    print((shared_site.folder / "service.log").read_text()[-3000:])
    shared_site.clear()
    assert shared_site.drained_nodes() == ""
    for log in (shared_site.folder / "service.log", *shared_site.folder.glob("agent-*.log")):
        assert not re.search(r"Traceback|source \w+: failed", log.read_text()), log.read_text()[-3000:]
