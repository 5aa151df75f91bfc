"""Crashes, errors and hangs, each known by its signature."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisector.capture import Capture
from bisector.oracles.base import blame, failures_in, fingerprint, generated, showing
from bisector.oracles.detector import Detector, Gravity, Symptom, commonest
from bisector.oracles.records import Endpoints, Judgement, Wanted
from bisector.output.failure import Failure, complaints_in, failure_of
from bisector.output.failures.complaint import Complaint
from bisector.output.failures.wording import shared_opening, subject

# A message such as "wrong answer: Lyon" may end differently each time, which takes a few runs to see.
_QUOTES_A_VALUE = re.compile(r": \S|\b(?:got|was|said|but) \S")
RUNS_TO_SEE_IT_VARY = 3
MOST_KINDS = 4  # more are likelier to be one error whose message varies
QUOTED = 100  # characters of an error, in a summary


@dataclass(frozen=True)
class Template:
    """An error whose message varies after its opening words."""

    example: Complaint
    opening: str

    def fits(self, complaint: Complaint) -> bool:
        error, message = complaint.identity
        return (
            error == self.example.identity[0] and complaint.is_near(self.example) and message.startswith(self.opening)
        )


class Signatures:
    """The ways in which the bad end fails or, if it never does, the good end."""

    def __init__(self, endpoints: Endpoints) -> None:
        successes = [next((run for run in runs if not run.failed), None) for runs in (endpoints.good, endpoints.bad)]
        self.harmless = frozenset(complaint.summary for run in successes if run for complaint in complaints_in(run))
        self.end = "bad" if failures_in(endpoints.bad) else "good"
        self.sought = failures_in(endpoints.bad, self.harmless) or failures_in(endpoints.good, self.harmless)
        self.templates = _templates([failure.complaint for failure in self.sought])
        # A run that fails in another way says nothing of this one, unless the question is where each gives way to the
        # next. A build with the earlier failure may then stand as the good end.
        self.others = [*self.sought, *failures_in(endpoints.good, self.harmless)] if endpoints.focus.singly else []
        summaries = [one.summary for one in (*self.sought, *self.others)]
        self.key = fingerprint("signature", self.end, summaries, sorted(self.harmless))

    def case_of(self, failure: Failure) -> str | None:
        """The summary of the sought failure that this one is a case of, if any."""
        fitting = [template.example for template in self.templates if template.fits(failure.complaint)]
        alike = fitting or [sought.complaint for sought in self.sought if failure.resembles(sought)]
        return alike[0].summary if alike else None


class Fails(Symptom):
    name = "signature"
    absolute = True

    def __init__(self, known: Signatures, summaries: Sequence[str]) -> None:
        self.known, self.summaries, self.harmless = known, summaries, known.harmless
        self.kind, self.key = f"failure/{''.join(summaries[:1])}", fingerprint(known.key, summaries)
        self.words = next((_in_words(one) for one in known.sought if one.summary in summaries[:1]), "fails")

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        if failure is None:
            return showing("good", "It ran without error.", generated(capture))
        if self.known.case_of(failure) in self.summaries:
            return blame("bad", capture, failure)
        if any(map(failure.resembles, self.known.others)):
            return blame("good", capture, failure, f"{failure.sentence} That is not the failure that is sought here.")
        known = "; ".join(sought.summary for sought in self.known.sought[:3] if sought.summary != failure.summary)
        difference = f"The {self.known.end} ref fails in another way: {known}."
        reason = f"{failure.sentence} {difference if known else 'No endpoint fails.'}"
        return blame("untestable", capture, failure, reason)


def learn(endpoints: Endpoints) -> Iterator[Symptom | Wanted]:
    known, runs = Signatures(endpoints), len(endpoints.bad)
    may_vary = any(_QUOTES_A_VALUE.search(failure.complaint.identity[1]) for failure in known.sought)
    if known.end == "bad" and may_vary and runs < RUNS_TO_SEE_IT_VARY:
        yield Wanted(bad=(None,) * (RUNS_TO_SEE_IT_VARY - runs))
    cases = list(dict.fromkeys(known.case_of(failure) or failure.summary for failure in known.sought))
    groups = [[case] for case in cases] if 0 < len(cases) <= MOST_KINDS else [cases]
    yield from (Fails(known, group) for group in groups)


def _in_words(failure: Failure) -> str:
    error, line = failure.complaint.error, " ".join(failure.complaint.line.split())
    if error == "hang":
        return "hangs"
    if not line:
        return f"crashes, with {error}" if error.startswith("SIG") else f"fails, with {error}"
    verb = "fails to start" if error == "loader" else "fails"
    return f"{verb}, with “{line if len(line) <= QUOTED else f'{line[:QUOTED]}…'}”"


def show(runs: Sequence[Capture]) -> dict[str, str]:
    failed = [run for run in runs if run.failed or run.stage != "run"]
    how = commonest(failure.summary[:QUOTED] for failure in map(failure_of, failed[:3]) if failure)
    return {"Runs": str(len(runs)), "Failed": f"{len(failed)}: {how}" if failed else "0"}


def _templates(complaints: Sequence[Complaint]) -> list[Template]:
    """What different messages from one place have in common."""
    places = defaultdict(list)
    for complaint in complaints:
        places[complaint.identity[0], complaint.file, complaint.function, complaint.statement].append(complaint)
    templates = []
    for alike in places.values():
        opening = shared_opening([complaint.identity[1] for complaint in alike])
        # With no words in common, only a line of source code shows that they are one error.
        if len(alike) > 1 and (subject(opening) or (alike[0].statement and len(alike) >= RUNS_TO_SEE_IT_VARY)):
            templates.append(Template(alike[0], opening))
    return templates


DETECTOR = Detector("failure", Gravity.FAILURE, learn, show)
