"""`.github/bisector.yml`, and the spec that a comment makes with it."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from bisector.api.github.commands import Start, give
from bisector.api.github.events import Event, Repository
from bisector.api.github.refs import is_repository
from bisector.errors import BadInput
from bisector.spec import JobSpec, read_fields, space_of
from bisector.spec.parts import nearest
from bisector.spec.values import listed

PATH = ".github/bisector.yml"
MERGED = ("env", "files", "models", "requires", "budget")  # by key; any other field is replaced whole
BUILDING = ("setup", "build", "sparse")
HANDLE = re.compile(r"@?[A-Za-z0-9][\w-]*(/[\w.-]+)?", re.ASCII)


@dataclass(frozen=True)
class Defaults:
    fields: dict[str, Any] = field(default_factory=dict)
    repros: dict[str, dict[str, Any]] = field(default_factory=dict)
    mention: list[str] = field(default_factory=list)
    watches: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def parse(cls, content: bytes | None) -> Self:
        fields = read_fields(content or b"", "yaml", name=PATH)
        _check_names(fields, "repros", "mention", "watches")
        repros, mention = fields.pop("repros", None) or {}, listed(fields.pop("mention", None)) or []
        if not isinstance(repros, dict):
            raise BadInput(f"{PATH}: 'repros' must map names to scripts, or to fields of a spec")
        repros = {name: repro if isinstance(repro, dict) else {"repro": repro} for name, repro in repros.items()}
        for repro in repros.values():
            _check_names(repro)
        for handle in mention:
            if not (isinstance(handle, str) and HANDLE.fullmatch(handle)):
                raise BadInput(f"{PATH}: mention: {handle!r} is not 'requester', 'author', a user or a team")
        watches = fields.pop("watches", None) or {}
        if not (isinstance(watches, dict) and all(isinstance(watch, dict) for watch in watches.values())):
            raise BadInput(f"{PATH}: 'watches' must map names to fields of a spec, as in nightly: {{every: 86400}}")
        for watch in watches.values():
            _check_names(watch, "every")
        return cls(fields, repros, mention, watches)

    def asked(self, start: Start, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
        """The fields that the comment chose, its named repro's among them, over those of an `earlier` command."""
        words, name, fields = list(start.words), start.repro_name, dict(start.fields)
        if name is None and words and words[-1] in self.repros:
            name = words.pop()
        if earlier is not None and len(words) == 1 and not fields.keys() & {"good", "bad"}:
            raise BadInput(f"say which end {words[0]!r} replaces: good={words[0]} or bad={words[0]}")
        earlier = earlier or {}
        unset = [end for end in (("bad",) if fields.get("diagnose") else ("good", "bad")) if end not in fields]
        if len(words) == 2:
            unset = ["good", "bad"]  # they may repeat what the block says
        if len(words) > len(unset):
            known = f"; the named repros are {', '.join(self.repros)}" if self.repros else ""
            raise BadInput(f"{words[len(unset)]!r} is one word too many: the command takes GOOD and BAD{known}")
        for end, word in zip(unset, words, strict=False):
            give(fields, end, word)
        if name is None and len(self.repros) == 1 and not _says_how_to_run(self.fields | earlier | fields):
            [name] = self.repros
        if name is not None and name not in self.repros:
            hint = nearest(name, self.repros) if self.repros else "put a script in a fenced block below the command"
            raise BadInput(f"repro: {name!r} is not among the repros named in {PATH}; {hint}")
        return _over(earlier, fields if name is None else _over(self.repros[name], fields))

    def spec_fields(self, asked: dict[str, Any], event: Event) -> dict[str, Any]:
        fields = self._in_repository(asked, event.repository)
        # A pull request is older than its own commits, so its date says nothing about the bug.
        if event.issue.created_at and event.issue.pull_request is None:
            fields.setdefault("first_seen", event.issue.created_at.date().isoformat())
        return fields | {"issue": f"{event.repository.full_name}#{event.issue.number}"}

    def watch_fields(self, name: str, repository: Repository) -> dict[str, Any]:
        """As `POST /watches` takes them. A watch's `repro` may be the name of one."""
        fields = dict(self.watches[name])
        every = fields.pop("every", None)
        named = fields.pop("repro") if str(fields.get("repro")) in self.repros else None
        spec = self._in_repository(self.asked(Start(fields, [], named)), repository)
        return {"spec": spec, "every": every, "issues": repository.full_name}

    def _in_repository(self, asked: dict[str, Any], repository: Repository) -> dict[str, Any]:
        fields = {name: value for name, value in _over(self.fields, asked).items() if value is not None}
        if not _says_how_to_run(fields):
            named = f", or name one of {', '.join(self.repros)}" if self.repros else ""
            raise BadInput(f"there is no repro: put a script in a fenced block below the command{named}")
        if "repo" in fields and not is_repository(str(fields["repo"]), repository):
            raise BadInput(f"repo: the bot works only on the issue's repository, {repository.full_name}")
        if "issue" in fields:
            raise BadInput("issue: the bot reports to the issue where it was asked")
        if space_of(fields).downloads and not space_of(self.fields).downloads and not fields.keys() & {"repo", "at"}:
            # The default scripts build a checkout. A download has none, but the commits between two versions do.
            scripts = {name: fields.pop(name) for name in BUILDING if name in fields and name not in asked}
            source = fields.get("source") or (repository.full_name if fields.keys() & {"download", "prebuilt"} else "")
            if isinstance(source, str) and source and is_repository(source, repository):
                fields["source"] = {"repo": repository.clone_url, **scripts}
        # A checkout would shadow the release under test, so a search of releases gets one only on request.
        if not space_of(fields).installs or fields.keys() & {"repo", "at"}:
            fields["repo"] = repository.clone_url
        return {"public": not repository.private, **fields}


def _says_how_to_run(fields: dict[str, Any]) -> bool:
    return bool(fields.get("repro") or fields.get("prompts"))


def _over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    fields = under | over
    if over.get("prompts") and "repro" not in over:
        fields.pop("repro", None)  # it would run instead of them
    for name in MERGED:
        if isinstance(under.get(name), dict) and isinstance(over.get(name), dict):
            fields[name] = under[name] | over[name]
    return fields


def _check_names(fields: dict[str, Any], *extra: str) -> None:
    known = [*JobSpec.with_plugins().model_fields, *extra]
    for name in fields:
        if name not in known:
            raise BadInput(f"{PATH}: unknown field {name!r}; {nearest(name, known)}")
