"""How a run failed, in a form that is the same from run to run and from commit to commit."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from signal import Signals

from bisector.capture import NOT_COUNTED, Capture
from bisector.output.failures.complaint import Complaint
from bisector.output.failures.crashes import REMARK, WARNING, read_crashes, read_errors, read_last_words
from bisector.output.failures.tracebacks import read_pytest, read_tracebacks
from bisector.output.logs import unstamped
from bisector.output.terminal import render

NOT_RUN = {125: "The script asked to skip it", 126: "A command could not be executed", 127: "A command was not found"}
TIMEOUT_COMMAND = 124  # the status of timeout(1), in a script that sets its own limit
# An error is near the end of its log, even under a traceback from each of eight GPUs.
TAIL, LINE = 200_000, 1000

# The shell's words for a child's death, which it prints even if the script goes on.
_SHELL_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Aborted": "SIGABRT",
    "Killed": "SIGKILL",
}
_SHELL_REPORT = re.compile(
    rf"(?:^|: line \d+: +\d+ |^Fatal Python error: )({'|'.join(_SHELL_SIGNALS)})(?: \(core dumped\)|  |$)", re.MULTILINE
)
_LOADER = re.compile(
    r"^.*?(?:symbol lookup error|error while loading shared libraries|relocation error|Error (?=relocating|loading sh))"
    r":? ?(?P<said>.+)",
    re.MULTILINE,
)
_LOGGED_ERROR = re.compile(r"\b(?:ERROR|FATAL|CRITICAL)\b|\d E |\[(?:error|fatal)\]")
# Errors that only pass on another process's failure: a client's lost connection, a launcher's dead child.
_SECONDARY_ERROR = re.compile(
    r"CalledProcessError|ChildFailedError|EngineDead|Connect\w*Error|HTTP\w*Error|InternalServerError|URLError"
    r"|RemoteDisconnected|RemoteProtocolError|BrokenPipeError|CancelledError|SystemExit|KeyboardInterrupt"
    r"|(?i:(?:root cause|stack trace|traceback|logs?) above|engine \w+ (?:initialization failed|failed to start))"
    r"|make(?:\[\d+\])?: \*\*\*"
)


@dataclass(frozen=True)
class Failure:
    complaint: Complaint
    sentence: str  # for people

    @property
    def summary(self) -> str:
        """One line, without what varies from run to run."""
        return self.complaint.summary

    @property
    def files(self) -> tuple[str, ...]:
        """The source files that the error names, as printed, innermost first."""
        return self.complaint.files

    def resembles(self, other: "Failure") -> bool:
        return self.complaint.resembles(other.complaint)


def was_run(capture: Capture) -> bool:
    """False for a candidate that no oracle can judge."""
    return capture.stage == "run" and (capture.exit_code not in NOT_RUN or bool(_loader_error(capture)))


def _loader_error(capture: Capture) -> re.Match[str] | None:
    """The dynamic loader exits 127, as a shell does for a missing command, but there the program exists."""
    if capture.exit_code != 127:
        return None
    return _LOADER.search(f"{capture.server_log[-LINE * 4 :]}\n{capture.stderr[-LINE * 4 :]}")


def failure_of(capture: Capture, harmless: Collection[str] = ()) -> Failure | None:
    """`harmless` holds the summaries of errors that successful runs print too."""
    if capture.stage != "run":
        how = "timed out" if capture.timed_out else "failed"
        return Failure(Complaint(f"{capture.stage} {how}"), f"Its {capture.stage} {how}.")
    if not capture.failed:
        return None
    code = capture.exit_code
    if loader := _loader_error(capture):
        line = loader[0].strip()
        return Failure(Complaint("loader", loader["said"], line), f"It could not be loaded: {line[:300]}.")
    if code in NOT_RUN and (last := capture.stderr.rstrip().rpartition("\n")[2]).startswith(NOT_COUNTED):
        return Failure(Complaint(f"exit {code}", line=last), f"{last}.")
    if code in NOT_RUN:
        return Failure(Complaint(f"exit {code}"), f"{NOT_RUN[code]} (exit {code}).")
    if capture.timed_out or code == TIMEOUT_COMMAND:
        return Failure(Complaint("hang"), "It did not finish in time.")
    signal = _signal(capture)
    always_remarks = any(summary.startswith(REMARK) for summary in harmless)
    for complaint in complaints_in(capture):
        if complaint.error == REMARK and (always_remarks or signal):
            continue
        if complaint.summary not in harmless and (not signal or _explains(complaint, signal)):
            return Failure(complaint, f"It failed with: {complaint.line.strip()[:300].rstrip('.')}.")
    if signal:
        return Failure(Complaint(signal), f"It died by {signal}{', as when memory runs out' * (signal == 'SIGKILL')}.")
    if capture.server_error:
        said = capture.server_error.strip().partition("\n")[0][:300]
        return Failure(Complaint("server error", said, said), f"The server failed: {said.rstrip('.')}.")
    return Failure(Complaint(f"exit {code}"), f"It exited with status {code}.")


def _signal(capture: Capture) -> str | None:
    with suppress(ValueError):
        return Signals(capture.signal or (capture.exit_code or 0) - 128).name
    if capture.signal:
        return f"signal {capture.signal}"
    reports = _SHELL_REPORT.findall(f"{capture.server_log[-LINE * 4 :]}\n{capture.stderr[-LINE * 4 :]}")
    # Scripts kill their own servers as they finish.
    return next((_SHELL_SIGNALS[report] for report in reports if report != "Killed"), None)


def _explains(complaint: Complaint, signal: str) -> bool:
    """Whether an error can be the cause of a death by `signal`. A program that is killed prints nothing about it."""
    if signal == "SIGABRT":
        return complaint.identity[0] != "error"
    return complaint.error.startswith(("sanitizer", "assertion", "panic")) or signal == "SIGTERM"


@lru_cache(maxsize=64)  # the endpoints' runs are read again at each planning step
def complaints_in(capture: Capture) -> tuple[Complaint, ...]:
    """Every error that a run printed, the likeliest cause of a failure first."""
    server, stderr, stdout = (list(_lines(log)) for log in (capture.server_log, capture.stderr, capture.stdout))
    found: list[Complaint] = []
    for lines in (server, stdout + stderr):
        found += [*read_pytest(lines), *read_crashes(lines), *reversed(read_tracebacks(lines))]
    # A server logs errors that it survives.
    for lines in (server if capture.server_error else [], stderr, stdout):
        found += read_errors(lines)
    found += read_last_words(render(capture.stderr[-LINE:]).split("\n"))
    return tuple(sorted(found, key=lambda complaint: bool(_SECONDARY_ERROR.search(complaint.line))))


def _lines(log: str) -> Iterator[str]:
    """The end of a log, without warnings and without loggers' stamps."""
    in_traceback = False
    for line in render(log[-TAIL:]).split("\n"):
        line = line[:LINE].rstrip()
        message = unstamped(line)
        stamp = line[: len(line) - len(message)]
        if WARNING.search(stamp or message[:200]) and "Sanitizer" not in message and not in_traceback:
            continue
        plain = in_traceback or not message or message.startswith((" ", "Traceback", "During", "The above"))
        if _LOGGED_ERROR.search(stamp) and not plain and not read_crashes([message]) and not read_errors([message]):
            message = f"error: {message}"
        in_traceback = message.startswith("  File ") or (in_traceback and message.startswith(" "))
        yield message
