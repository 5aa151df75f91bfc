"""Which of a candidate's files neither its build nor its runs have read, as their times of access tell.

The usual `relatime` mount records the first read of a file after it was written, which is all that is needed here.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

UNREAD = "unread.json"


def record_unread(snapshot: Path, tree: Path, paths: Sequence[str]) -> None:
    """Just after a build. If no file at all seems to have been read, the mount does not record reads."""
    unread = [path for path in paths if _is_unread(f"{tree}/{path}")]
    (snapshot / UNREAD).write_text(json.dumps(unread if len(unread) < len(paths) else []))


def unread_files(snapshot: Path, tree: Path) -> list[str]:
    """Ask after a run, so that the files that it read are left out too."""
    with contextlib.suppress(FileNotFoundError):
        return [path for path in json.loads((snapshot / UNREAD).read_bytes()) if _is_unread(f"{tree}/{path}")]
    return []


def none_was_read(root: Path, paths: Iterable[str]) -> bool:
    if not all(_is_unread(f"{root}/{path}") for path in paths):
        return False
    (trial := root.with_suffix(".trial")).write_text("a byte to read")
    return reset_access_time(trial)


def reset_access_time(path: Path) -> bool:
    """Whether a read of this file will show. On a `noatime` mount it will not."""
    times = (0, path.stat().st_mtime_ns)
    os.utime(path, ns=times)
    path.read_bytes()
    shows = path.stat().st_atime_ns != 0
    os.utime(path, ns=times)
    return shows


def _is_unread(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_atime_ns <= status.st_mtime_ns
