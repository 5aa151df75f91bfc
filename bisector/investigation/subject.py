"""What a job is about: its refs resolved once, and its search space."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TypedDict

from bisector.access import check_spec_access, without_credentials
from bisector.builds import check_spec, pin_models, used_by_build
from bisector.builds.toolchain import NO_CCACHE, would_miss_ccache
from bisector.documents import Ends, Note
from bisector.errors import BadInput
from bisector.git import GitError, Mirror, Mirrors, history, patches
from bisector.investigation.step import PlanningStep, submitter_of
from bisector.spaces import Memory, Space, Target, space_kind
from bisector.spaces.revisions import tagged_ends

PREPARED = "prepared"


class Prepared(TypedDict):
    good: list[str]
    bad: str  # where the ends are not commits, the commit named by `at`; empty without a repository
    patches: list[str]
    revisions: dict[str, str]
    built_in: list[str]  # the variables that the build uses


class Subject:
    """Also the `SearchContext` that the job's space is opened with."""

    def __init__(self, step: PlanningStep) -> None:
        self.step, self.spec, self.by = step, step.spec, submitter_of(step.job)
        self.mirrors = Mirrors(step.settings.home, self.by, step.stop)
        self.memory: Memory = step
        self.settings, self.prepared = step.settings, step.fact(PREPARED, self._prepare)
        self.commits = Ends(good=self.prepared["good"], bad=self.prepared["bad"])
        self.first_values = {name: values[0] for name, values in self.spec.matrix.items()}

    @cached_property
    def mirror(self) -> Mirror:
        """This machine's mirror, holding the job's commits even if another machine resolved them."""
        mirror = self.mirrors.open(self.spec.repo or "")
        for sha in (*self.prepared["good"], self.prepared["bad"]):
            mirror.ensure(sha)
        return mirror

    @cached_property
    def space(self) -> Space:
        return space_kind(self.spec.space.name).open(self)

    def set(self, target: Target, variables: Mapping[str, str] | None = None) -> Target:
        """`target` with the matrix at its first values, but for `variables`."""
        return target.setting({**self.first_values, **(variables or {})}, self.prepared["built_in"])

    def _prepare(self) -> Prepared:
        spec = self.spec
        check_spec(spec)
        check_spec_access(spec, self.by)
        prepared = Prepared(good=[], bad="", patches=[], revisions={}, built_in=[])
        mirror = self.fetch() if spec.repo else None
        if mirror:
            self._resolve(mirror, prepared)
        variables = [*spec.matrix, *spec.space.variables(spec)]
        if spec.space.installs:  # a release may be built from its source, which cannot be read beforehand
            prepared["built_in"] = sorted(variables)
        elif variables:
            files = history.list_files(mirror, prepared["bad"]) if mirror else []
            read = partial(history.read_file, mirror, prepared["bad"]) if mirror else lambda path: None
            prepared["built_in"] = sorted(used_by_build(spec, variables, read, files))
        if (
            mirror
            and (spec.build or spec.recipe)
            and would_miss_ccache(lambda: history.list_files(mirror, prepared["bad"]))
        ):
            self.step.progress.notes.append(Note(code="no_compiler_cache", message=NO_CCACHE))
        prepared["revisions"] = dict(pin_models(spec, self.by.admin))
        return prepared

    def fetch(self) -> Mirror:
        mirror = self.mirrors.open(self.spec.repo or "")
        try:
            mirror.refresh()
        except GitError as error:
            if "No space left" in error.stderr or "unable to write" in error.stderr:
                raise
            private = any(sign in error.stderr for sign in ("Username", "Authentication", "Permission denied"))
            cause = "it is private or does not exist, and no credentials were accepted" if private else error.cause
            if private and self.by.local and self.by.untrusted:
                cause += "; an untrusted job gets none of your logins, so give a clone of your own with --repo"
            raise BadInput(f"repo: cannot fetch {without_credentials(self.spec.repo or '')!r}: {cause}") from None
        return mirror

    def _resolve(self, mirror: Mirror, prepared: Prepared) -> None:
        spec = self.spec
        if not spec.space.ends_are_commits:
            prepared["bad"] = mirror.resolve("at", spec.at or "HEAD")
        else:
            goods, bad = tagged_ends(mirror, spec.goods, spec.bad or "HEAD", self.memory)
            prepared["good"] = [mirror.resolve("good", ref) for ref in goods]
            prepared["bad"] = mirror.resolve("bad", bad)
            if prepared["bad"] in prepared["good"]:
                raise BadInput(f"good: {', '.join(spec.goods)} and bad: {spec.bad or 'HEAD'} are the same commit")
        for text in spec.patches:
            if patches.is_diff(text):
                patches.check_form(mirror, "patches", patch := patches.tidy(text))
            else:
                patch = patches.diff_of_ref(mirror, "patches", text.strip(), prepared["bad"])
            prepared["patches"].append(patch)
