"""Check a version against the tags of its project. This is the only part of drafting that uses the network."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress

from bisector.access import Submitter
from bisector.drafts.versions import NEARBY_BUILDS, RELEASE, Ref
from bisector.errors import BisectorError
from bisector.git import Mirrors
from bisector.settings import Environment, Settings

PATIENCE = 10  # seconds


class DraftSettings(Environment):
    draft_offline: bool = False


def published_tags(repo: str, by: Submitter) -> list[str]:
    """Empty if they cannot be had, and then the draft goes by the report alone."""
    if DraftSettings.load().draft_offline:
        return []
    stop = threading.Event()
    (timer := threading.Timer(PATIENCE, stop.set)).start()
    try:
        with suppress(BisectorError, OSError):
            return Mirrors(Settings.load().home, by, stop).open(repo).published_tags()
        return []
    finally:
        timer.cancel()


class Tags:
    def __init__(self, names: Sequence[str] = ()) -> None:
        self._builds = [int(name[1:]) for name in names if re.fullmatch(r"b\d+", name)]
        # The shortest comes last, and so `v1.2` wins over another package's `client-v1.2`.
        numbered = (
            re.fullmatch(rf"(?:.*?[-_/@])?(v?{RELEASE})", name) for name in sorted(names, key=len, reverse=True)
        )
        self._releases = {Ref("release", found[1]).order: found[0] for found in numbered if found}

    def name_of(self, ref: Ref) -> str | None:
        return self._releases.get(ref.order) if ref.kind == "release" and ref.order else None

    def lacks(self, ref: Ref) -> bool:
        """False wherever tags cannot tell: for a commit, a pre-release, or a project that tags nothing of the kind."""
        if ref.kind == "build" and self._builds and not ref.commit:  # a third of the builds have no tag
            return min(abs(int(ref.name[1:]) - number) for number in self._builds) > NEARBY_BUILDS
        is_final = ref.kind == "release" and ref.order and not (ref.order.is_prerelease or ref.order.is_postrelease)
        return bool(is_final and self._releases and not self.name_of(ref))
