"""What all oracles share: runs that no oracle can judge, and how a judgement shows its evidence."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache

from bisector.capture import Capture, CaptureNeeds, Reply
from bisector.documents import Verdict
from bisector.oracles.records import Endpoints, Judgement, Note, Span, Unusable
from bisector.output.envelopes import open_envelopes
from bisector.output.extract import extract
from bisector.output.failure import Failure, failure_of, was_run
from bisector.output.logs import split_log
from bisector.output.terminal import render

SHOWN = 8000  # characters kept with a judgement: about two screens
LAST_LINES = 8
FAILURES_LEARNT = 12  # more symptoms than any one bug has; with a bound, an oracle's key stops changing


class BaseOracle(ABC):
    """A new oracle sets `name` and `key`, writes `decide`, and is offered through an `OracleKind`."""

    name: str
    key: str
    seeds: tuple[int, ...] = ()
    calibration: tuple[int, int] = (0, 0)
    notes: tuple[Note, ...] = ()  # shown at once in the progress, unlike `advice`, which waits for the result
    harmless: frozenset[str] = frozenset()  # errors that explain no failure, as successful runs print them too
    needs: CaptureNeeds | None = None  # what runs are to record from now on, if that is not as before
    trusts_good = False  # it takes whatever the good ref does for right, so it cannot see that the ends are swapped
    fallible = False  # its verdicts are opinions, and a judgement's `chance`, or else its score, says how sure
    measures = False  # its scores are measurements, which may worsen in several steps or creep
    least_step = 0.0  # a measurement may differ by this much between builds that are both right
    drifts = False  # they depend on how busy the machine is, so only neighbouring runs on one worker compare
    is_close = False  # and the ends are so near that even the machine's usual wandering would mislead

    def judge(self, capture: Capture) -> Judgement:
        failure = failure_of(capture, self.harmless)
        if failure is None:
            return self.decide(capture, None)
        judgement = self.decide(capture, failure) if was_run(capture) else blame("untestable", capture, failure)
        return replace(judgement, failure=failure.summary)

    @abstractmethod
    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        """Judge a run of a candidate that was built and did not ask to be skipped."""

    def advice(self) -> list[Note]:
        return []

    def in_units(self, score: float) -> str:
        """A measurement, for people."""
        return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


def showing(
    verdict: Verdict, reason: str, text: str, span: Span | None = None, score: float | None = None
) -> Judgement:
    """A judgement that keeps the start of `text`, or the part around the onset of `span`."""
    if len(text) <= SHOWN:
        return Judgement(verdict, reason, score, text, span)
    if span is None:
        return Judgement(verdict, reason, score, text[:SHOWN])
    # A quarter of what is shown comes before the span, as context.
    start = max(0, min(span[0] - SHOWN // 4, len(text) - SHOWN))
    shifted = (span[0] - start, min(span[1] - start, SHOWN))
    return Judgement(verdict, reason, score, text[start : start + SHOWN], shifted)


def blame(verdict: Verdict, capture: Capture, failure: Failure, reason: str | None = None) -> Judgement:
    """A judgement that shows the end of the log, with the line that tells of `failure` marked."""
    reason = reason or failure.sentence
    log = capture.log
    line = failure.complaint.line.removeprefix("error: ")
    start = log.rfind(line) if line else -1
    if start < 0:
        return Judgement(verdict, reason, text=last_lines(log))
    return showing(verdict, reason, log, (start, start + len(line)))


def printed(capture: Capture) -> str:
    """A run's output: the BISECT_OUTPUT file, else the server's replies, else standard output."""
    if capture.output is not None:
        return capture.output
    return "\n".join(reply.text for reply in capture.replies) if capture.replies else capture.stdout


def replies_of(capture: Capture) -> tuple[Reply, ...]:
    """With their fields: those that Bisector asked for, or those that a script printed as JSON."""
    return capture.replies or open_envelopes(printed(capture))[0]


def generated(capture: Capture) -> str:
    """A run's output without an engine's logs. Where it holds nothing else, the last of those."""
    if capture.output is None and capture.replies:
        return printed(capture)
    return _without_logs(printed(capture))


@lru_cache(maxsize=32)  # the endpoints' runs are read again at each planning step
def _without_logs(output: str) -> str:
    return extract(output).text or last_lines(output)


def last_lines(log: str) -> str:
    """A log ends with what happened, and starts with a model being loaded."""
    return "\n".join(render(log[-SHOWN:]).rstrip().split("\n")[-LAST_LINES:])


def shown_text(judged: str, capture: Capture) -> str:
    """What people see of a run: the text that was judged or, if that is blank, the end of whatever it printed."""
    if judged.strip():
        return judged
    if (capture.replies or capture.output is not None) and (own := printed(capture)):
        return own[:SHOWN]
    lines = last_lines(capture.log.rstrip()).split("\n")
    its_own = "\n".join(line for line in lines if not split_log(line)[0].strip()).strip("\n")
    return its_own if its_own.strip() else "\n".join(lines) or judged or capture.log[:SHOWN]


def searchable(capture: Capture) -> list[str]:
    """Where to look for a user's pattern, in order. Engines print timings and warnings on standard error."""
    logs = [] if capture.output is not None else [capture.stderr, capture.server_log, capture.server_error]
    return [render(text) for text in (printed(capture), *filter(None, logs))]


def failures_in(captures: Iterable[Capture], harmless: Collection[str] = ()) -> list[Failure]:
    """The first few distinct failures of the runs that took place."""
    distinct: dict[str, Failure] = {}
    for capture in filter(was_run, captures):
        if len(distinct) < FAILURES_LEARNT and (failure := failure_of(capture, harmless)):
            distinct.setdefault(failure.summary, failure)
    return list(distinct.values())


def unbuilt(endpoints: Endpoints) -> Unusable | None:
    """For oracles that need runs at both ends: the end that gives none, and so must not be asked for more."""
    for end in ("bad", "good"):
        captures = endpoints.at(end)
        if not captures:
            return Unusable(end, "untestable", f"This oracle compares the two ends, so give a {end} ref.")
        if not any(map(was_run, captures)) and (failure := failure_of(captures[-1])):
            return Unusable(end, "untestable", f"The {end} ref cannot be tested. {failure.sentence}")
    return None


def fingerprint(name: str, *learnt: object) -> str:
    return f"{name}:{hashlib.sha256(ascii(learnt).encode()).hexdigest()[:12]}"
