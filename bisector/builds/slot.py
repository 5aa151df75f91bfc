"""A folder in which candidates are built and run, one after another.

Built trees hold their own path (RPATH, shebangs, CMake's cache), so a build runs where it was made. A slot knows what
each of its files holds, and has a *stamp* for it: what the file system said of it at the time. Whatever no longer
matches its stamp is a script's doing. So a slot goes from one build to another, or back to the same one after a run,
by writing only what differs: the checkout gives the tracked files, and the build's snapshot the rest.
"""

import contextlib
import marshal
import os
import secrets
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from bisector.builds.snapshot import CHUNK, FORMAT, LINKED, TRACKED, Packed, Snapshot, append
from bisector.execution.changes import Changes
from bisector.execution.folders import make_inside, remove

FEWEST_TO_WATCH = 500  # files; fewer are looked through in a millisecond or two
MOST_REMEMBERED = 8  # slots in one process, since a user may watch only 128 folders at once
FOLDERS = ("tree", "home", "tmp")


@runtime_checkable
class Checkout(Protocol):
    """A layout's `populate` that can also be called on a tree that it wrote before, for any candidate.

    It then changes the files that differ, writes those that are missing, and leaves all others alone.
    """

    shape: object  # JSON that is the same for the candidates that can follow one another

    def __call__(self, tree: Path) -> None: ...

    def accept_times(self, tree: Path) -> None:
        """Take note that some of its files were given another time, and are otherwise unchanged."""


class Slot:
    """For the holder of its lock alone. No script may be running in it during a call."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.with_suffix(".state")
        self.build = ""  # the name of the snapshot that it last matched
        self.entries: dict[str, Packed] = {}
        self._stamps: dict[str, tuple[int, int]] = {}
        self._checked_out = ""  # the key of the layout whose tracked files it has
        self._changes: Changes | None = None
        with contextlib.suppress(FileNotFoundError, EOFError, ValueError):  # new, or its worker died while saving
            self.build, self.entries, self._stamps, self._checked_out = marshal.loads(self._file.read_bytes())
        self._saved_at = self._version()

    @classmethod
    def open(cls, path: Path) -> "Slot":
        slot = _remembered.pop(path, None)
        return slot if slot and slot._saved_at == slot._version() else cls(path)

    def remember(self) -> None:
        """Keep it for the next `open` in this process. Only after a `take` or a `restore` that succeeded."""
        _remembered[self.path] = self
        for oldest in list(_remembered)[:-MOST_REMEMBERED]:
            _remembered.pop(oldest, None)

    def wipe(self) -> Self:
        for suffix in (".state", ".git", ""):
            remove(self.path.with_suffix(suffix))
        return type(self)(self.path)

    def check_out(self, checkout: Checkout, key: str, base: Snapshot | None) -> int:
        """Bring in a candidate's files, beside what `base` built in the tree, and no more. Returns the new bytes."""
        self._remove_changes()
        kept = {}
        if base:
            edited = set(base.edited)
            kept = {n: one for n, one in base.entries.items() if one[3] != TRACKED and n.startswith("tree/")}
            kept = {name: entry for name, entry in kept.items() if name not in edited}
        built = [name for name, entry in self.entries.items() if entry[3] != TRACKED and name not in kept]
        self._drop(built)
        if base:
            self._write(base, kept)
        elif any(name.startswith("tree/") for name in built):  # git leaves a folder in which a build had put files
            for name in sorted((n for n, entry in self.entries.items() if stat.S_ISDIR(entry[0])), reverse=True):
                with contextlib.suppress(OSError):
                    os.rmdir(f"{self.path}/{name}")
        return self._check_out(checkout, key)

    def take(self, snapshot: Snapshot) -> int:
        """Record the folder as it is now, and return the bytes that are new in it and in the record."""
        own, size, base = secrets.token_hex(4), 0, snapshot.folder.with_name(self.build or "none")
        before = self.entries.copy()
        changed = self._scan()
        for source in {one[4] for one in self.entries.values() if one[3] != TRACKED and stat.S_ISREG(one[0])}:
            os.link(base / source, snapshot.folder / source)
        with open(snapshot.folder / own, "wb", buffering=CHUNK) as pack:
            for name, status in changed.items():
                path, offset, source = f"{self.path}/{name}", 0, ""
                if stat.S_ISLNK(status.st_mode):
                    source = os.readlink(path)
                elif stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and name.startswith("env/"):
                    offset, source = LINKED, f"{own}-{len(self.entries)}"
                    os.link(path, snapshot.folder / source)
                elif stat.S_ISREG(status.st_mode):
                    offset, source = pack.tell(), own
                    append(pack, path, status.st_size)
                    size += status.st_blocks * 512 + status.st_size
                elif not stat.S_ISDIR(status.st_mode):
                    os.unlink(path)  # a socket or pipe that nothing holds any more
                    continue
                self._note(name, status, offset, source)
        snapshot.save(self.entries.copy(), [name for name in changed if name in before and before[name][3] == TRACKED])
        self._save(snapshot)
        return size

    def restore(self, snapshot: Snapshot, checkout: object, key: str) -> None:
        """Make the folder what it was when `snapshot` was taken. `checkout` and `key` are those of its layout."""
        count = len(self.entries)
        self._remove_changes()
        if self.build == snapshot.folder.name and len(self.entries) == count:
            return
        wanted = snapshot.entries
        self._drop([n for n, one in self.entries.items() if one[3] != TRACKED and not _same(one, wanted.get(n))])
        if isinstance(checkout, Checkout):
            tracked = {name: entry for name, entry in wanted.items() if entry[3] == TRACKED}
            if self._checked_out != key or not tracked.keys() <= self.entries.keys():
                self._check_out(checkout, key)
            if self.build != snapshot.folder.name or self.entries != wanted:
                self._set_times(tracked, checkout)
        self._drop([name for name, entry in self.entries.items() if not _same(entry, wanted.get(name))])
        self._write(snapshot, wanted)
        self._save(snapshot)

    def _check_out(self, checkout: Checkout, key: str) -> int:
        for name in FOLDERS:
            make_inside(self.path, name)
        checkout(self.path / "tree")
        self._checked_out, written = key, self._scan()
        for name, status in written.items():
            self._note(name, status, TRACKED, "")
        self._wait_for_next_tick()
        return sum(status.st_blocks * 512 for status in written.values())

    def _set_times(self, tracked: dict[str, Packed], checkout: Checkout) -> None:
        """A source that git has just written would look newer than what was built from it."""
        names = [
            name
            for name, entry in tracked.items()
            if stat.S_ISREG(entry[0]) and name.startswith("tree/") and self.entries[name][1] != entry[1]
        ]
        for name in names:
            times = time.time_ns(), tracked[name][1]  # whether its build had read it is no longer known
            os.utime(path := f"{self.path}/{name}", ns=times, follow_symlinks=False)
            self._note(name, os.lstat(path), TRACKED, "")
        if names:
            checkout.accept_times(self.path / "tree")

    def _write(self, snapshot: Snapshot, wanted: dict[str, Packed]) -> None:
        missing = sorted(wanted.keys() - self.entries.keys())  # parents come first
        for name in missing:
            if (folder := os.path.dirname(name)) not in self.entries:
                make_inside(self.path, folder)
            snapshot.write(name, self.path)
            self._note(name, os.lstat(f"{self.path}/{name}"), *wanted[name][3:])
        if self._changes:
            self._changes.watch(f"{name}/" for name in missing if stat.S_ISDIR(wanted[name][0]))

    def _remove_changes(self) -> None:
        self.path.mkdir(exist_ok=True)
        self.path.chmod(0o755)
        for name in self._scan(into_new=False):
            # Compiling torch's bytecode afresh would add many seconds to every run.
            if not (name.startswith("env/") and name.endswith((".pyc", "/__pycache__"))):
                remove(f"{self.path}/{name}")

    def _drop(self, names: list[str]) -> None:
        folders = {name for name in names if stat.S_ISDIR(self.entries[name][0])}
        for name in names:
            if os.path.dirname(name) not in folders:
                remove(f"{self.path}/{name}")
        self._forget([*names, *self._under(folders)])

    def _scan(self, *, into_new: bool = True) -> dict[str, os.stat_result]:
        """What is new or altered, parents first. Entries that are altered or gone are forgotten."""
        named = self._changes.take() if self._changes else None
        if named is None:
            pending, suspects = os.listdir(self.path), set(self.entries)
        else:  # what lies under a named folder is reached through it, and so never through a link in its place
            pending = [name for name in named if named.isdisjoint(_parents(name))]
            pending = [name for name in pending if "/" not in name or os.path.dirname(name) in self.entries]
            known = [name for name in pending if name in self.entries]
            suspects = {*known, *self._under(name for name in known if stat.S_ISDIR(self.entries[name][0]))}
        changed, folders = {}, [""]
        while pending:
            if (status := _status(path := f"{self.path}/{(name := pending.pop())}")) is None:
                continue
            entry, is_folder = self.entries.get(name), stat.S_ISDIR(status.st_mode)
            if entry and is_folder and stat.S_ISDIR(entry[0]):
                if status.st_mode != entry[0] and into_new:
                    self._note(name, status, *entry[3:])
                elif status.st_mode != entry[0]:
                    os.chmod(path, stat.S_IMODE(entry[0]))
                suspects.discard(name)
            elif entry and (*entry[:3], self._stamps[name]) == (*_facts(status), _stamp(status, entry[3])):
                suspects.discard(name)
            else:
                changed[name] = status
            if is_folder and (into_new or name not in changed):
                folders.append(f"{name}/")
                pending += [f"{name}/{child}" for child in os.listdir(path)]
        self._forget(suspects)
        if not self._changes and len(self.entries) + len(changed) >= FEWEST_TO_WATCH:
            self._changes = Changes(self.path)
        if self._changes:
            self._changes.watch(folders)
        return changed

    def _under(self, folders: Iterable[str]) -> list[str]:
        starts = {f"{folder}/" for folder in folders}
        outermost = tuple(start for start in starts if starts.isdisjoint(f"{one}/" for one in _parents(start[:-1])))
        return [name for name in self.entries if name.startswith(outermost)] if outermost else []

    def _note(self, name: str, status: os.stat_result, offset: int, source: str) -> None:
        self.entries[name], self._stamps[name] = (*_facts(status), offset, source), _stamp(status, offset)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.entries.pop(name, None)
            self._stamps.pop(name, None)

    def _save(self, snapshot: Snapshot) -> None:
        self.build = snapshot.folder.name
        self._file.write_bytes(marshal.dumps((self.build, self.entries, self._stamps, self._checked_out), FORMAT))
        self._saved_at = self._version()
        self._wait_for_next_tick()

    def _version(self) -> int:
        return self._file.stat().st_ctime_ns if self._file.exists() else 0

    def _wait_for_next_tick(self) -> None:
        """File times move in ticks, and a write within the tick of our last one would not show."""
        os.utime(self.path)
        last = self.path.stat().st_ctime_ns
        for _ in range(4000):  # the coarsest file systems tick every 2 s
            os.utime(self.path)
            if self.path.stat().st_ctime_ns > last:
                return
            time.sleep(0.0005)


_remembered: dict[Path, Slot] = {}
os.register_at_fork(after_in_child=_remembered.clear)  # each change is reported once, to one process


def _same(entry: Packed, other: Packed | None) -> bool:
    """Only once the right commit is checked out does this mean anything for a tracked file."""
    if other is None or entry[0] != other[0]:
        return False
    return stat.S_ISDIR(entry[0]) or entry[3:] == other[3:]


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _status(path: str) -> os.stat_result | None:
    """What its owner could not use is opened up for us."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    needed = stat.S_IRWXU if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR
    if status.st_mode & needed == needed or stat.S_ISLNK(status.st_mode):
        return status
    os.chmod(path, stat.S_IMODE(status.st_mode) | needed)
    return os.lstat(path)


def _facts(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_mode, status.st_mtime_ns, status.st_size


def _stamp(status: os.stat_result, offset: int) -> tuple[int, int]:
    # A script cannot forge ctime, but a shared file's moves whenever another environment links to it.
    return status.st_ino, 0 if offset == LINKED else status.st_ctime_ns
