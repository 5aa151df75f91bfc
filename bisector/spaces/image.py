"""The tags of a container image. Scripts run inside it, with its variables."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from bisector.artifacts.images import entry_point_script, unpacked
from bisector.artifacts.registry import Repository, registry_url
from bisector.builds import Layout
from bisector.documents import Culprit, Ends
from bisector.engines.servers import CLIENT_PATHS
from bisector.errors import BadInput, Unbuildable
from bisector.execution.folders import read_inside, write_inside
from bisector.execution.image import ImageRunner, resolve_inside
from bisector.spaces.base import Origin, Space, announce
from bisector.spaces.kind import LayoutContext, SearchContext
from bisector.spaces.naming import spelled
from bisector.spaces.published import AskedRange, PublishedKind, PublishedSpace, fetcher_for
from bisector.spaces.revisions import by_history, source_mirror
from bisector.spaces.target import Target
from bisector.spec import JobSpec, SpecError
from bisector.spec.source import VersionFields
from bisector.spec.values import Word

NAME_PART = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
REFERENCE = re.compile(rf"((?:[\w.-]+(?::\d+)?/)?{NAME_PART}(?:/{NAME_PART})*)(?::([\w.{{}}-]+))?", re.ASCII)
TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
ENTRY_POINT = "entrypoint"  # the program on PATH that starts the image's own
REVISION_LABELS = ("ai.vllm.build.commit", "ai.sglang.build.commit", "org.opencontainers.image.revision")
SOURCE_LABEL = "org.opencontainers.image.source"
LOCAL_AI = re.compile(r"\b(localai/localai|go-skynet/local-ai)$")
MAX_DATED = 50  # tags that are asked for their dates when nothing else orders them; registries limit such requests
MAX_VARIABLES = 4 << 20  # bytes


class ImageTags(PublishedSpace):
    noun, kind, lack = "image", "image", "is not in the registry"

    def __init__(self, context: SearchContext, wanted: AskedRange, reference: str) -> None:
        name, template = _split(reference)
        start, _, end = template.partition("{version}")

        def tag(given: str) -> str:
            given = given.rpartition(":")[2]  # people paste the whole reference
            return given if given.startswith(start) and given.endswith(end) else start + given + end

        good, bad = (given and tag(given) for given in (wanted.good, wanted.bad))
        super().__init__(
            context, AskedRange(good, bad, [*map(tag, wanted.versions)], wanted.source), f"the tags of {name}"
        )
        self._repository = Repository(self.fetcher, name)

    def ends(self) -> Ends:
        ends = super().ends()
        if LOCAL_AI.search(self._repository.name) and any(map(_fetches_its_engine, (*ends.good, ends.bad))):
            said = "From 3.2, LocalAI's images hold no engine, and each fetches the latest when it starts"
            if not self.context.spec.setup:
                raise BadInput(
                    f"image: {said}, so every run would test the same one. Search the engine itself, or to search "
                    "the rest of LocalAI, install one version of its back end in `setup`"
                )
            announce(self.memory, "engine_not_in_image", f"{said}. So only the rest of LocalAI is searched.")
        return ends

    def listing(self) -> list[str]:
        return self.family(self._repository.tags(), aliases=True)

    def look_up(self, version: str) -> dict[str, str] | None:
        digest = self._repository.pin(version) if TAG.fullmatch(version) else None
        return {"image": self._repository.name, "digest": digest} if digest else None

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(id=tag, title=f"{self._repository.name}:{tag}") for tag in candidates]

    def detail(self, candidate: str) -> Culprit:
        return super().detail(candidate).model_copy(update={"date": self._about(candidate)["date"]})

    def origin(self, candidate: str) -> Origin:
        about = self._about(candidate)
        return Origin(candidate, about["revision"], about["repo"])

    def untie(self, shas: dict[str, str | None]) -> list[str] | None:
        example = next(filter(None, (spelled(end, shas) for end in self.wanted.ends)), next(iter(shas)))
        if self.source:
            return super().untie(shas)
        if repo := self._about(example)["repo"]:
            with suppress(BadInput):  # it cannot be fetched, or it is that of the image's base and has none of them
                if ordered := by_history(partial(source_mirror, self.context, repo), shas, self.wanted.ends):
                    return ordered
        dates = {tag: self._about(tag)["date"] for tag in shas} if len(shas) <= MAX_DATED else {}
        return sorted(shas, key=dates.__getitem__) if len({*dates.values()} - {""}) == len(shas) else None

    def _about(self, tag: str) -> dict[str, Any]:
        def ask() -> dict[str, Any]:
            try:
                config = self._repository.config(artifact["digest"]) if (artifact := self.artifact(tag)) else {}
            except Unbuildable:
                config = {}
            labels = (config.get("config") or {}).get("Labels") or {}
            shas = (sha for name in REVISION_LABELS if re.fullmatch("[0-9a-f]{7,40}", sha := labels.get(name, "")))
            date = config.get("created") or ""  # a reproducible build gives 1970
            return {"revision": next(shas, None), "repo": labels.get(SOURCE_LABEL), "date": date * (date > "2000")}

        return self.memory.fact(f"about/{self.subject}/{tag}", ask)


def _fetches_its_engine(tag: str) -> bool:
    version = re.match(r"v?(\d+)\.(\d+)", tag)
    return (int(version[1]), int(version[2])) >= (3, 2) if version else tag.startswith(("latest", "master"))


def _split(reference: str) -> tuple[str, str]:
    """The image's name, and the template of its tags."""
    found = REFERENCE.fullmatch(re.sub(r"^(docker|https?)://", "", reference))
    if not found:
        raise ValueError("is not the name of an image, such as ghcr.io/owner/engine")
    template = found[2] or "{version}"
    if not TAG.fullmatch(template.replace("{version}", "0", 1)) or "{version}" not in template:
        raise ValueError("must not have a tag: put tags in 'good' and 'bad', or write NAME:server-{version}")
    return found[1], template


def _reference(text: str) -> str:
    _split(text)
    return text


class Fields(VersionFields):
    image: Annotated[Word, AfterValidator(_reference)] | None = Field(
        None, description="Search the tags of this container image that are named like `good` and `bad`"
    )


class Images(PublishedKind):
    name, noun, fields = ImageTags.kind, ImageTags.noun, Fields
    newest_in_words = "the newest image"
    downloads = True

    def defaults(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """A job that says nothing of what to start runs the image's entry point."""
        server = fields.get("server")
        if isinstance(server, dict) and not server.get("start"):
            return {"server": server | {"start": ENTRY_POINT}}
        if server or fields.get("repro") or fields.get("recipe"):
            return {}
        return {"server" if fields.get("prompts") else "repro": ENTRY_POINT}

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.requirements:
            raise SpecError.of(
                "requirements", "'requirements' cannot go with 'image'; use `pip install --user` in 'setup'"
            )

    def addresses(self, spec: JobSpec) -> Iterable[tuple[str, str]]:
        return [*super().addresses(spec), ("image", registry_url(_split(Fields.of(spec).image or "")[0]))]

    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        return ImageTags(context, AskedRange.of(spec), Fields.of(spec).image or "")

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        layout, name, server = super().lay_out(target, context), target.artifact["image"], context.spec.server
        opened = partial(unpacked, Repository(fetcher_for(context), name), target.artifact["digest"])

        def populate(tree: Path) -> None:
            layout.populate(tree)
            with opened() as image:
                # Images often start their program by its whole path, from a folder that is not on PATH.
                program = PurePosixPath(image.folder, *image.entry_point[:1])
                path = [image.variables["PATH"], str(program.parent if image.entry_point else program), image.folder]
                variables = {**image.variables, "PATH": ":".join(dict.fromkeys(path)), "BISECT_IMAGE": name}
                # llama.cpp's find the libraries beside them only from that folder, and scripts start in another.
                if (folder := resolve_inside(image.root, image.folder)) and any(folder.glob("lib*.so*")):
                    libraries = filter(None, [variables.get("LD_LIBRARY_PATH"), image.folder])
                    variables["LD_LIBRARY_PATH"] = ":".join(libraries)
                write_inside(tree.parent, "variables.json", json.dumps(variables))
                write_inside(tree.parent, f"bin/{ENTRY_POINT}", entry_point_script(image))

        def variables(slot: Path, seen_as: Path, env: Mapping[str, str]) -> Mapping[str, str]:
            own: dict[str, str] = json.loads(read_inside(slot, "variables.json", MAX_VARIABLES) or "{}") | dict(env)
            return own | {"PATH": f"{own['PATH']}:{seen_as / 'bin'}"}

        own_port = bool(server and server.start.strip() == ENTRY_POINT)
        runner = partial(ImageRunner, image=opened, packages=CLIENT_PATHS, own_port=own_port)
        return replace(layout, populate=populate, variables=variables, runner=runner, python=False)


SPACE = Images()
