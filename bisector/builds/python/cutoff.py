"""Resolve dependencies as of a date, and exempt from that date only the packages that cannot be installed so."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from packaging.utils import canonicalize_name

from bisector.builds.python.index_client import Index
from bisector.builds.python.indexes import index_settings

MAX_LIFTS = 12  # rounds of exemptions; each uncovers one more layer of dependencies, and then the date is dropped
# What uv says. Should its wording change, a failure still ends in one try with no date at all.
UNDATED = re.compile(r"`?(([\w.-]+?)-\d[^\s`]*)`? is missing an upload date")
TOO_NEW = re.compile(r"`([\w.-]+)` was filtered by `exclude-newer`")
TOO_OLD = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==")  # has no wheel for this Python
OWN_BUILD = re.compile(r"Failed to build `([\w.-]+ @ )?file:")


class Cutoff:
    def __init__(self, date: datetime | None, exempt: Iterable[str], index: Index) -> None:
        self._date, self._index = date, index
        self.has_extra_index = False  # one that a recipe adds
        self._exempt = {str(canonicalize_name(name)) for name in exempt}
        self._asked: set[str] = set()
        self._forced: set[str] = set()
        self._dropped = False
        self._lifts = 0

    def flags(self) -> list[str]:
        if self._date is None:
            return []
        exempt = (f"--exclude-newer-package={name}=false" for name in sorted(self._exempt))
        return [f"--exclude-newer={timestamp(self._date)}", *exempt]

    def loosen(self, log: str, failed: bool) -> bool:
        """Learn from what uv printed, and say whether it is worth another try."""
        if self._date is None:
            return False
        undated = {str(canonicalize_name(name)): file for file, name in UNDATED.findall(log)}
        if undated and len(index_settings(self._index.spec).urls) == 1 and not self.has_extra_index:
            self._date = None
            return True
        names = [*TOO_NEW.findall(log), *TOO_OLD.findall(log)] if failed else []
        if failed and "build_editable" in log:
            names.append("setuptools")  # could not install in place before August 2022
        forced = {str(canonicalize_name(name)) for name in names} - self._exempt
        lifted = forced | self._without_dates(undated)
        if lifted and self._lifts < MAX_LIFTS:
            self._forced |= forced - undated.keys()
            self._exempt |= lifted
            self._lifts += 1
        elif lifted or (failed and ("No solution found" in log or not OWN_BUILD.search(log))):
            self._date, self._dropped = None, True
        else:
            return False
        return True

    def notes(self) -> list[str]:
        if self._dropped:
            return ["Dependencies could not be installed as of a candidate's date, so their newest releases were used."]
        return [
            f"No release of {name} from a candidate's date would do, so a newer one was used." for name in self._forced
        ]

    def _without_dates(self, undated: dict[str, str]) -> set[str]:
        """The packages whose undated file is not just a mirror's copy of one that another index has a date for."""
        names = sorted(undated.keys() - self._exempt - self._asked)
        self._asked.update(names)
        with ThreadPoolExecutor(8) as pool:
            dated = pool.map(lambda name: self._index.has_date(name, undated[name]), names)
            return {name for name, known in zip(names, dated, strict=True) if not known}


def timestamp(date: datetime) -> str:
    return date.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
