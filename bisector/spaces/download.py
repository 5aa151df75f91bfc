"""Archives, programs and wheels that are published at a URL: one for each tag of a repository, or for each commit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from pydantic import Field

from bisector.access import without_credentials
from bisector.artifacts import wheels
from bisector.artifacts.archives import unpack
from bisector.artifacts.downloads import Asset, FetchAhead, fetched, locate
from bisector.artifacts.programs import find_programs, folders_of, note_programs, noted_programs, search_paths
from bisector.artifacts.publishers import file_name
from bisector.builds import Layout
from bisector.documents import Culprit
from bisector.errors import BadInput, Unbuildable
from bisector.git import history
from bisector.spaces.base import Origin, Space
from bisector.spaces.kind import LayoutContext, SearchContext
from bisector.spaces.published import AskedRange, PublishedKind, PublishedSpace, fetcher_for
from bisector.spaces.revisions import commit_of, source_tags, tagged_ends
from bisector.spaces.target import Target
from bisector.spec import JobSpec, SpecError
from bisector.spec.source import PLACEHOLDER, Urls, VersionFields

# Where a program's own name ends, in the name of a file such as ollama-linux-amd64 or engine-{version}.gz.
AFTER_THE_NAME = re.compile(
    r"([-_.][vb]?)?\{|[-_.](linux|darwin|macos|ubuntu|x86|x64|amd64|arm64|aarch64|gz$|xz$|zst$|bz2$)", re.I
)

_ahead = FetchAhead()


class TagDownloads(PublishedSpace):
    kind, lack = "download", "has no download"
    fetches_ahead = True

    def __init__(
        self, context: SearchContext, wanted: AskedRange, urls: Sequence[str], subject: str, beside: Sequence[str] = ()
    ) -> None:
        super().__init__(context, wanted, subject)
        self._urls, self._beside, self.python = urls, beside, any(url.endswith(("/", ".whl")) for url in urls)

    def listing(self) -> list[str]:
        assert self.source, "a job without one lists its `versions`"
        return self.family(source_tags(self.context, self.source.repo))

    def look_up(self, version: str) -> dict[str, Any] | None:
        for template, url in zip(self._urls, self._filled(self._urls, version), strict=True):
            if asset := wheels.choose(self.fetcher, url) if url.endswith("/") else locate(self.fetcher, url):
                own_name = AFTER_THE_NAME.split(file_name(template), maxsplit=1)[0]
                artifact = {"asset": wheels.with_digest(self.fetcher, asset), "program": own_name}
                more = (locate(self.fetcher, one) for one in self._filled(self._beside, version))
                return artifact | ({"with": found} if (found := next(filter(None, more), None)) else {})
        return None

    def detail(self, candidate: str) -> Culprit:
        culprit, url = super().detail(candidate), self.artifact(candidate)["asset"]["url"]
        public = url.startswith("http") and without_credentials(url) == url
        return culprit.model_copy(update={"url": culprit.url or (re.split("[?#]", url)[0] if public else None)})

    def origin(self, candidate: str) -> Origin:
        asset = self.artifact(candidate)["asset"]
        return Origin(candidate, package=file_name(asset["url"]).partition("-")[0] if wheels.is_wheel(asset) else "")

    def upcoming(self, candidate: str) -> Asset | None:
        artifact = self.artifact(candidate)
        return artifact["asset"] if artifact and not wheels.is_wheel(artifact["asset"]) else None

    def advice(self, version: str) -> str:
        return "".join(f"; nothing is at {without_credentials(url)}" for url in self._filled(self._urls, version)[:3])

    def _filled(self, urls: Sequence[str], version: str) -> list[str]:
        sha: str | None = version
        if self.source and any("{sha" in url for url in urls) and not re.fullmatch("[0-9a-f]{40}", version):
            sha = commit_of(self.mirror(), Origin(version))

        def value(found: re.Match[str]) -> str:
            if found[1].startswith("sha"):
                return quote((sha or version)[: int(found[1][3:] or 40)])
            return quote(re.sub(r"^\D*", "", version) if found[1] == "number" else version, safe="/+")

        return [PLACEHOLDER.sub(value, url) for url in urls]


class CommitDownloads(TagDownloads):
    """The commits along first parents, which is where projects publish a build for each merge."""

    noun = "commit"

    def listing(self) -> list[str]:
        mirror, wanted = self.mirror(), self.wanted
        goods, bad = tagged_ends(mirror, list(filter(None, [wanted.good])), wanted.bad or "HEAD", self.memory)
        ends = {
            field: commit_of(mirror, Origin(ref)) or mirror.resolve(field, ref)
            for field, ref in [*(("good", good) for good in goods), ("bad", bad)]
        }
        newer = max(ends.values(), key=lambda sha: int(mirror.git("rev-list", "--count", sha, "--")))
        line = self._first_parents("HEAD")
        if newer not in line and self.artifact(newer):
            line = self._first_parents(newer)
        for field, sha in ends.items():
            if sha not in line:  # such as a release, made on a branch that has no builds
                if not (fork := history.fork_point(mirror, line, sha)):
                    raise BadInput(f"{field}: {sha[:10]} shares no history with the commits that have downloads")
                ends[field] = fork
                message = f"{sha[:10]} is on a side branch, so {fork[:10]}, where that forked, stands in for `{field}`."
                self.note("nearest_version", message)
        self.wanted = replace(wanted, good=ends.get("good"), bad=wanted.bad and ends["bad"])
        return line

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        commits = history.describe(self.mirror(), candidates)
        return [one.model_copy(update={"title": f"{one.id[:10]} ({one.title})"}) for one in commits]

    def _first_parents(self, tip: str) -> list[str]:
        rows = history.first_parent_line(self.mirror(), tip, self.context.settings.max_commits)
        return [sha for sha, _ in reversed(rows)]


class Fields(VersionFields):
    download: Urls = Field(
        [],
        description="Search the archives or programs at this URL, or at the first of several that has one. "
        "With {version} the candidates are the tags of `source.repo`, and with {sha} its commits",
    )
    download_with: Urls = Field(
        [],
        description="A second archive to unpack with each download, such as a GPU's libraries: the first that exists",
    )


class Download(PublishedKind):
    name, fields = TagDownloads.kind, Fields
    downloads = True

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if not ((fields := Fields.of(spec)).source or fields.versions):
            raise SpecError.of(
                "download", "'download' needs the repository whose tags or commits to try as 'source', or 'versions'"
            )

    def addresses(self, spec: JobSpec) -> Iterable[tuple[str, str]]:
        urls = [(name, url) for name in ("download", "download_with") for url in getattr(spec, name)]
        return [*super().addresses(spec), *urls]

    def searched(self, fields: Mapping[str, Any]) -> str:
        urls = fields.get("download") or ""
        url = urls if isinstance(urls, str) else urls[0]
        return re.sub(r"^\w+://([^/]*@)?|/releases/download/.*|/[^/]*\{.*|\?.*", "", url) or "downloads"

    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        urls, beside, wanted = Fields.of(spec).download, Fields.of(spec).download_with, AskedRange.of(spec)
        if wanted.versions or any(not name.startswith("sha") for url in urls for name in PLACEHOLDER.findall(url)):
            return TagDownloads(context, wanted, urls, "the repository's tags", beside)
        return CommitDownloads(context, wanted, urls, "the repository's commits", beside)

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        layout, fetcher = super().lay_out(target, context), fetcher_for(context)
        asset: Asset = target.artifact["asset"]
        if wheels.is_wheel(asset):
            return wheels.installing(layout, asset, fetcher)

        def bring(one: Asset, tree: Path) -> str | None:
            """The name of the program, if that is all that the download is."""
            with fetched(fetcher, one, afresh=bool(target.rebuild)) as file:
                if target.upcoming and one is asset:
                    _ahead.start(fetcher, target.upcoming)
                name = re.sub(r"\.(gz|xz|zst|bz2)$", "", file_name(one["url"]))
                try:
                    return name if unpack(file, tree, name, context.watch) else None
                except Unbuildable as error:
                    raise Unbuildable(f"{file_name(one['url'])}: {error}") from None

        def populate(tree: Path) -> None:
            layout.populate(tree)
            checked_out = set(find_programs(tree))
            _ahead.give_way_to(asset)
            bare = bring(asset, tree)
            if bare and (link := tree / target.artifact["program"]) != tree and not link.exists():
                link.symlink_to(bare)
            if "with" in target.artifact:
                bring(target.artifact["with"], tree)
            note_programs(tree.parent, set(find_programs(tree)) - checked_out)

        def variables(slot: Path, seen_as: Path, env: Mapping[str, str]) -> Mapping[str, str]:
            # The second archive may be a folder of libraries with no program.
            others = [PurePosixPath(one.name) for one in sorted(slot.glob("tree/*/")) if "with" in target.artifact]
            return search_paths(folders_of(noted_programs(slot)), slot / "tree", seen_as / "tree", env, others)

        return replace(layout, populate=populate, variables=variables)


SPACE = Download()
