"""Adds to an answer what its verdicts rest on: a judge's opinion, a person's word, or output that was cut."""

from collections.abc import Iterator, Sequence

from bisector.documents import Note, Result
from bisector.investigation.corrections import reading
from bisector.investigation.followups.base import FinishedSearch
from bisector.investigation.grading import what_was_cut
from bisector.oracles import BaseOracle
from bisector.report.wording import percent, short
from bisector.store.journal import Observation

# The judge's doubt from which an answer is a close call. Less will do where the parent's text has already changed,
# since a fault often begins mildly.
CLOSE_CALL, CLOSE_CALL_AFTER_A_CHANGE = 0.2, 0.05


def qualify(finished: FinishedSearch, result: Result) -> Result:
    notes = [*_weigh_the_judge(finished, result), *_corrections(finished), *_cut(finished), *_swapped(finished, result)]
    result.notes = notes + result.notes
    return result


def _runs(finished: FinishedSearch, candidates: Sequence[str]) -> list[Observation]:
    return [run for name in candidates for run in finished.step.runs_of(finished.space.target(name))]


def _sides(finished: FinishedSearch) -> tuple[list[str], list[str]]:
    """The candidates next to the change that pass, and those that fail. With no change, the two ends."""
    finding = finished.finding
    if finding.outcome not in ("found", "range") or not finding.last:
        return finding.ends.good, [finding.ends.bad]
    return ([finding.last], finding.parents) if finding.fix else (finding.parents, [finding.last])


def _weigh_the_judge(finished: FinishedSearch, result: Result) -> Iterator[Note]:
    """A text that is printed three times is judged three times alike, so each distinct text counts once."""
    step, grader, oracle = finished.step, finished.grader, finished.grader.oracle
    if not grader.fallible or result.outcome not in ("found", "range"):
        return

    def scores(candidates: Sequence[str], verdict: str) -> dict[str | None, float]:
        """For each distinct output with that verdict, the chance that it is broken."""
        found = {}
        for run in (run for run in _runs(finished, candidates) if grader.verdict(run) == verdict):
            read = reading(step, oracle, run)
            certain = read.failed or run.correction or grader.corrections.ruling(step, oracle, run)
            found[read.output] = float(verdict == "bad") if certain else grader.judgement(run).chance_of_being_bad
        return found

    passing, failing = _sides(finished)
    at_good, before, after = scores(finished.finding.ends.good, "good"), scores(passing, "good"), scores(failing, "bad")
    # Text that the good ref prints too is good by definition, whatever the judge thinks of it.
    changed = {output: min(score, 0.5) for output, score in before.items() if output not in at_good}
    passing_doubt = sum(changed.values()) / max(1, len(before))
    failing_doubt = 1 - max(after.values(), default=1.0)
    result.judge_doubt = doubt = round(1 - (1 - passing_doubt) * (1 - failing_doubt), 4)

    repeats = len(at_good) == len(before) == len(after) == 1
    passes, fails = (", ".join(map(short, names)) for names in (passing, failing))
    differs = f"The text at {passes} already differs from the good ref's" if repeats and changed else ""
    if doubt >= (CLOSE_CALL_AFTER_A_CHANGE if differs else CLOSE_CALL):
        result.summary += f" It is a close call: the judge's own doubt is {percent(doubt)}."
        said = [
            f"The judge gives the text at {passes} a chance of {percent(passing_doubt)} of being broken, "
            f"and that at {fails} {percent(1 - failing_doubt)}.",
            "Each prints the same text every time, so more runs would not settle it." * repeats,
            differs and f"{differs}.",
            "Read both, and mark the run if you disagree.",
        ]
        yield Note(code="close_call", message=" ".join(filter(None, said)))
    elif differs:
        message = f"{differs}. The judge finds it sound; if you do not, mark that run bad and the search goes on."
        yield Note(code="text_changes_earlier", message=message)


def _corrections(finished: FinishedSearch) -> Iterator[Note]:
    grader = finished.grader
    if said := grader.corrections.notes:
        passing, failing = _sides(finished)
        if finished.finding.culprit and grader.marked.get(failing[0]) == "bad" and passing[0] not in grader.marked:
            unseen = f"The oracle calls {short(passing[0])} good, but may miss the same fault there: read its output."
            said = [*said, unseen]
        yield Note(code="corrected", message=" ".join(said))


def _cut(finished: FinishedSearch) -> Iterator[Note]:
    passing, failing = _sides(finished)
    for run in (run for name in (*failing, *passing) for run in _runs(finished, [name])[:1]):
        if (capture := finished.step.capture(run)).cut_bytes:
            advice = "To have all of the answer judged, print less, or write it alone to $BISECT_OUTPUT."
            message = (
                f"Run {run.number}, of {short(run.candidate)}, is not kept whole. {what_was_cut(capture)} {advice}"
            )
            yield Note(code="cut_output", message=message)
            return


def _swapped(finished: FinishedSearch, result: Result) -> Iterator[Note]:
    """An oracle that takes the good ref for right calls any change from it bad, so it cannot see swapped ends."""
    oracle = finished.grader.oracle
    trusts_good = isinstance(oracle, BaseOracle) and oracle.trusts_good
    if trusts_good and finished.finding.fix and result.outcome in ("found", "range"):
        result.summary += " If `good` and `bad` were swapped by mistake, it broke it instead."
        message = (
            f"`good` is newer than `bad`, and the {oracle.name} oracle takes whatever `good` prints for right. "
            "It shows where the output changes, not which side is correct: read both outputs."
        )
        yield Note(code="ends_may_be_swapped", message=message)
