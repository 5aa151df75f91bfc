"""A draft from an issue and its comments, as GitHub's API gives them."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Any

from bisector.drafts.assembly import draft
from bisector.drafts.document import Draft

# A comment of the bot's, or a command to it, would feed an earlier draft into the next.
OURS = re.compile(r"\A<!-- bisector |^\s*(?:@\S+ )?/bisect\b", re.IGNORECASE | re.MULTILINE)


def draft_issue(issue: Any, comments: Iterable[Any], repo: str, **options: Any) -> Draft:
    """`options` are those of `draft`."""
    by_people = [one["body"] or "" for one in comments if (one.get("user") or {}).get("type") != "Bot"]
    return draft(
        f"{issue['title']}\n\n{issue['body'] or ''}",
        repo,
        comments=[body for body in by_people if not OURS.search(body)],
        # A pull request is older than its own commits, so its date says nothing about the bug.
        opened=None if "pull_request" in issue else date.fromisoformat(issue["created_at"][:10]),
        **options,
    )
