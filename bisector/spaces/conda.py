"""The versions of a conda package, each in an environment of its own."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field

from bisector.access import without_credentials
from bisector.artifacts.conda import Channel
from bisector.builds import Layout
from bisector.documents import Culprit
from bisector.engines.host import stated_cuda
from bisector.engines.recipes import needs_gpu
from bisector.errors import BadInput
from bisector.execution.folders import read_inside
from bisector.spaces.base import Origin, Space
from bisector.spaces.kind import LayoutContext, SearchContext
from bisector.spaces.naming import spelled
from bisector.spaces.published import AskedRange, PublishedKind, PublishedSpace, fetcher_for
from bisector.spaces.target import Target
from bisector.spec import JobSpec
from bisector.spec.source import VersionFields
from bisector.spec.values import Word

PACKAGE = re.compile(r"(?:(?P<channel>\w[\w.-]*|(?:/|file://|https?://)\S+)::)?(?P<name>\w[\w.-]*)", re.ASCII)
# The words in a build string that say what it computes on.
GPU_BUILDS = {"cuda": "cuda", "hip": "rocm", "vulkan": "vulkan", "metal": "mps"}
MAX_RECORD = 64 << 20  # bytes in the list of a package's files


class CondaVersions(PublishedSpace):
    kind, lack = "conda", "has no build that suits the job"

    def __init__(self, context: SearchContext, wanted: AskedRange, package: str, backend: str) -> None:
        found = PACKAGE.fullmatch(package)
        assert found, "checked with the spec"
        self.package, self._backend = found["name"].lower(), backend
        super().__init__(context, wanted, f"the versions of {self.package}")
        self._channel = Channel(self.fetcher, found["channel"] or "conda-forge")
        if "/" in self._channel.name and not context.by.admin:  # its redirects would be followed unchecked
            raise BadInput("conda: only an administrator may give a channel as a URL or a path")

    def listing(self) -> list[str]:
        ends = [spelled(end, self._builds()) or end for end in self.wanted.ends]
        early = any(map(_is_prerelease, ends))
        return [version for version in self._builds() if early or not _is_prerelease(version)] or list(self._builds())

    def look_up(self, version: str) -> dict[str, Any] | None:
        known = self._builds()
        own = spelled(version, known)
        builds = [build for build, _ in known[own]] if own else []
        flavoured = any(word in build for each in known.values() for build, _ in each for word in GPU_BUILDS.values())
        word = GPU_BUILDS.get(self._backend, self._backend)
        if any(word in build for build in builds):
            pattern = f"*{word}*"
        elif plain := [build for build in builds if not any(other in build for other in GPU_BUILDS.values())]:
            if word != "cpu" and flavoured:
                return None  # a run on the CPU would make a GPU's bug look absent
            pattern = "*" if plain == builds else plain[-1]
        else:
            return None
        return {"channel": self._channel.name, "spec": f"{self.package} =={own} {pattern}", "cuda": word == "cuda"}

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(id=one, title=f"{self.package} {one}") for one in candidates]

    def detail(self, candidate: str) -> Culprit:
        dates = [date for _, date in self._builds().get(candidate, ()) if date]
        return super().detail(candidate).model_copy(update={"date": min(dates, default="")})

    def origin(self, candidate: str) -> Origin:
        return Origin(candidate, package=self.package)

    def advice(self, version: str) -> str:
        return f"; the job asks for {self._backend}"

    def _builds(self) -> dict[str, list[list[str]]]:
        def ask() -> list[list[str]]:
            if not (rows := self._channel.builds(self.package)):
                where = without_credentials(self._channel.name)
                raise BadInput(f"conda: {where} has no package {self.package!r} for this machine")
            return rows

        rows = self.memory.fact(f"builds/{self.package}", ask)
        return {version: [row[1:] for row in group] for version, group in groupby(rows, lambda row: row[0])}


def _is_prerelease(version: str) -> bool:
    try:
        return Version(version).is_prerelease
    except InvalidVersion:
        return False


def _package(text: str) -> str:
    if not PACKAGE.fullmatch(text):
        raise ValueError("is not a package's name, or CHANNEL::NAME (put versions in 'good' and 'bad')")
    return text


class Fields(VersionFields):
    conda: Annotated[Word, AfterValidator(_package)] | None = Field(
        None, description="Search the versions of this conda-forge package; CHANNEL::NAME takes another channel's"
    )


class Conda(PublishedKind):
    name, fields = CondaVersions.kind, Fields
    downloads = True

    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        backend = (spec.recipe and spec.recipe.backend) or ("cuda" if needs_gpu(spec) else "cpu")
        return CondaVersions(context, AskedRange.of(spec), Fields.of(spec).conda or "", backend)

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        layout, artifact = super().lay_out(target, context), target.artifact
        specs = [artifact["spec"], *context.spec.requirements]

        def populate(tree: Path) -> None:
            layout.populate(tree)
            Channel(fetcher_for(context), artifact["channel"], stated_cuda(context.spec)).install(
                specs, tree.parent / "env", cuda=artifact["cuda"]
            )

        def variables(slot: Path, seen_as: Path, env: Mapping[str, str]) -> Mapping[str, str]:
            path = f"{seen_as / 'env/bin'}{os.pathsep}{env['PATH']}"
            # Unlike a virtual environment's, conda's Python puts the user's own site-packages before its own.
            return {"CONDA_PREFIX": str(seen_as / "env"), "PATH": path, "PYTHONNOUSERSITE": "1"}

        def own_files(slot: Path) -> set[str]:
            name = artifact["spec"].split()[0]
            names = [path.name for path in slot.glob(f"env/conda-meta/{name}-*.json")]
            records = [
                read_inside(slot, f"env/conda-meta/{one}", MAX_RECORD) for one in names if one.rsplit("-", 2)[0] == name
            ]
            return {f"env/{path}" for record in records for path in json.loads(record or "{}").get("files", ())}

        return replace(layout, populate=populate, variables=variables, own_files=own_files, python=False)


SPACE = Conda()
