"""The links in the manual resolve."""

import re

import pytest
from support.helpers import REPOSITORY_ROOT
from support.manual import CODE_BLOCK_PATTERN, MANUAL_PAGES, get_page_name

PAGES = [*MANUAL_PAGES, REPOSITORY_ROOT / "CHANGELOG.md", REPOSITORY_ROOT / "examples/README.md"]


def extract_anchors(page):
    headings = re.findall(r"^#+ (.+)$", CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in extract_anchors(target), link


def test_readme_lists_every_page():
    readme, *pages = MANUAL_PAGES
    assert [page.name for page in pages if f"]({get_page_name(page)})" not in readme.read_text("utf-8")] == []
