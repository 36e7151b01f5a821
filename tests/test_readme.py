"""The README is not part of the website, whose build checks the links of all other pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_links_to_files_and_headings_that_exist():
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists()
        assert not anchor or anchor in anchors(ROOT / path)
