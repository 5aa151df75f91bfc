"""`prebuilt: true`: the job's recipe says where its engine's versions are published."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from pydantic import Field

from bisector.artifacts.fetcher import Fetcher
from bisector.artifacts.web import read_page, retrying
from bisector.builds import Watch
from bisector.engines.recipes import find_recipe
from bisector.errors import BadInput
from bisector.spaces import conda, download, image, releases
from bisector.spaces.base import Space, announce
from bisector.spaces.kind import SearchContext, space_kind
from bisector.spaces.naming import sha_in
from bisector.spaces.published import PublishedKind, PublishedSpace
from bisector.spec import JobSpec, SpecError, parse_spec

PLACES = ("download", "image", "conda", "package")


class Fields(download.Fields, image.Fields, conda.Fields, releases.Fields):
    prebuilt: bool = Field(False, description="Search the published versions that the recipe knows, before any build")


def filled_in(spec: JobSpec) -> JobSpec:
    """The spec that `prebuilt` stands for. What the job itself says comes first."""
    if not spec.recipe:
        raise SpecError.of("prebuilt", "'prebuilt' needs a 'recipe' that knows its downloads, such as llama.cpp")
    given = {name: value for name, value in spec.fields().items() if name != "prebuilt"}
    try:
        known = dict(find_recipe(spec).prebuilt(spec) or {})
    except BadInput as error:
        raise SpecError.of("recipe", str(error)) from None
    source = known.pop("source", {}) | given.get("source", {})
    if given.get("source", {}).get("build"):  # in place of the recipe's way
        source["recipe"] = given["source"].get("recipe")
    if given.keys() & PLACES:
        known = {name: value for name, value in known.items() if name not in (*PLACES, "download_with")}
    elif not known.keys() & PLACES:
        raise SpecError.of(
            "prebuilt",
            f"the recipe {spec.recipe.kind!r} has no downloads for this machine and back end; give 'download'",
        )
    elif source.get("download") and any(map(sha_in, filter(None, [*spec.goods, spec.bad]))):
        # An end that is a commit has no release, but there is a build for each commit.
        known = {name: value for name, value in known.items() if name not in PLACES} | {
            "download": source.pop("download")
        }
    return parse_spec(known | given | ({"source": source} if source else {}))


class Prebuilt(PublishedKind):
    name, fields = "prebuilt", Fields
    downloads = True

    def check(self, spec: JobSpec) -> None:
        filled_in(spec)

    def addresses(self, spec: JobSpec) -> Iterable[tuple[str, str]]:
        filled = filled_in(spec)
        return filled.space.addresses(filled)

    def searched(self, fields: Mapping[str, Any]) -> str:
        if isinstance(said := fields.get("prebuilt"), str):  # a job's summary keeps this answer in the field's place
            return said
        recipe = fields.get("recipe") or ""
        return f"{recipe if isinstance(recipe, str) else dict(recipe).get('kind', '')} releases".strip()

    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        ends = {name: _pointed_at(spec, context, name, end) for name in ("good", "bad") if (end := _end(spec, name))}
        filled = context.memory.cached("prebuilt", lambda: filled_in(spec.model_copy(update=ends)))
        kind = space_kind(filled.space.name)
        assert isinstance(kind, PublishedKind)
        space = kind.open_for(filled, context)
        if isinstance(space, PublishedSpace) and not any(getattr(spec, name) for name in PLACES):
            space.gap = partial(find_recipe(spec).gap, filled)
        return space


def _end(spec: JobSpec, name: str) -> str | None:
    return spec.bad if name == "bad" else next(iter(spec.goods), None)


def _pointed_at(spec: JobSpec, context: SearchContext, field: str, version: str) -> str:
    """The build that a release stands for, where the release has no files of its own."""
    if any(getattr(spec, name) for name in PLACES) or not (url := find_recipe(spec).pointer(version)):
        return version
    fetcher = Fetcher(context.settings.home, context.by, Watch(context.mirrors.stop or Watch().stop))
    said = context.memory.fact(f"pointer/{version}", lambda: retrying(fetcher, lambda: read_page(fetcher, url)) or "")
    if not re.fullmatch(r"[\w.-]{1,80}", build := said.strip()):
        raise BadInput(f"{field}: there is no release {version!r} that names a build; give a build such as b8730")
    announce(context.memory, "nearest_version", f"{version} is the build {build}, which stands in for `{field}`.")
    return build


SPACE = Prebuilt()
