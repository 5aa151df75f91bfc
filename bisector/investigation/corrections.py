"""What follows from the verdicts that people gave: which runs they cover, and which candidates they settle."""

from dataclasses import dataclass, field

from bisector.documents import Verdict
from bisector.investigation.statements import Statement, Statements, output_key
from bisector.investigation.step import PlanningStep
from bisector.oracles import BaseOracle, Oracle
from bisector.report.wording import short
from bisector.spec.parts import GivenVerdict
from bisector.store.journal import Observation


@dataclass(frozen=True)
class Reading:
    """What the oracle alone makes of a run."""

    verdict: Verdict
    output: str | None  # a digest, equal for runs that differ only in logs and timings; None if it never ran
    failed: bool


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: str
    # The oracle's verdict on what the person saw. Where it gives the same output another, it saw more than the output.
    in_place_of: Verdict | None = None


@dataclass
class Corrections:
    outputs: dict[str, Ruling] = field(default_factory=dict)  # cover every run with that output
    outputs_at: dict[tuple[str, str | None], Ruling] = field(default_factory=dict)  # at the target with that key only
    targets: dict[str, Ruling] = field(default_factory=dict)  # cover every run of the target with that key
    marked: dict[str, Verdict] = field(default_factory=dict)  # candidates that the search must take as settled
    marked_keys: list[str] = field(default_factory=list)  # their targets, as a patched tree has the same candidate
    unjudged: list[int] = field(default_factory=list)  # runs that only a person could judge, and none has
    notes: list[str] = field(default_factory=list)

    def ruling(self, step: PlanningStep, oracle: Oracle, run: Observation) -> Ruling | None:
        if not self.notes:
            return None
        if run.number in self.unjudged:
            return Ruling(
                "untestable", "A person found a fault that the oracle misses, and has not judged this output."
            )
        read = reading(step, oracle, run)
        narrow = self.targets.get(run.target_key) or self.outputs_at.get((run.target_key, read.output))
        wide = self.outputs.get(read.output or "")
        return narrow or (wide if wide and wide.in_place_of in (None, read.verdict) else None)


def reading(step: PlanningStep, oracle: Oracle, run: Observation) -> Reading:
    def read() -> Reading:
        judgement = oracle.judge(step.capture(run))
        return Reading(judgement.verdict, output_key(step, run), failed=bool(judgement.failure))

    return step.cached(f"reading/{oracle.key}/{run.number}", read)


def apply_corrections(step: PlanningStep, oracle: Oracle) -> Corrections:
    """Also lists them in the job's progress, in the form in which another job can be given them."""
    step.progress.verdicts = []
    if not (step.spec.verdicts or step.progress.marks or any(run.correction for run in step.runs)):
        return Corrections()
    said = Statements(step)
    builder = _Builder(said, oracle)
    for given in step.spec.verdicts:
        builder.inherit(given)
    for statement in said.given():
        if isinstance(statement.about, int):
            builder.correct(statement, step.runs[statement.about - 1])
        else:
            builder.mark(statement)
    builder.find_unjudged()
    step.progress.verdicts = [one.model_dump(exclude_none=True) for one in builder.portable.values()]
    return builder.made


class _Builder:
    def __init__(self, said: Statements, oracle: Oracle) -> None:
        self.said, self.step, self.space, self.oracle = said, said.step, said.space, oracle
        self.made = Corrections()
        self.portable: dict[tuple[str | None, str | None], GivenVerdict] = {}
        at_good, at_bad = said.at_good, said.outputs_of([self.space.ends().bad])
        # A verdict on one of these, if it held for every candidate, would leave the search no end to start from.
        self.shared = {"good": at_good & at_bad, "bad": at_good, "untestable": at_good | at_bad}

    def inherit(self, given: GivenVerdict) -> None:
        """A verdict on a whole candidate became a mark when the job was made, so that it can be taken back."""
        if not given.output:
            return
        said = f"A person marked an output {given.verdict} in an earlier job."
        if not given.candidate:
            self._cover(given.output, Ruling(given.verdict, said))
        elif candidate := self.said.find(given.candidate):
            self.made.outputs_at[self.space.target(candidate).key, given.output] = Ruling(given.verdict, said)
            self._carry(given.verdict, candidate, given.output)
        if said not in self.made.notes:
            self.made.notes.append(said)

    def correct(self, statement: Statement, run: Observation) -> None:
        verdict, output, read = statement.verdict, statement.output, reading(self.step, self.oracle, run)
        said = f"A person marked run {run.number} {verdict}."
        reason = f"Its output is that of run {run.number}, which a person marked {verdict}."
        if output and not (why := self._why_alone(output, verdict)):
            self._cover(output, Ruling(verdict, reason, read.verdict))
            said += f" That covers every run with the same output, on any {self.space.noun}."
        else:
            self.made.outputs_at[run.target_key, output] = Ruling(verdict, reason)
            said += f" {why}, so that covers {short(run.candidate)} alone." if output else ""
            if statement.candidate and output:
                self._carry(verdict, statement.candidate, output)
        if statement.candidate and statement.settles and verdict != read.verdict:
            self._settle(statement.candidate, verdict)
        self.made.notes.append(said)

    def mark(self, statement: Statement) -> None:
        noun, candidate, verdict = self.space.noun, statement.candidate, statement.verdict
        if candidate is None:
            self.made.notes.append(
                f"The mark on {statement.about!r} was ignored, as this job's range has no such {noun}."
            )
            return
        target, said = self.space.target(candidate), f"A person marked {short(candidate)} {verdict}."
        self._settle(candidate, verdict)
        self.made.targets[target.key] = Ruling(verdict, f"A person marked this {noun} {verdict}.")
        # Where a candidate always prints one text, the mark is a verdict on that text too.
        readings = {reading(self.step, self.oracle, run) for run in self.step.runs_of(target)}
        only = readings.pop() if len(readings) == 1 else None
        if only and only.output and not only.failed and verdict not in ("untestable", only.verdict):
            if why := self._why_alone(only.output, verdict):
                said += f" {why}, so that covers this {noun} alone."
            else:
                reason = f"Its output is that of {short(candidate)}, which a person marked {verdict}."
                self._cover(only.output, Ruling(verdict, reason, only.verdict))
                said += f" That covers every run with the same output, on any {noun}."
        self.made.notes.append(said)

    def find_unjudged(self) -> None:
        """Once the oracle has missed the fault, a patch or a setting that gives a new output is no cure on its word."""
        step, oracle = self.step, self.oracle
        passed = [run for run in step.runs if reading(step, oracle, run).verdict == "good"]
        # A candidate that was marked bad may simply have a flaky bug, which the oracle does see.
        seen = {run.target_key for run in step.runs if reading(step, oracle, run).verdict == "bad"}
        if missed := [run for run in passed if self._told(run) == "bad" and run.target_key not in seen]:
            varied = [run for run in passed if not self.said.on_run(run, "good").candidate]
            sound = {output_key(step, run) for run in passed if run not in varied}
            sound -= {output_key(step, run) for run in missed}
            self.made.unjudged = [
                run.number for run in varied if not (self._told(run) or output_key(step, run) in sound)
            ]

    def _told(self, run: Observation) -> str | None:
        ruling = self.made.ruling(self.step, self.oracle, run)
        return run.correction or (ruling.verdict if ruling else None)

    def _why_alone(self, output: str, verdict: Verdict) -> str | None:
        if output in self.shared[verdict]:
            return f"The {'good' if output in self.shared['bad'] else 'bad'} ref gives the same output"
        return (
            "Runs are judged by a measurement" if isinstance(self.oracle, BaseOracle) and self.oracle.drifts else None
        )

    def _cover(self, output: str, ruling: Ruling) -> None:
        self.made.outputs[output] = ruling
        self._carry(ruling.verdict, None, output)

    def _settle(self, candidate: str, verdict: Verdict) -> None:
        self.made.marked[candidate] = verdict
        self.made.marked_keys.append(self.space.target(candidate).key)
        self._carry(verdict, candidate, None)

    def _carry(self, verdict: Verdict, candidate: str | None, output: str | None) -> None:
        self.portable[candidate, output] = GivenVerdict(verdict=verdict, candidate=candidate, output=output)
