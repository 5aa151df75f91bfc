"""Learns from the kernel which files of a large folder have changed, so that nobody need look at each."""

import ctypes
import os
import struct
import weakref
from collections.abc import Iterable
from pathlib import Path

EVENT = struct.Struct("iIII")  # the watch, what happened, a cookie, and the length of the name that follows
# Written, changed in its attributes, closed after writing (which covers mmap), moved out or in, created, and removed.
CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
OVERFLOW = 0x4000

_libc = ctypes.CDLL(None)


class Changes:
    """Linux's inotify, read only when asked. A watcher on a thread could never say that it had heard everything."""

    def __init__(self, root: Path) -> None:
        self._root, self._folders = root, dict[int, str]()
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(_libc, "inotify_init1") else -1
        self._complete = self._descriptor >= 0
        if self._complete:
            weakref.finalize(self, os.close, self._descriptor)

    def watch(self, folders: Iterable[str]) -> None:
        """Each is a path from the root that ends in a slash, or is empty."""
        for folder in folders if self._complete else ():
            watch = _libc.inotify_add_watch(self._descriptor, os.fsencode(f"{self._root}/{folder}"), CHANGES)
            self._folders[watch] = folder
            self._complete &= watch >= 0  # the user has only so many

    def take(self) -> set[str] | None:
        """The paths that may have changed since the last call, with all that is under them. None if that is unknown."""
        names, lost = set(), not self._complete
        while self._complete:
            try:
                events, at = os.read(self._descriptor, 1 << 20), 0
            except BlockingIOError:
                break
            while at < len(events):
                watch, what, _, length = EVENT.unpack_from(events, at)
                at += EVENT.size + length
                lost |= bool(what & OVERFLOW)
                if length:
                    names.add(self._folders[watch] + os.fsdecode(events[at - length : at].rstrip(b"\0")))
        return None if lost else names
