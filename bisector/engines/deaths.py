"""Tells from its log that a server has died, where its launcher lives on and would be waited for until time ran out."""

import re
import time

TAIL = 16_000  # bytes; a launcher may print tracebacks of its own after the cause
# Seconds without output or work. A server may survive an exception that it prints, so that gets longer.
AFTER_LAST_WORDS, AFTER_A_TRACEBACK = 2.0, 10.0

_LAST_WORDS = re.compile(
    r"^.*(?:(?i:engine(?: ?core)? (?:\w+ )?(?:initiali[sz]ation failed|failed to start|died)|process has terminated"
    r"|(?:worker|scheduler|shard) .{0,40}(?:died|crashed|is dead)|exiting due to|application startup failed)"
    r"|EngineDeadError|Scheduler hit an exception|ASSERT\(.*\) failed|terminate called|Segmentation fault"
    r"|\(core dumped\)|Fatal Python error|panicked at|^panic: ).*",
    re.MULTILINE,
)
_ENDS_IN_A_TRACEBACK = re.compile(r'File ".*", line \d+.*\n(?:.*\n){0,4}(?P<raised>.*\w(?:Error|Exception)\b.*)\s*\Z')


class DeathWatch:
    def __init__(self) -> None:
        self._tail, self._written_at = b"", time.monotonic()
        self._read: tuple[str, float] | None = None  # the line that tells of a death, and the wait that it calls for

    def write(self, data: bytes) -> None:
        self._tail, self._written_at, self._read = (self._tail + data)[-TAIL:], time.monotonic(), None

    def reset(self) -> None:
        """The server has just answered, so it has survived whatever it logged."""
        self._tail, self._read = b"", None

    def last_words(self, worked_at: float, *, ready: bool) -> str:
        """Empty while it may be alive. Once it is ready, a traceback may be that of one request."""
        idle = time.monotonic() - max(self._written_at, worked_at)
        if idle < AFTER_LAST_WORDS:
            return ""
        if self._read is None:
            text = self._tail.decode(errors="replace")
            if said := _LAST_WORDS.search(text):
                self._read = said[0], AFTER_LAST_WORDS
            else:
                raised = None if ready else _ENDS_IN_A_TRACEBACK.search(text)
                self._read = raised["raised"] if raised else "", AFTER_A_TRACEBACK
        line, wait = self._read
        return line.strip()[:300] if idle >= wait else ""
