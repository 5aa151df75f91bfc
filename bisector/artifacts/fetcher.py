"""Who is fetching, and where what they fetch is kept."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bisector.access import Submitter
from bisector.builds.cache import in_use, trim_caches
from bisector.digest import digest
from bisector.execution.context import Watch
from bisector.execution.settings import RunSettings


@dataclass(frozen=True)
class Fetcher:
    home: Path
    by: Submitter
    watch: Watch

    @contextlib.contextmanager
    def folder(self, *key: object) -> Iterator[Path]:
        """A cache that cannot be evicted meanwhile. Submitters share none, as each may have other credentials."""
        with in_use(self.home / "caches" / digest(self.by.name, self.by.admin, self.by.has_own_logins, key)) as folder:
            yield folder

    def trim(self) -> None:
        """Call after adding to a cache, while it is still open."""
        trim_caches(self.home, RunSettings.load())
