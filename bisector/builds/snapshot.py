"""The record of a built folder: a list of its entries, and packs with the content that a checkout cannot give back."""

import marshal
import os
import stat
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bisector.errors import Fault

CHUNK = 1 << 20
FORMAT = 2  # of marshal; later ones look for repeated objects, which takes several times as long
LINKED = -1  # a package's file that is a hard link into uv's cache is kept as one more link
TRACKED = -2  # as the checkout wrote it
NO_ACCESS_TIME = getattr(os, "O_NOATIME", 0)  # our own reading must not look like a script's

Packed = tuple[int, int, int, int, str]  # an Entry, as marshal can store it


class Entry(NamedTuple):
    mode: int
    mtime: int
    size: int
    offset: int  # in the pack, or LINKED or TRACKED
    source: str  # the name of the pack or of our hard link, or the target of a symbolic link


class SharedFileChanged(Fault):
    """A run changed something of which there is no copy."""


class Snapshot:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def entries(self) -> dict[str, Packed]:
        return self._listed[0]

    @property
    def edited(self) -> list[str]:
        """The files of the checkout that the build changed."""
        return self._listed[1]

    def save(self, entries: dict[str, Packed], edited: list[str]) -> None:
        self._listed = entries, edited
        (self.folder / "entries").write_bytes(marshal.dumps(self._listed, FORMAT))

    def holds(self, name: str) -> bool:
        """Whether a file written at `name` would replace something, whatever runs have done to the tree since."""
        above = (self.entries.get(str(parent)) for parent in Path(name).parents)
        return name in self.entries or any(entry and not stat.S_ISDIR(entry[0]) for entry in above)

    def write(self, name: str, root: Path) -> None:
        path, entry = f"{root}/{name}", Entry(*self.entries[name])
        if stat.S_ISLNK(entry.mode):
            return os.symlink(entry.source, path)
        if stat.S_ISDIR(entry.mode):
            os.mkdir(path)
        elif entry.offset == LINKED:
            kept = (self.folder / entry.source).stat()
            if (kept.st_size, kept.st_mtime_ns) != (entry.size, entry.mtime):
                name = os.path.basename(path)
                raise SharedFileChanged(f"a script wrote into {name}, which candidates share; replace the file instead")
            os.link(self.folder / entry.source, path)
        else:
            with open(f"{self.folder}/{entry.source}", "rb", buffering=0) as pack, open(path, "xb") as file:
                for start in range(0, entry.size, CHUNK):
                    file.write(os.pread(pack.fileno(), min(CHUNK, entry.size - start), entry.offset + start))
            os.utime(path, ns=(entry.mtime, entry.mtime))  # or `make` would rebuild
        os.chmod(path, stat.S_IMODE(entry.mode))

    @cached_property
    def _listed(self) -> tuple[dict[str, Packed], list[str]]:
        listed: tuple[dict[str, Packed], list[str]] = marshal.loads((self.folder / "entries").read_bytes())
        return listed


def append(pack: BinaryIO, path: str, size: int) -> None:
    source = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | NO_ACCESS_TIME)
    try:
        for start in range(0, size, CHUNK):
            pack.write(os.read(source, min(CHUNK, size - start)))
    finally:
        os.close(source)
