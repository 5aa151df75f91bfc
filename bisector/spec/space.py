"""What a spec and its readers may ask of a search space. The rest of the plug-in is `spaces.SpaceKind`."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from bisector.plugins import installed
from bisector.spec.errors import SpecError
from bisector.spec.extensions import Extension

if TYPE_CHECKING:
    from bisector.spec.job import JobSpec

DEFAULT_SPACE = "commit"


class SpaceDefinition:
    name: str  # the field of a spec that chooses this space
    noun: str  # what a candidate is called
    fields: type[Extension] = Extension
    newest = "latest"  # stands for `bad` in a short title, when it is not given
    newest_in_words = "the newest version"
    ends_are_commits = False  # otherwise `at` names the commit of `repo` that is checked out
    installs = False  # candidates are the program itself, ready-made, which a checkout could shadow
    downloads = False  # laying a candidate out is counted as a download, unless the job has a script to build it
    chronological = True  # candidates were published one after another

    def defaults(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Fields that this space fills in, given those that the user wrote, which are not yet validated."""
        return {}

    def check(self, spec: "JobSpec") -> None:
        """Raise SpecError if the rest of the spec does not suit this space."""
        if len(spec.goods) > 1:
            raise SpecError.of("good", f"good: a '{self.name}' search takes one value, not {len(spec.goods)}")
        if spec.narrow:
            raise SpecError.of("narrow", f"'narrow' splits a commit, so it cannot go with '{self.name}'")
        if spec.at and not spec.repo:
            raise SpecError.of("at", f"at: {spec.at!r} needs 'repo'")

    def suited_to(self, fields: Mapping[str, Any]) -> "SpaceDefinition":
        """This space as it is for these fields, where its traits depend on them."""
        return self

    def searched_model(self, spec: "JobSpec") -> str | None:
        """The entry of `models` that each candidate's layout supplies."""
        return None

    def addresses(self, spec: "JobSpec") -> Iterable[tuple[str, str]]:
        """Each field and URL that workers will fetch, so that a submitter's right to name it can be checked."""
        return ()

    def variables(self, spec: "JobSpec") -> Mapping[str, str]:
        """The variables that differ between candidates, each with the largest value that it takes."""
        return {}

    def slowdown(self, spec: "JobSpec") -> float:
        """How many times longer than at `good` a healthy run may rightly take."""
        return 1

    def searched(self, fields: Mapping[str, Any]) -> str:
        """What is searched besides the repository, in a few words. `fields` is a stored spec."""
        return str(fields.get(self.name) or "")

    def title(self, fields: Mapping[str, Any]) -> str:
        """A short name for a job's subject."""
        repo = "" if self.installs else (fields.get("repo") or "").rstrip("/").removesuffix(".git")
        hosted = ":" in repo and not repo.startswith("file:")
        name = "/".join(re.split("[/:]", repo)[-2 if hosted else -1 :])
        return f"{name} {self.searched(fields)}".strip()


def spaces_named(fields: Mapping[str, Any]) -> list[SpaceDefinition]:
    """The spaces whose field is set, less those whose field only supplies another of them, as `versions` may."""
    named: list[SpaceDefinition] = [space for name, space in installed("spaces").items() if fields.get(name)]
    return [
        one for one in named if not any(one is not other and one.name in other.fields.model_fields for other in named)
    ]


def space_of(fields: Mapping[str, Any]) -> SpaceDefinition:
    """The space that a spec chooses. The spec need not be valid."""
    return next(iter(spaces_named(fields)), installed("spaces")[DEFAULT_SPACE]).suited_to(fields)
