"""Keeps the verdict of every run in step with what the oracle has learnt, and with what people have corrected."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from bisector.capture import Capture
from bisector.digest import digest
from bisector.documents import Ends, Parting, Sample, Verdict
from bisector.investigation.corrections import Corrections, apply_corrections
from bisector.investigation.step import MAIN, YARDSTICKS, PlanningStep, RunRequest, fresh_seed, served_by
from bisector.oracles import BaseOracle, Judgement, Oracle, was_run
from bisector.oracles.base import shown_text
from bisector.planner import Tally
from bisector.report.wording import short
from bisector.spaces import Space, Target
from bisector.store.journal import Observation

COMPLAINT = re.compile(r"\berror\b ?(:|at)|Error:|not found$|No such file|undefined reference")
# A marked candidate counts as if it had been run until a bad one would have failed this often. That is more than
# the planner ever asks for, so it is neither built nor run again.
FAILURES_FOR_A_MARK = 40


@dataclass(frozen=True)
class RunGrader:
    step: PlanningStep
    oracle: Oracle
    spent: frozenset[int]  # runs that set the oracle's threshold, and so cannot also be evidence
    yardstick: Target | None = None  # the good end, if it is to begin each round of runs

    @cached_property
    def corrections(self) -> Corrections:
        return apply_corrections(self.step, self.oracle)

    @property
    def measures(self) -> bool:
        return isinstance(self.oracle, BaseOracle) and self.oracle.measures

    @property
    def drifts(self) -> bool:
        return isinstance(self.oracle, BaseOracle) and self.oracle.drifts

    @property
    def least_step(self) -> float:
        return self.oracle.least_step if isinstance(self.oracle, BaseOracle) else 0.0

    @property
    def fallible(self) -> bool:
        return isinstance(self.oracle, BaseOracle) and self.oracle.fallible

    def in_units(self, score: float) -> str:
        return self.oracle.in_units(score) if isinstance(self.oracle, BaseOracle) else f"{score:g}"

    @property
    def marked(self) -> Mapping[str, Verdict]:
        """The candidates that a person has settled."""
        return self.corrections.marked

    @cached_property
    def _key(self) -> str:
        return f"{self.oracle.key}/{digest(repr(self.corrections))}" if self.corrections.notes else self.oracle.key

    def judgement(self, run: Observation) -> Judgement:
        capture = self.step.capture(run)
        judgement = self.oracle.judge(capture)
        if self.yardstick and run.target_key == self.yardstick.key and judgement.verdict != "untestable":
            judgement = replace(judgement, verdict="good", reason="It was run to show how fast the machine was.")
        ruling = None if run.correction else self.corrections.ruling(self.step, self.oracle, run)
        if ruling and ruling.verdict != judgement.verdict:
            reason = f"{ruling.reason} The oracle had said: {judgement.reason}"
            judgement = replace(judgement, verdict=ruling.verdict, reason=reason)
        if capture.cut_bytes:
            judgement = replace(judgement, reason=f"{judgement.reason} {what_was_cut(capture)}")
        run.oracle_key, run.verdict = self._key, judgement.verdict
        columns = {"oracle_key": run.oracle_key, "verdict": run.verdict, "judgement": asdict(judgement)}
        self.step.new_verdicts[run.number] = columns
        return judgement

    def verdict(self, run: Observation) -> str:
        if run.oracle_key != self._key:
            self.judgement(run)
        return run.correction or run.verdict or ""

    def is_overruled(self, run: Observation) -> bool:
        """Whether its verdict is a person's, where the oracle gives another."""
        told = run.correction or self.corrections.ruling(self.step, self.oracle, run)
        return bool(told) and self.verdict(run) != self.oracle.judge(self.step.capture(run)).verdict

    def judge_the_rest(self) -> None:
        """Runs that no search had need of: those that came in late, or that a correction has since covered."""
        for run in self.step.runs:
            if run.verdict is None or (run.oracle_key or "").startswith(self.oracle.key):
                self.verdict(run)

    def tally(self, target: Target) -> Tally:
        if (mark := self.marked.get(target.candidate)) and target.key in self.corrections.marked_keys:
            return self._assumed(mark)
        return self.observed(self.step.runs_of(target))

    def observed(self, runs: Iterable[Observation]) -> Tally:
        verdicts = [(run, self.verdict(run)) for run in runs]
        counts = Counter(verdict for run, verdict in verdicts if run.number not in self.spent)
        unbuilt = [run.stage != "run" and verdict == "untestable" for run, verdict in verdicts]
        return Tally(counts["good"], counts["bad"], counts["untestable"], bool(unbuilt) and all(unbuilt))

    def _assumed(self, mark: Verdict) -> Tally:
        """A bad mark must fail as often as the bug does elsewhere, or the planner would see a second change."""
        if mark == "untestable":
            return Tally(skipped=1, unbuildable=True)
        runs = [run for run in self.step.runs if served_by(run.search) == MAIN and run.candidate not in self.marked]
        failing = {run.target_key for run in runs if self.verdict(run) == "bad"}
        pooled = self.observed(run for run in runs if run.target_key in failing)
        count = FAILURES_FOR_A_MARK * pooled.runs // pooled.bad if pooled.bad else FAILURES_FOR_A_MARK
        return Tally(count - FAILURES_FOR_A_MARK, FAILURES_FOR_A_MARK) if mark == "bad" else Tally(good=count)

    def within_marks(self, space: Space, ends: Ends) -> Ends:
        """`ends`, moved in to the nearest marked candidates as `git bisect` would. No run can then outvote a mark."""
        for verdict in ("good", "bad") if self.marked and ends.good else ():
            survey = space.survey(ends, ())
            graph, nodes = survey.graph, (survey.node(name) for name, mark in self.marked.items() if mark == verdict)
            inside = sorted(
                (n for n in nodes if n is not None and graph.prior[n] and n != graph.new), reverse=graph.fix
            )
            names = [survey.candidate(node) for node in inside]  # from the good end towards the bad
            if names and verdict == "good":
                ends = Ends(good=[*reversed(names), *ends.good], bad=ends.bad)
            elif names:
                ends = Ends(good=ends.good, bad=names[0])
        return ends

    def sample(self, run: Observation) -> Sample:
        """The run as evidence: its generated text or its error."""
        judged = self.judgement(run)
        reason = f"A person marked it {run.correction}." if run.correction else judged.reason
        text = shown_text(judged.text, self.step.capture(run))
        parting = Parting(**judged.parting) if judged.parting else None
        return Sample(
            run=run.number, candidate=run.candidate, text=text, span=judged.span, reason=reason, parting=parting
        )

    def obstacle(self, run: Observation) -> str:
        """Why a run was untestable. For a failed build or a skip, only the log can say what to mend."""
        if run.correction:
            return f"A person marked run {run.number} {run.correction}"
        reason, capture = self.judgement(run).reason.rstrip("."), self.step.capture(run)
        lines = [line.strip() for line in capture.log.splitlines() if line.strip()]
        if was_run(capture) or not lines:
            return reason
        telling = next(filter(COMPLAINT.search, lines), lines[-1])[:300]
        return reason if telling in reason else f"{reason} ({telling})"

    def order(self, target: Target, runs: int, label: str = "") -> RunRequest:
        return self.order_in_turn([target], runs, label or short(target.candidate))

    def order_in_turn(self, targets: Sequence[Target], rounds: int, label: str) -> RunRequest:
        *beside, last = targets = [*filter(None, [self.yardstick]), *targets]
        if self.yardstick:
            self.step.keep(YARDSTICKS, sorted({*self.step.fact(YARDSTICKS, list[str]), self.yardstick.key}))
            first = fresh_seed(followed_by=rounds)
            return RunRequest(last, label, [first + turn for turn in range(rounds) for _ in targets], beside)
        seeds, done = self.oracle.seeds, [len(self.step.runs_of(target)) for target in targets]
        chosen = [seeds[(count + turn) % len(seeds)] if seeds else None for turn in range(rounds) for count in done]
        return RunRequest(last, label, chosen, beside)


def what_was_cut(capture: Capture) -> str:
    if capture.unread_bytes:
        return f"Its output was too long, and {capture.unread_bytes:,} bytes in the middle were never read."
    if capture.cut_text:
        return "Its text was too long, and only both ends, rare lines and a pattern's matches were judged."
    return f"Of its long log, {capture.cut_bytes:,} bytes of routine lines were left out."
