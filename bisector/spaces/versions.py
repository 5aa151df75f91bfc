"""A list of versions of anything, such as a driver or a hosted model. The job's own scripts get each of them."""

from collections.abc import Mapping
from typing import Any

from bisector.builds.variables import builds
from bisector.spaces.base import Space
from bisector.spaces.kind import SearchContext
from bisector.spaces.published import AskedRange, PublishedKind, PublishedSpace
from bisector.spec import JobSpec
from bisector.spec.source import VersionFields


class ListedSpace(PublishedSpace):
    kind, lack = "versions", "is not listed"

    def listing(self) -> list[str]:
        return list(self.wanted.versions)

    def look_up(self, version: str) -> str:
        """A script that sets up or builds sees BISECT_CANDIDATE, so then no two versions can share its work."""
        return version if builds(self.context.spec) else ""


class Versions(PublishedKind):
    name, fields = ListedSpace.kind, VersionFields
    installs = False

    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        return ListedSpace(context, AskedRange.of(spec), "`versions`")

    def searched(self, fields: Mapping[str, Any]) -> str:
        return "listed versions"


SPACE = Versions()
