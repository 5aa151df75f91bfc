"""The bot's answers to commands. Whatever someone else wrote is shown as code, where it cannot notify or link."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from bisector.api.github.defaults import PATH
from bisector.api.github.job_requests import JobRequest
from bisector.api.github.outbox import MAX_BODY
from bisector.drafts import Draft
from bisector.errors import BadInput
from bisector.report import code, fenced
from bisector.spec import space_of
from bisector.store.github import Received

EXAMPLE = "/bisect v1.4.0 v1.5.0\n```sh\npython generate.py --prompt 'Who are you?'\n```"
MAX_CAUSE = 3000
USAGE = f"""### `/bisect` finds the commit that broke something

{fenced(EXAMPLE, "text")}

| Command | What it does |
| --- | --- |
| `/bisect GOOD BAD` | Searches, with the script in the block below it, or with a whole spec in a `yaml` block |
| `/bisect GOOD..BAD`, `/bisect good=… bad=…` | The same. A ref may be the URL of a commit or a release |
| `/bisect GOOD BAD repro=NAME` | Uses a repro named in `{PATH}` |
| `/bisect diagnose BAD` | With no good version, finds the setting that triggers it |
| `/bisect draft` | Drafts a search from this issue's text, to be approved |
| `/bisect retry bad=…` | Repeats this issue's last search, with the fields given changed |
| `/bisect status` | Says how this issue's jobs stand |
| `/bisect try #123` | Tries a pull request, a commit or a `diff` block on top of BAD |
| `/bisect approve` | Runs a draft, or a request from someone without write access |
| `/bisect cancel` | Stops this issue's jobs, and drops its waiting requests |"""


def usage(repros: Sequence[str], watches: Sequence[str], problem: str | None = None) -> str:
    parts = [USAGE]
    if repros:
        parts.append(f"Named repros: {', '.join(map(code, repros))}.")
    if watches:
        parts.append(f"Watches: {', '.join(map(code, watches))}.")
    if problem:
        parts.append(f"This repository's defaults cannot be read:\n\n{_cause(problem)}")
    return "\n\n".join(parts)


def not_started(cause: str, advice: str = "Ask again once the bot's operator has seen to this.") -> str:
    return f"### Nothing was started\n\n{_cause(cause)}\n\n{advice}"


def example(*, trying: bool = False, kept: bool = False) -> str:
    command = fenced("/bisect try #123" if trying else EXAMPLE, "text")
    retry = "\n\nOr keep the rest and change only what was wrong, as in `/bisect retry bad=v1.5.0`." if kept else ""
    return f"Ask again in a new comment, like this (`/bisect help` has more):\n\n{command}{retry}"


def awaiting_approval(received: Received, request: JobRequest, draft: Draft | None = None) -> str:
    what = f"try these fixes in job `{request.job_id}`" if request.job_id else "run this"
    pins = "\n".join(f"{field}: {ref} = {sha}" for field, ref, sha in request.pins)
    origin = (
        "This is drafted from the issue, which anyone may have written"
        if draft
        else "Someone without write access wrote this, or a part of it"
    )
    parts = [
        "### Draft, waiting for approval" if draft else "### Waiting for approval",
        f"{origin}. Someone with write access can answer `/bisect approve` (this is request `{received.comment_id}`, "
        f"from {code(received.author)}) to {what}, on the project's machines:",
        *([_draft(draft)] if draft else _shown(request.written)),
        *([f"**Commits**\n{fenced(_visible(pins), 'text')}"] if pins else []),
        "Only what is shown here will run, with the repository's defaults. Editing the request voids it.",
    ]
    if len(reply := "\n\n".join(parts)) > MAX_BODY:
        raise BadInput("the request is too long to be shown whole for approval; shorten it")
    return reply


def unfinished_draft(draft: Draft, cause: str) -> str:
    advice = "Add what it lacks with `/bisect retry`, which takes fields such as `good=v1.4.0`, and blocks below it."
    return "\n\n".join(["### This draft cannot run yet", _cause(cause), advice, _draft(draft)])


def status(jobs: Sequence[str], waiting: Sequence[Received]) -> str:
    requests = [f"Request `{one.comment_id}` from {code(one.author)} is waiting for approval." for one in waiting]
    return "\n\n".join(["### Status", *(jobs or ["No job has been started on this issue."]), *requests])


def which_request(waiting: Sequence[Received], number: int | None) -> str:
    if not waiting:
        return "No request is waiting for approval here."
    lead = "Several requests are waiting." if number is None else f"Request `{number}` is not waiting."
    choices = (f"- `/bisect approve {received.comment_id}`, from {code(received.author)}" for received in waiting)
    return "\n".join([f"{lead} Read the one you mean, and name it:\n", *choices])


def _cause(sentence: str) -> str:
    return fenced(sentence[:MAX_CAUSE], "text")


def _draft(draft: Draft) -> str:
    return fenced(_visible(draft.as_yaml()), "yaml")


def _shown(fields: dict[str, Any]) -> Iterator[str]:
    """Scripts and diffs get blocks of their own, so that they read as they will run."""
    texts = {name: value for name, value in fields.items() if name in ("setup", "build", "repro") and value}
    rest = {name: value for name, value in fields.items() if name not in (*texts, "fixes", "good", "bad")}
    fixes = fields.get("fixes") or []
    for number, fix in enumerate(fixes if isinstance(fixes, list) else [fixes], 1):
        if fix.get("patch"):
            texts[f"patch {number}"] = fix["patch"]
    if not space_of(fields).ends_are_commits:
        rest |= {end: fields[end] for end in ("good", "bad") if end in fields}
    for name, text in texts.items():
        yield f"**{name.capitalize()}**\n{fenced(_visible(str(text)), 'text')}"
    if rest:
        yield fenced(_visible(yaml.safe_dump(rest, allow_unicode=True, sort_keys=False)), "yaml")


def _visible(text: str) -> str:
    """Control characters can make a script read as something other than what it does."""
    hidden = {char for char in text if unicodedata.category(char) in ("Cc", "Cf") and char not in "\n\t"}
    return text.translate({ord(char): ascii(char)[1:-1] for char in hidden})
