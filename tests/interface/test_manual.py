"""The manual's links lead somewhere, and it names every note."""

import re
from pathlib import Path
from typing import get_args

import pytest

from bisector.note_codes import Known

ROOT = Path(__file__).parents[2]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_no_link_is_dead(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_note_is_listed():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs/spec.md").read_text())
    assert set(get_args(Known)) - set(listed) == set()
