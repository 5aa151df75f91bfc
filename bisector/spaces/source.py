"""Builds from source of the commits between two published versions. No job starts here: a search goes on here."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from bisector.artifacts.programs import find_programs, folders_of, note_programs, noted_programs, search_paths
from bisector.builds import Layout
from bisector.builds.steps import Stage
from bisector.documents import Ends
from bisector.spaces.commits import CommitSpace, end_commits
from bisector.spaces.kind import LayoutContext, SearchContext, SpaceKind
from bisector.spaces.revisions import source_mirror
from bisector.spaces.target import Target
from bisector.spec import JobSpec, SpecError
from bisector.spec.source import Source, SourceFields


def source_commits(context: SearchContext, source: Source, ends: Ends, *, python: bool) -> CommitSpace:
    """With `python`, each commit gets a Python environment, as the versions did."""
    spec = context.spec
    # The job's own scripts follow the build as they follow a download. Without one, they are what gets a version.
    scripts = [["setup", spec.setup], ["build", spec.build]] if spec.space.installs else []
    artifact = {"source": source.model_dump(mode="json"), "then": [one for one in scripts if one[1]], "python": python}
    values = {name: values[0] for name, values in spec.matrix.items()}

    def place(sha: str) -> Target:
        target = Target(sha, sha, space=SPACE.name, artifact=artifact, ends=end_commits(ends))
        return target.setting(values, built_in=values)

    return CommitSpace(
        context.memory,
        lambda: source_mirror(context, source.repo),
        ends,
        place,
        context.settings.max_commits,
        spec.first_parent,
        spec.paths,
    )


class SourceBuilds(SpaceKind):
    name, noun, fields = "source", CommitSpace.noun, SourceFields

    def check(self, spec: JobSpec) -> NoReturn:
        raise SpecError.of(
            "source",
            "'source' needs versions to search: 'download', 'image', 'conda', 'package' or 'versions'. "
            "To search commits alone, use 'repo'",
        )

    def searched(self, fields: Mapping[str, Any]) -> str:
        return ""

    def open(self, context: SearchContext) -> NoReturn:
        self.check(context.spec)

    def spec_for(self, target: Target, spec: JobSpec) -> JobSpec:
        """Builds as `source` says, and runs as the job does."""
        source = Source.model_validate(target.artifact["source"])
        changes = {name: getattr(source, name) for name in ("repo", "setup", "build", "sparse")}
        if recipe := source.recipe:  # without one, the job's recipe builds nothing and starts programs from PATH
            if spec.recipe and spec.recipe.kind == recipe.kind:
                recipe = spec.recipe.model_copy(update=recipe.model_dump(exclude_defaults=True))
            changes |= {name: field.get_default() for name, field in spec.added_fields()} | {"recipe": recipe}
        return spec.model_copy(update=changes)

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        # The job's `patches` are for its own `repo`.
        layout = super().lay_out(target, replace(context, spec=self.spec_for(target, context.spec), patches=()))
        afterwards: list[tuple[Stage, str]] = [(stage, script) for stage, script in target.artifact["then"]]

        def populate(tree: Path) -> None:
            layout.populate(tree)
            note_programs(tree.parent, find_programs(tree))

        def variables(slot: Path, seen_as: Path, env: Mapping[str, str]) -> Mapping[str, str]:
            committed, programs = set(noted_programs(slot)), find_programs(slot / "tree")
            # A repository's many scripts must not hide the system's tools, so only its root and its `bin` count.
            usual = [folder for folder in folders_of(programs) if str(folder) in (".", "bin")]
            folders = dict.fromkeys([*folders_of(set(programs) - committed), *usual])
            return search_paths(folders, slot / "tree", seen_as / "tree", env)

        return replace(
            layout,
            populate=populate,
            variables=variables,
            afterwards=tuple(afterwards),
            python=target.artifact["python"] or None,
        )


SPACE = SourceBuilds()
