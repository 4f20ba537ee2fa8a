"""The pages of the manual."""

import re

from support.helpers import REPOSITORY_ROOT

MANUAL_PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def get_page_name(page):
    return page.relative_to(REPOSITORY_ROOT).as_posix()
