"""`bisector draft`: a spec to review, from a bug report."""

import json
import os
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisector.cli import dialogue
from bisector.errors import BadInput, Fault

if TYPE_CHECKING:
    from bisector.drafts import Draft

ISSUE_URL = re.compile(r"(https?://)(?:www\.)?([^/\s@]+)/([\w.-]+/[\w.-]+)/(?:issues|pull)/(\d+)(?:[/?#]\S*)?")
PASTED = re.compile(r" --?\w|\n|^(?:ollama|vllm) \w+ ")  # a command in place of a file's name


def draft(
    source: Annotated[str, typer.Argument(help="A file, `-` for standard input, an issue's URL, or a command.")],
    repo: Annotated[str | None, typer.Option(metavar="URL", help="The repository that the report is about.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the spec and the questions as JSON.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Do not check versions against the tags.")] = False,
    ask: Annotated[bool, typer.Option("--ask/--no-ask", help="At a terminal, ask for what is missing.")] = True,
) -> None:
    """Draft a spec from a bug report or a pasted command. Nothing is run: read the draft before you run it."""
    from bisector import drafts
    from bisector.access import CALLER
    from bisector.drafts.tags import published_tags
    from bisector.spec.reading import decode, read_text

    repo = os.path.abspath(repo) if repo and os.path.isdir(repo) else repo
    if re.match(r"https?://", source):
        make = _from_issue(source, repo)
    elif source == "-":
        make = partial(drafts.draft, decode(sys.stdin.buffer.read(), "the report"), repo)
    elif PASTED.search(source) and not os.path.exists(source):
        make = partial(drafts.draft, source, repo)
    else:
        make = partial(drafts.draft, read_text(Path(source), "the report"), repo)
    if not offline:
        make = partial(make, tags_of=cache(partial(published_tags, by=CALLER)))
    made = _with_answers(make) if ask and not as_json and dialogue.has_terminal() else make()
    if as_json:
        print(json.dumps({"spec": made.spec, "missing": made.missing, "sources": made.sources}, indent=2))
    else:
        print(made.as_yaml(), end="")


def _with_answers(make: Callable[..., "Draft"]) -> "Draft":
    """An answer may settle other questions, or raise them, so the draft is made again after each."""
    from bisector.cli.spec_input import model_from
    from bisector.drafts.assembly import QUESTIONS

    answers: dict[str, Any] = {}
    made = make()
    for name, question in QUESTIONS.items():
        if question in made.missing:
            if (answer := dialogue.ask(f"{question} (Enter leaves it open)")) is None:
                break
            if answer:
                answer = os.path.abspath(answer) if name in ("repo", "models") and os.path.exists(answer) else answer
                answers[name] = model_from(answer) if name == "models" else answer
                made = make(answers=answers)
    return made


def _from_issue(url: str, repo: str | None) -> Callable[..., "Draft"]:
    from bisector.drafts.issues import draft_issue

    if not (parts := ISSUE_URL.fullmatch(url)):
        raise BadInput(f"{url!r} is not the URL of an issue, such as https://github.com/OWNER/REPO/issues/123")
    scheme, host, path, number = parts.groups()
    api = "https://api.github.com" if host == "github.com" else f"{scheme}{host}/api/v3"
    # A token goes only to the host that it is for, whatever address was pasted.
    its_api = os.environ.get("BISECTOR_GITHUB_API_URL", "https://api.github.com").rstrip("/")
    token = os.environ.get("BISECTOR_GITHUB_TOKEN") or os.environ.get("GITHUB_TOKEN") if api == its_api else None
    address = f"{api}/repos/{path}/issues/{number}"
    issue, comments = _get(address, token), _get(f"{address}/comments?per_page=100", token)
    return partial(draft_issue, issue, comments, repo or f"{scheme}{host}/{path}")


def _get(url: str, token: str | None) -> Any:
    import httpx

    advice = "save the report's text to a file and draft from that"
    try:
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        response = httpx.get(url, headers=headers, follow_redirects=True, timeout=30)
        if response.is_client_error:
            raise BadInput(
                f"{url} answered {response.status_code} {response.reason_phrase}. Check the address; "
                f"for a private repository or after a rate limit, set GITHUB_TOKEN, or {advice}"
            )
        return response.raise_for_status().json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Fault(
            f"cannot read {url} ({str(error).splitlines()[0] if str(error) else type(error).__name__}); {advice}"
        ) from None
