"""Check refs, fix them to the commits that they name now, and tell whether any of those may be an outsider's."""

import difflib
import re
from typing import Any

from bisector.api.github.client import Client
from bisector.api.github.events import Repository
from bisector.errors import BadInput
from bisector.spec import JobSpec

PULL = re.compile(r"(?:refs/)?pull/([0-9]{1,9})/(head|merge)")
SHA = re.compile(r"(?:.*-g)?([0-9a-fA-F]{4,40})")  # git also reads a SHA off the end of `git describe`'s output
BUILD_NUMBER = re.compile(r"b?[1-9][0-9]{0,4}")
GIT_ONLY = re.compile(r".+-g([0-9a-f]{7,40})|origin/(.+)")  # spellings that workers take, though GitHub may not


class Pinner:
    """A pull request is always pinned, as its author can push at any time; other refs only with `everything`."""

    def __init__(self, client: Client, repository: Repository, *, everything: bool) -> None:
        self._client, self._repository, self._everything = client, repository, everything
        self.pins: list[list[str]] = []  # the field, its ref as written, and what that named
        self.pulls: dict[str, Any] = {}  # a pinned fix -> its pull request
        self.foreign = everything  # only an outsider's request has everything pinned

    def found(self) -> dict[str, Any]:
        return {"pins": self.pins, "pulls": self.pulls, "foreign": self.foreign}

    def spec(self, spec: JobSpec) -> dict[str, Any]:
        fields = spec.fields()
        if not spec.repo:
            return fields
        end = "bad" if spec.space.ends_are_commits else "at"
        if end == "bad" and spec.goods:
            goods = [self._ref("good", ref) for ref in spec.goods]
            fields["good"] = goods[0] if isinstance(spec.good, str) else goods
        if ref := fields.get(end) or (self._everything and self._repository.default_branch):
            fields[end] = self._ref(end, ref)
        if spec.patches:
            fields["patches"] = [
                patch if "\n" in patch.strip() else self._change("patches", patch.strip()) for patch in spec.patches
            ]
        if spec.fixes:
            fields["fixes"] = self.fixes(fields["fixes"])
        return fields

    def fixes(self, fixes: list[dict[str, str]]) -> list[dict[str, str]]:
        return [{"ref": self._change("fixes", fix["ref"])} if "ref" in fix else fix for fix in fixes]

    def _change(self, field: str, ref: str) -> str:
        """A pull request stands for all of its commits."""
        if not (match := PULL.fullmatch(ref)):
            return "".join(part if ".." in part else self._ref(field, part) for part in re.split(r"(\.{2,3})", ref))
        pull = self._pull(field, int(match[1]))
        pinned = f"{pull['base']['sha']}...{pull['head']['sha']}"
        self.pins.append([field, ref, pinned])
        self.pulls[pinned] = {"number": pull["number"]}
        return pinned

    def _ref(self, field: str, ref: str) -> str:
        name = re.split(r"[~^]", ref)[0]
        if match := PULL.fullmatch(name):
            pull = self._pull(field, int(match[1]))
            sha = pull["head"]["sha"] if match[2] == "head" else self._commit(field, f"refs/pull/{match[1]}/merge")
        elif field in ("good", "bad") and self._is_untagged_build(ref):
            return f"b{ref.removeprefix('b')}"  # workers take the nearest tag, and only maintainers make tags
        elif self._everything:
            sha = self._commit(field, name)
        else:
            self.foreign = self._may_be_of_a_fork(field, name) or self.foreign
            return ref
        pinned = sha + ref.removeprefix(name)
        self.pins.append([field, ref, pinned])
        return str(pinned)

    def _is_untagged_build(self, ref: str) -> bool:
        """GitHub takes a `b3915` that has no tag for the start of a SHA, which workers never do."""
        if not BUILD_NUMBER.fullmatch(ref):
            return False
        sha = self._client.commit(ref)
        return sha is None or (ref.startswith("b") and sha.startswith(ref))

    def _may_be_of_a_fork(self, field: str, name: str) -> bool:
        """GitHub serves a fork's commits from the parent too. A tag such as b3091 only looks like a SHA."""
        if "pull/" in name or "bisector/" in name or ":" in name:
            return True
        sha, match = self._commit(field, name), SHA.fullmatch(name)
        is_sha = match and sha.startswith(match[1].lower())
        return bool(is_sha and not self._client.contains(self._repository.default_branch, sha))

    def _commit(self, field: str, name: str) -> str:
        default = self._repository.default_branch
        sha = self._client.commit(default if name == "HEAD" else name)
        if sha is None and (plain := GIT_ONLY.fullmatch(name)):
            sha = self._client.commit(plain[1] or plain[2])
        if sha:
            return sha
        renamed = [default] if name in ("main", "master", "trunk") else []
        close = renamed or difflib.get_close_matches(name, self._client.ref_names(), n=1, cutoff=0.7)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise BadInput(f"{field}: {name!r} is not a commit, branch or tag of {self._repository.full_name}{hint}")

    def _pull(self, field: str, number: int) -> Any:
        if (pull := self._client.pull(number)) is None:
            raise BadInput(f"{field}: {self._repository.full_name} has no pull request {number}")
        source = pull["head"].get("repo") or {}  # None once the fork is deleted
        self.foreign = self.foreign or source.get("full_name", "").lower() != self._client.repo
        return pull
