"""A search space as a plug-in: a module of this package offers one as `SPACE`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from bisector.access import Submitter
from bisector.builds import Layout, Watch
from bisector.digest import digest
from bisector.documents import Ends
from bisector.engines.recipes import submodule_patterns
from bisector.errors import Fault, Unbuildable
from bisector.git import Mirror, Mirrors, checkout
from bisector.git.patches import DoesNotApply, derive
from bisector.git.submodules import MissingSubmodule
from bisector.plugins import installed
from bisector.settings import Settings
from bisector.spaces.base import Memory, Space
from bisector.spaces.dependencies import LIST_DEPENDENCIES, LISTING_SCRIPT
from bisector.spaces.target import Target
from bisector.spec import JobSpec
from bisector.spec.space import SpaceDefinition


class SearchContext(Protocol):
    """What a space is given when a job is planned."""

    spec: JobSpec
    by: Submitter
    settings: Settings
    memory: Memory
    mirrors: Mirrors
    commits: Ends  # `good` and `bad` as SHAs where the ends are commits; otherwise `bad` is the SHA of `at`, or empty

    @property
    def mirror(self) -> Mirror:
        """The job's `repo`."""

    def set(self, target: Target, variables: Mapping[str, str] | None = None) -> Target:
        """`target` with the job's `matrix` and `variables` set. Every target of a space must pass through here."""


@dataclass(frozen=True)
class LayoutContext:
    """What a space is given when a worker is about to build one of its targets."""

    spec: JobSpec
    by: Submitter
    settings: Settings
    mirrors: Mirrors
    patches: Sequence[str]
    watch: Watch


class SpaceKind(SpaceDefinition, ABC):
    @abstractmethod
    def open(self, context: SearchContext) -> Space:
        """The job's candidates. Called at every planning step, so look-ups go through `context.memory`."""

    def spec_for(self, target: Target, spec: JobSpec) -> JobSpec:
        """The spec by which a worker builds and runs one of this space's targets."""
        if LIST_DEPENDENCIES in target.run_env:
            return spec.model_copy(update={"repro": LISTING_SCRIPT, "server": None, "prompts": []})
        return spec

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        """The checkout of the target's commit, if it has one. A space that sets `Target.artifact` adds to this."""
        spec, patches = context.spec, context.patches
        parts: list[checkout.Part] = []
        date, problem = None, None
        if spec.repo and target.commit:
            mirror = context.mirrors.open(spec.repo)
            if not mirror.ensure(target.commit):
                raise Fault(f"commit {target.commit[:10]} is no longer in the repository")
            if spec.recipe:
                date = datetime.fromtimestamp(int(mirror.git("log", "-1", "--format=%ct", target.commit, "--")), UTC)
            try:
                commit = derive(mirror, target.commit, target.patch) if target.patch else target.commit
                parts = checkout.parts_of(mirror, commit, target.pins, submodule_patterns(spec))
            except (DoesNotApply, MissingSubmodule) as error:
                problem = str(error)

        if target.date:
            date = datetime.fromisoformat(target.date)
        elif spec.space.installs:  # the checkout's date says nothing of what suits a ready-made version
            date = None

        def populate(tree: Path) -> None:
            if problem:
                raise Unbuildable(problem)
            checkout.check_out(parts, tree, spec.sparse, patches)
            tree.mkdir(exist_ok=True)  # a job with no `repo` has no checkout

        return Layout(
            key=digest(target.tree_key, target.artifact, target.date, spec.sparse, patches),
            candidate=target.candidate,
            populate=checkout.GitCheckout(parts, spec.sparse) if parts and not patches else populate,
            date=date,
            build_env=target.build_env,
            run_env=target.run_env,
            mounts=tuple(folder for part in parts for folder in part.mirror.object_folders()),
        )


def space_kind(name: str) -> SpaceKind:
    kind: SpaceKind = installed("spaces")[name]
    return kind
