"""Where builds and caches lie under the home folder, who is using them, and what is thrown out.

    builds/FAMILY/0/{tree,git,env,home,tmp}    a slot; 1, 2... are for builds that are open at the same time
    builds/FAMILY/made/KEY-ID/                 the snapshot and the record of one build
    caches/OWNER/                              ccache and downloads, for one repository and level of trust
    caches/KEY/                                one download, one unpacked image, or an image's layers
    jobs/ID/cache/                             BISECT_CACHE; each clean rebuild has a cache-KEY/ beside it

Whoever uses a folder holds a shared `flock` on it, which the kernel drops if they die. Eviction needs it exclusively.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from bisector.digest import digest
from bisector.execution.folders import disk_use, our_disk, remove
from bisector.execution.locks import try_lock
from bisector.execution.settings import GB, RunSettings

MADE = "made"
RECORD = "record.json"  # written last: a build without one is half built
SIZE = "size"
MAX_BUILDS = 1000  # however small: each is looked at when we tidy
ABANDONED_SECONDS = 7 * 86_400  # for the cache of a job whose end this worker never heard of
CACHE_CHECK_SECONDS = 600  # measuring the caches means walking them


def job_cache(home: Path, job_id: str) -> Path:
    return home / "jobs" / digest(job_id) / "cache"


@contextlib.contextmanager
def in_use(folder: Path) -> Iterator[Path]:
    """Create `folder` if need be, mark it as just used, and keep it from eviction."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                if not os.path.samestat(os.fstat(descriptor), folder.stat()):
                    continue
            except FileNotFoundError:  # evicted while we waited
                continue
            os.utime(descriptor)
            yield folder
            return


def forget_job(home: Path, job_id: str) -> None:
    """Drop the job's BISECT_CACHE."""
    remove(job_cache(home, job_id).parent)


def tidy(home: Path) -> None:
    """Remove what dead processes left, then the least recently used builds and caches over their limits."""
    settings = RunSettings.load()
    with our_disk():
        for folder in home.glob("jobs/*"):
            if time.time() - _last_used(folder) > ABANDONED_SECONDS:
                _discard(home, folder, [folder])
        _trim_builds(home, settings.keep_gb * GB)
        stamp = home / "caches.checked"
        if (home / "caches").is_dir() and time.time() - _last_used(stamp) >= CACHE_CHECK_SECONDS:
            stamp.touch()
            trim_caches(home, settings)


def trim_caches(home: Path, settings: RunSettings) -> None:
    """Remove the least recently used caches that are not in use, until the rest are within their limit."""
    _evict(home, {folder: disk_use(folder) for folder in home.glob("caches/*")}, settings.cache_gb * GB)


def make_room(home: Path, added: int, settings: RunSettings) -> None:
    """After a new build of `added` bytes. A job's worth of small ones can wait for `tidy`."""
    if added > settings.keep_gb * GB / MAX_BUILDS:
        _trim_builds(home, settings.keep_gb * GB)


def _trim_builds(home: Path, limit: float) -> None:
    sizes = {}
    for folder in home.glob("builds/*"):
        builds = {build: _size(build) for build in folder.glob(f"{MADE}/*")}
        finished = [size for size in builds.values() if size is not None]
        if finished:
            sizes[folder] = max(sum(finished), int(limit / MAX_BUILDS))
        if not finished or len(finished) < len(builds):
            _discard(home, folder, [path for path, size in builds.items() if size is None] if finished else [folder])
    if sizes:  # on a small disk, keep only as many as leave room for two more
        limit = min(limit, sum(sizes.values()) + shutil.disk_usage(home).free - 2 * max(sizes.values()))
    _evict(home, sizes, limit)


def _evict(home: Path, sizes: dict[Path, int], limit: float) -> None:
    total = sum(sizes.values())
    for folder in sorted(sizes, key=_last_used) if total > limit else ():
        if total > limit and _discard(home, folder, [folder]):
            total -= sizes[folder]
    for path in home.glob("trash/*"):
        remove(path)


def _discard(home: Path, folder: Path, parts: list[Path]) -> bool:
    """Move `parts` of `folder` to the trash, unless it is in use. A move is quick, and cannot be left half done."""
    with contextlib.suppress(FileNotFoundError), try_lock(folder, os.O_RDONLY) as got:
        for part in parts if got else ():
            (home / "trash").mkdir(exist_ok=True)
            part.rename(home / "trash" / secrets.token_hex(8))
        return got
    return False


def _size(build: Path) -> int | None:
    try:
        return int((build / SIZE).read_bytes()) if (build / RECORD).exists() else None
    except (OSError, ValueError):
        return None


def _last_used(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:
        return 0
