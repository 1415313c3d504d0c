"""The commands in the manual, to be run as they stand."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[2]


def blocks(page, heading, language="bash"):
    """The blocks of code from a heading to the next."""
    section = re.search(
        rf"^#+ {re.escape(heading)}\n(.*?)(^##+ |\Z)", (PROJECT / "docs" / page).read_text(), re.M | re.S
    )
    return re.findall(rf"^```{language}\n(.*?)^```", section[1], re.M | re.S)
