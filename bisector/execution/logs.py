"""Keep the head and tail of a stream, however long it runs."""

import codecs
import os
import time
from collections.abc import Callable

KEPT = 128 << 10  # bytes at each end
GAP = "[NOTICE] {:,} bytes left out\n"  # spelt as a log line, so that no oracle takes it for generated text
LIVE_BURST = 256 << 10  # bytes passed on at once...
LIVE_RATE = 8 << 10  # ...and each second after that: far more than anyone reads


def as_text(data: bytes | bytearray) -> str:
    """Text that a database and JSON both accept."""
    return data.decode(errors="replace").replace("\0", "\ufffd")


class Log:
    def __init__(self, kept: int = KEPT) -> None:
        self._kept = kept
        self._head, self._tail = bytearray(), bytearray()
        self.dropped = 0

    def write(self, data: bytes) -> None:
        room = self._kept - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._kept) > 0:
            self._drop(self._tail[:excess])
            del self._tail[:excess]
            self.dropped += excess

    def _drop(self, data: bytearray) -> None:
        """A subclass's last look at what is left out."""

    @property
    def unread(self) -> int:
        """Bytes that went by with nobody looking."""
        return self.dropped

    def _gap(self) -> str:
        return GAP.format(self.dropped)

    def say(self, line: str) -> None:
        """Add a line of our own."""
        last = bytes((self._tail or self._head)[-1:])
        self.write((b"" if last in (b"", b"\n") else b"\n") + line.encode(errors="replace") + b"\n")

    def is_stuck_at_prompt(self) -> bool:
        """Whether it ends in more input prompts than a model could have written: a chat program with no input."""
        end = (self._tail if len(self._tail) >= KEPT else self._head)[-KEPT:]
        return len(end) == KEPT and b"> " in end and not end.strip(b"> \n")

    def __str__(self) -> str:
        if not self.dropped:
            return as_text(self._head + self._tail)
        # A character cut in two would read as mojibake, which is a symptom that oracles look for.
        head, tail = map(as_text, self._ends())
        return "\n".join([head.rstrip("\ufffd"), self._gap() + tail.lstrip("\ufffd")])

    def _ends(self) -> tuple[bytearray, bytearray]:
        return self._head, self._tail

    def read_file(self, descriptor: int) -> None:
        """Take in both ends of a file without reading its middle, and close it."""
        with open(descriptor, "rb") as file:
            self.write(file.read(self._kept))
            if (middle := os.fstat(descriptor).st_size - 2 * self._kept) > 0:
                file.seek(middle, os.SEEK_CUR)
                self.dropped += middle
            self.write(file.read(self._kept))


class LiveLog:
    """Passes output on as it comes, up to a rate."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._allowance = float(LIVE_BURST)
        self._last = time.monotonic()
        self._skipping = False

    def write(self, data: bytes) -> None:
        now = time.monotonic()
        self._allowance = min(LIVE_BURST, self._allowance + (now - self._last) * LIVE_RATE)
        self._last = now
        if self._skipping and self._allowance < LIVE_RATE:
            return
        shown = data[: int(self._allowance)]
        self._allowance -= len(shown)
        self._skipping = len(shown) < len(data)
        if text := self._decoder.decode(shown) + ("\n[...]\n" if self._skipping else ""):
            self._log(text)
