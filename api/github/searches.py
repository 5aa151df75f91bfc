"""Turn a command that asks for a search, in full, as a retry or as a draft, into a checked request."""

from itertools import islice
from typing import Any

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from bisector.api.github.client import Client
from bisector.api.github.commands import Start, nearest_command
from bisector.api.github.defaults import Defaults
from bisector.api.github.events import Event
from bisector.drafts import Draft
from bisector.drafts.assembly import SMALL_MODEL, answered
from bisector.drafts.issues import draft_issue
from bisector.errors import BadInput
from bisector.spec import JobSpec
from bisector.store.github import Received

DRAFT_COMMENTS = 100  # the first ones, which is one request


class Asked(BaseModel):
    """What a command asked for. It is kept even if the command is refused, so that `retry` can mend it."""

    fields: dict[str, Any]
    needs_approval: bool  # some of it was written by a person without write access

    def stored(self) -> dict[str, Any]:
        """Without misspelt fields, which no retry could take away."""
        known = {name: value for name, value in self.fields.items() if name in JobSpec.with_plugins().model_fields}
        return {"fields": known, "needs_approval": self.needs_approval}


def last_asked(session: Session, received: Received) -> Asked:
    here = select(Received.asked).filter_by(repo=received.repo, issue=received.issue)
    for asked in session.scalars(here.order_by(Received.id.desc())):
        if asked:
            return Asked(**asked)
    raise BadInput("there is no earlier search on this issue to retry")


def check_first_word(client: Client, defaults: Defaults, start: Start) -> None:
    """A misspelt command would otherwise be taken for a ref, or for a version."""
    word = start.words[0] if start.words else ""
    if (
        word.isalpha()
        and word not in defaults.repros
        and (command := nearest_command(word))
        and not client.commit(word)
    ):
        raise BadInput(f"{word!r} is neither a command nor a ref; did you mean '/bisect {command}'?")


def draft_here(client: Client, event: Event, defaults: Defaults, changes: Start) -> Draft:
    """A draft of the issue, fitted to the repository's defaults, with the changes that the command gives."""
    number = event.issue.number
    made = draft_issue(
        client.issue(number), islice(client.comments(number), DRAFT_COMMENTS), event.repository.clone_url
    )
    made.spec.pop("repo", None)  # the bot sets it
    model = made.spec.get("models", {}).get("main", {})
    if defaults.fields.get("models") and ("path" in model or model == SMALL_MODEL):
        del made.spec["models"]  # workers have the repository's model, and not the reporter's
    if made.spec.get("recipe") == "auto" and defaults.fields.keys() & {"recipe", "setup", "build"}:
        del made.spec["recipe"]  # the repository says how it is built
    if isinstance(recipe := defaults.fields.get("recipe"), dict) and "recipe" in made.spec:
        made.spec["recipe"] = recipe | made.spec["recipe"]
    for name, value in defaults.asked(changes, made.spec).items():
        if value != made.spec.get(name):
            made.set(name, value, "the command, or the repro that it names")
    if "repro" in defaults.fields | made.spec:
        made.spec.pop("keep_server", None)
    made.missing = [question for question in made.missing if question not in answered(defaults.fields | made.spec)]
    return made
